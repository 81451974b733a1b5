"""A scripted language model behind real HTTP, speaking Chat Completions and Responses.

    with ModelServer(["Hello.", calls("look_up", order="A17")]) as server:
        OpenAIChat("any", base_url=server.url)    # or give `server.env` to a server process
        server.calls[0].messages

The script is a list of replies, or a function from a `Call` to a reply. A reply is text or a `Say`.
"""

import json
import re
import threading
import uuid
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

INPUT_TOKENS, OUTPUT_TOKENS = 11, 7
_INPUT_DETAILS = {"cached_tokens": 3, "cache_write_tokens": 2}
_OUTPUT_DETAILS = {"reasoning_tokens": 1}


@dataclass
class Say:
    text: str = ""
    tools: list = field(default_factory=list)
    """Pairs of a name and its arguments, as a dict or as text."""
    refusal: str = ""
    stop: str = "stop"
    """Or `length` or `content_filter`; or a fault: `drop`, `end` (too early), `stall`, `error`."""
    delay: float = 0
    """Seconds between events."""
    status: int = 200
    headers: dict = field(default_factory=dict)
    events: Iterable | None = None
    """Exactly what to stream, in place of all the above. Bytes go as they are."""


def calls(tool, /, **arguments):
    return Say(tools=[(tool, arguments)])


def chunk(finish=None, /, **delta):
    """An event of Chat Completions."""
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


@dataclass
class Call:
    path: str
    headers: dict
    body: dict
    peer: tuple
    """The address of the connection that it came by."""

    @property
    def messages(self):
        """(role, text) for each message and tool output, whichever API was called."""
        body = self.body
        found = [("system", body["instructions"])] if body.get("instructions") else []
        for item in body.get("messages") or body.get("input") or ():
            content = item.get("content") or item.get("output") or ""
            if not isinstance(content, str):
                content = "".join(part.get("text", "") for part in content)
            found.append((item.get("role", "tool" if "output" in item else "assistant"), content))
        return found

    @property
    def instructions(self):
        return "\n".join(text for role, text in self.messages if role == "system")

    @property
    def last(self):
        return self.messages[-1]

    @property
    def tools(self):
        return [tool.get("function", tool)["name"] for tool in self.body.get("tools", ())]


class ModelServer:
    def __init__(self, script, tls=None):
        self.calls: list[Call] = []
        self.script = script if callable(script) else list(script)
        self.closing = threading.Event()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self._http.request_queue_size = 2048
        self._http.server_bind()
        self._http.server_activate()
        self._http.model = self
        if tls:
            self._http.socket = tls.wrap_socket(self._http.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._http.server_port}/v1"
        self.env = {"OPENAI_BASE_URL": self.url, "OPENAI_API_KEY": "scripted"}

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._http.shutdown()
        self._http.server_close()

    def answer(self, call):
        self.calls.append(call)
        if callable(self.script):
            say = self.script(call)
        else:
            say = self.script.pop(0) if self.script else Say("The script ran out.", status=400)
        return Say(say) if isinstance(say, str) else say


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError):  # Tests kill the caller.
            super().handle()

    def do_POST(self):
        model = self.server.model
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        say = model.answer(Call(self.path, headers, body, self.client_address))
        self.send_response(say.status)
        kind = "text/event-stream" if say.status == 200 else "application/json"
        for header in {"content-type": kind, "transfer-encoding": "chunked", **say.headers}.items():
            self.send_header(*header)
        self.end_headers()
        if say.status == 200:
            self._stream(say, model.closing)
        else:
            self._chunk(json.dumps({"error": {"message": say.text}}))
        if say.stop == "drop":
            self.close_connection = True
        else:
            self._chunk("")

    def _stream(self, say, closing):
        render = _chat if "/chat/completions" in self.path else _responses
        for event in render(say) if say.events is None else say.events:
            self._chunk(event if isinstance(event, bytes) else f"data: {json.dumps(event)}\n\n")
            if closing.wait(say.delay):
                return
        if say.stop == "stall":
            closing.wait()
        elif say.stop not in ("drop", "end"):
            self._chunk("data: [DONE]\n\n")

    def _chunk(self, text):
        data = text if isinstance(text, bytes) else text.encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))


def _words(text):
    return re.findall(r"\S+\s*|\s+", text)


def _tool_calls(say):
    for name, arguments in say.tools:
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        yield f"call_{uuid.uuid4().hex[:16]}", name, text


def _usage(spent, made):
    return {
        spent: INPUT_TOKENS,
        made: OUTPUT_TOKENS,
        "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
        f"{spent}_details": _INPUT_DETAILS,
        f"{made}_details": _OUTPUT_DETAILS,
    }


def _chat(say):
    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "script"}
    return (event if "error" in event else head | event for event in _chunks(say))


def _chunks(say):
    yield chunk(role="assistant", content="")
    yield from (chunk(content=word) for word in _words(say.text))
    yield from (chunk(refusal=word) for word in _words(say.refusal))
    for index, (call_id, name, arguments) in enumerate(_tool_calls(say)):
        function = {"name": name, "arguments": arguments[:3]}
        yield chunk(tool_calls=[{"index": index, "id": call_id, "function": function}])
        yield chunk(tool_calls=[{"index": index, "function": {"arguments": arguments[3:]}}])
    if say.stop == "error":
        yield {"error": {"message": "The model fell over."}}
    elif say.stop in ("stop", "length", "content_filter"):
        yield chunk("tool_calls" if say.tools and say.stop == "stop" else say.stop)
        yield {"choices": [], "usage": _usage("prompt_tokens", "completion_tokens")}


def _responses(say):
    yield {"type": "response.created", "response": {"id": "resp_1", "status": "in_progress"}}
    yield from ({"type": "response.output_text.delta", "delta": w} for w in _words(say.text))
    yield from ({"type": "response.refusal.delta", "delta": w} for w in _words(say.refusal))
    for call_id, name, arguments in _tool_calls(say):
        item = {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}
        yield {"type": "response.output_item.done", "item": item}
    response = {"id": "resp_1", "usage": _usage("input_tokens", "output_tokens")}
    if say.stop == "error":
        response["error"] = {"code": "server_error", "message": "The model fell over."}
        yield {"type": "response.failed", "response": response}
    elif say.stop == "stop":
        yield {"type": "response.completed", "response": response}
    elif reason := {"length": "max_output_tokens", "content_filter": say.stop}.get(say.stop):
        response["incomplete_details"] = {"reason": reason}
        yield {"type": "response.incomplete", "response": response}
