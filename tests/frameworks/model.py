"""A scripted model that every framework's client accepts: both APIs, streamed or not.

By default it obeys the user's last message, so that one model serves all tests:

    do(pay(amount=5))                       calls that tool, then says "Done: <its output>"
    do([look(x=1), look(x=2)], pay(...))    two calls at once, then a third
    anything else                           "Heard: <all of the user's messages>"
"""

import json
import uuid

from tests.support import model_server
from tests.support.model_server import Call, ModelServer, Say


def use(tool, /, **arguments):
    return {"tool": tool, "arguments": arguments}


def do(*rounds):
    return "do " + json.dumps([each if isinstance(each, list) else [each] for each in rounds])


def obey(call):
    said = [text for role, text in call.messages if role == "user"]
    last = max(n for n, (role, _) in enumerate(call.messages) if role == "user")
    if not said[-1].startswith("do ["):
        return "Heard: " + " | ".join(said)
    outputs = [text for role, text in call.messages[last:] if role == "tool"]
    made = 0
    for calls in json.loads(said[-1][3:]):
        if made >= len(outputs):
            return Say(tools=[(each["tool"], each["arguments"]) for each in calls])
        made += len(calls)
    return "Done: " + " | ".join(outputs)


class Model(ModelServer):
    def __init__(self):
        super().__init__(obey)
        self._http.RequestHandlerClass = _Handler

    def reset(self, script=obey):
        self.calls.clear()
        self.script = script if callable(script) else list(script)


class _Handler(model_server._Handler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        say = self.server.model.answer(Call(self.path, {}, body, self.client_address))
        is_chat, streams = (
            "/chat/completions" in self.path,
            body.get("stream") and say.status == 200,
        )
        self.send_response(say.status)
        self.send_header("content-type", "text/event-stream" if streams else "application/json")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        if say.status != 200:
            self._chunk(json.dumps({"error": {"message": say.text}}))
        elif streams:
            if not is_chat:
                say.events = list(_response_events(_response(say)))
            self._stream(say, self.server.model.closing)
        else:
            self._chunk(json.dumps(_completion(say) if is_chat else _response(say)))
        self._chunk("")


def _completion(say):
    calls = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
        for id, name, arguments in model_server._tool_calls(say)
    ]
    message = {"role": "assistant", "content": say.text or None, "tool_calls": calls or None}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
    usage = model_server._usage("prompt_tokens", "completion_tokens")
    head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "object": "chat.completion", "created": 1}
    return {**head, "model": "script", "choices": [choice], "usage": usage}


def _response(say):
    text = {"type": "output_text", "text": say.text, "annotations": []}
    output = [{"type": "message", "role": "assistant", "content": [text]}] if say.text else []
    output += [
        {"type": "function_call", "call_id": id, "name": name, "arguments": arguments}
        for id, name, arguments in model_server._tool_calls(say)
    ]
    return {
        "id": f"resp_{uuid.uuid4().hex}",
        "object": "response",
        "created_at": 1,
        "model": "script",
        "status": "completed",
        "output": [{**item, "id": uuid.uuid4().hex, "status": "completed"} for item in output],
        "usage": model_server._usage("input_tokens", "output_tokens"),
    }


def _response_events(response):
    begun = {**response, "status": "in_progress", "output": [], "usage": None}
    yield {"type": "response.created", "response": begun}
    for index, item in enumerate(response["output"]):
        is_text, place = item["type"] == "message", {"output_index": index, "item_id": item["id"]}
        empty = {**item, "content": []} if is_text else {**item, "arguments": ""}
        yield {"type": "response.output_item.added", "output_index": index, "item": empty}
        if is_text:
            for word in model_server._words(item["content"][0]["text"]):
                yield {
                    "type": "response.output_text.delta",
                    **place,
                    "content_index": 0,
                    "delta": word,
                }
        else:
            yield {
                "type": "response.function_call_arguments.delta",
                **place,
                "delta": item["arguments"],
            }
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": "response.completed", "response": response}
