"""The strictest client there could be. Every end-to-end test sees the server through it.

Objects and events are held against the `openai` package's types, against the Open Responses
document where a copy lies beside the checkout, and against the rules of order that neither states.
"""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, get_args

import httpx
import httpx2
import openai
import pytest
from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from openai.types import Model, chat, conversations, responses
from pydantic import TypeAdapter, ValidationError

Json = dict[str, Any]

SPEC = max(Path(__file__).parents[3].glob("shared/spec/openresponses-*.json"), default=None)

_FIELDS = frozenset(
    re.findall(
        r"\w+",
        """id object created_at completed_at status incomplete_details model previous_response_id
        instructions output error tools tool_choice truncation parallel_tool_calls text top_p
        presence_penalty frequency_penalty top_logprobs temperature reasoning usage
        max_output_tokens max_tool_calls store background service_tier metadata safety_identifier
        prompt_cache_key""",
    )
)
_NESTED = ("response", "item")
_RUNNING = ("queued", "in_progress")
_ENDINGS = {
    "response.completed": ("completed",),
    "response.incomplete": ("incomplete",),
    "response.failed": ("failed", "cancelled"),
}
_ITEM_SCHEMAS = {
    "message": "Message",
    "reasoning": "ReasoningBody",
    "function_call": "FunctionCall",
    "function_call_output": "FunctionCallOutput",
    "mcp_approval_request": None,  # only by a setting, since Open Responses has no such item
}
_STATUSES = {
    "previous_response_not_found": 400,
    "model_not_found": 400,
    "mutually_exclusive_parameters": 400,
    "conversation_locked": 400,
    "unknown_call_id": 400,
    "invalid_answer": 400,
    "invalid_api_key": 401,
    "not_allowed": 403,
    "not_found": 404,
    "response_in_progress": 409,
    "already_continued": 409,
    "workflow_changed": 409,
    "request_too_large": 413,
    "rate_limit_exceeded": 429,
    "checkpoint_unreadable": 500,
    "unavailable": 503,
}


def _require(holds: object, rule: str, subject: object) -> None:
    if not holds:
        raise AssertionError(f"{rule}: {subject!r:.1500}")


_adapter = cache(TypeAdapter)


def _check_type(kind: Any, value: Json) -> None:
    try:
        _adapter(kind).validate_python(value, strict=True)
    except ValidationError as error:
        raise AssertionError(f"openai's types refuse {value!r:.1500}\n{error!s:.2000}") from None


@cache
def _components() -> Json:
    components = json.loads(SPEC.read_text(encoding="utf-8"))["components"]
    # The document allows only null as an echoed schema, and openai's types only an object.
    components["schemas"]["JsonSchemaResponseFormat"]["properties"]["schema"] = {"type": "object"}
    # An event's response or item is checked by itself, against the schema of its own type.
    for name, schema in components["schemas"].items():
        if name.endswith("StreamingEvent"):
            schema["properties"] |= {key: {} for key in _NESTED if key in schema["properties"]}
    return components


@cache
def _spec_validator(name: str) -> Draft202012Validator:
    components = _components()
    if name not in components["schemas"]:
        names = [
            key
            for key, schema in components["schemas"].items()
            if key.endswith("StreamingEvent") and name in schema["properties"]["type"]["enum"]
        ]
        _require(names, "Open Responses has no such event", name)
        name = names[0]
    return Draft202012Validator({"$ref": f"#/components/schemas/{name}", "components": components})


def _check_spec(name: str, value: Json) -> None:
    """`name` is a schema's, or an event's type."""
    if not SPEC or _cites_a_file(value.get("annotation")):
        return
    if error := best_match(_spec_validator(name).iter_errors(_without_files(value))):
        _require(False, f"Open Responses refuses {error.json_path} ({error.message:.300})", value)


def _cites_a_file(annotation: Any) -> bool:
    """OpenAI's types have such an annotation, and Open Responses has none for a file."""
    return isinstance(annotation, dict) and annotation.get("type") == "file_citation"


def _without_files(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_files(each) for each in value if not _cites_a_file(each)]
    if isinstance(value, dict):
        return {name: _without_files(each) for name, each in value.items()}
    return value


def check_item(item: Json) -> None:
    """An item of a response's output, of its input or of a conversation."""
    _require(item.get("type") in _ITEM_SCHEMAS, "no vendor item types", item)
    _check_type(responses.ResponseItem, item)
    _require(item["id"], "an item has an id", item)
    if schema := _ITEM_SCHEMAS[item["type"]]:
        _check_spec(schema, item)
        _require(item.get("status"), "an item has a status", item)
    _require(item.get("phase", "") is not None, "phase is left out rather than null", item)
    for part in item.get("content") or ():
        if part["type"] == "output_text":
            lists = part.get("logprobs") == [] and isinstance(part["annotations"], list)
            _require(lists, "text has both lists", item)


def check_response(response: Json) -> None:
    _require(response.keys() >= _FIELDS, "fields are missing", _FIELDS - response.keys())
    _check_type(responses.Response, response)
    _check_spec("ResponseResource", response | {"output": []})
    status, output = response["status"], response["output"]
    _require(status, "a response has a status", response)
    _require(type(response["created_at"]) is int, "timestamps are integers", response)
    _require(type(response["completed_at"] or 0) is int, "timestamps are integers", response)
    for name in ("temperature", "top_p", "presence_penalty", "frequency_penalty", "top_logprobs"):
        _require(type(response[name]) in (int, float), f"{name} is a number", response)

    for item in output:
        check_item(item)
        closed = item.get("status") != "in_progress"
        _require(closed or status in _RUNNING, "an ended response has no open item", item)
    ids = [response["id"], *(item["id"] for item in output)]
    call_ids = [item["call_id"] for item in output if item["type"] == "function_call"]
    for group in (ids, call_ids):
        _require(len(set(group)) == len(group), "ids are distinct", group)
        _require(all(len(id) <= 64 for id in group), "ids have at most 64 characters", group)

    if status == "failed":
        error = response["error"] or {}
        _require(error.get("code") == "server_error", "a failure is a server_error", response)
        _require({"type", "param"} <= error.keys(), "an error has type and param", error)
    elif status != "cancelled":
        _require(response["error"] is None, "only a failure has an error", response)
    if status == "completed":
        _require(response["completed_at"], "a completed response has completed_at", response)
    if status == "incomplete":
        _require(response["incomplete_details"], "an incomplete response says why", response)
    if usage := response["usage"]:
        total = usage["input_tokens"] + usage["output_tokens"]
        _require(usage["total_tokens"] == total, "usage adds up", usage)


def check_error(body: Json) -> None:
    error = body.get("error")
    _require(isinstance(error, dict), "an error body has an error object", body)
    for name in ("message", "type", "code"):
        _require(error.get(name) and type(error[name]) is str, f"an error has a {name}", body)
    _require(isinstance(error.get("param", 0), str | None), "an error has a param", body)


_EVENT_TYPES = {
    get_args(kind.model_fields["type"].annotation)[0]: kind
    for kind in get_args(get_args(responses.ResponseStreamEvent)[0])
}
# For each family of events: the item it belongs in, and the field that holds its text.
_TEXTS = {
    "output_text": ("message", "text"),
    "refusal": ("message", "refusal"),
    "reasoning_summary_text": ("reasoning", "text"),
    "function_call_arguments": ("function_call", "arguments"),
}
_PARTS = {"content_part": "message", "reasoning_summary_part": "reasoning"}


def _check_event(event: Json) -> None:
    kind = event.get("type")
    _require(kind in _EVENT_TYPES, "no vendor event types", event)
    _check_type(_EVENT_TYPES[kind], event)
    if "response" in event:
        check_response(event["response"])
    elif "item" in event:
        check_item(event["item"])
    _check_spec(kind, event | {key: {} for key in _NESTED if key in event})
    if kind == "error":
        check_error(event)
        _require({"code", "param"} <= event.keys(), "an error event has flat fields too", event)


class _OpenItem:
    """An item between its `added` and its `done`."""

    def __init__(self, added: Json) -> None:
        self.index, self.item = added["output_index"], added["item"]
        self.is_call = self.item["type"] == "function_call"
        empty = not any(self.item.get(name) for name in ("content", "summary"))
        _require(
            empty and not (self.is_call and self.item["arguments"]), "items begin empty", added
        )
        self.parts: list[Json] = []
        self.deltas: list[str] | None = [] if self.is_call else None
        self.text: str | None = None
        # Whether these matter shows only at the end: a crash voids what its item had streamed.
        self.mismatches: list[Json] = []

    def feed(self, family: str, step: str, event: Json) -> None:
        mine = (event.get("item_id"), event.get("output_index")) == (self.item["id"], self.index)
        _require(mine, "an event belongs to the one open item", event)
        if family == "output_text.annotation":
            return _require(self.deltas is not None, "an annotation is of an open part", event)
        home, field = _TEXTS.get(family) or (_PARTS.get(family), "")
        _require(home == self.item["type"], f"no such event in a {self.item['type']}", event)
        index = event.get("content_index", event.get("summary_index", 0))
        _require(index == len(self.parts), "parts are numbered in order", event)
        if step == "added":
            _require(self.deltas is None, "one part is open at a time", event)
            _require(not _text_of(event["part"]), "parts begin empty", event)
            self.deltas, self.text = [], None
            return
        _require(self.deltas is not None, "a part is added before its events", event)
        if family in _PARTS:
            if _text_of(event["part"]) != self.text:
                self.mismatches.append(event)
            self.parts.append(event["part"])
            self.deltas = None
            return
        _require(self.text is None, "nothing follows a text's done", event)
        if step == "delta":
            self.deltas.append(event["delta"])
        else:
            self.text = event[field]
            if self.text != "".join(self.deltas):
                self.mismatches.append(event)

    def close(self, done: Json) -> None:
        item = done["item"]
        names = ("id", "type", "call_id", "name")
        same = all(item.get(name) == self.item.get(name) for name in names)
        _require(same and done["output_index"] == self.index, "the open item is closed", done)
        _require(item.get("status") != "in_progress", "a closed item is not in progress", done)
        parts = item.get("content") or item.get("summary") or []
        if item.get("status") == "incomplete" and not parts and not self.is_call:
            return  # cut off by a crash
        _require(not self.mismatches, "the deltas add up to the text", self.mismatches)
        if self.is_call:
            _require(item["arguments"] == self.text, "the deltas add up to the arguments", done)
        else:
            _require(self.deltas is None, "parts are closed before their item", done)
            _require(parts == self.parts, "an item holds the parts that were streamed", done)


def _text_of(part: Json) -> str:
    return part.get("text", part.get("refusal"))


class _Order:
    """The rules of order, one event at a time. `first` is None if the start may be anywhere."""

    def __init__(self, first: int | None) -> None:
        self.next = first
        self.last: str | None = None
        self.whole = False  # seen from its first event on
        self.started = False
        self.response_id: str | None = None
        self.open: _OpenItem | None = None
        self.closed: dict[int, Json] = {}

    def feed(self, event: Json) -> None:
        _check_event(event)
        kind, number = event["type"], event["sequence_number"]
        _require(self.next in (None, number), f"sequence number {self.next} comes next", event)
        _require(self.last not in _ENDINGS, "nothing follows the terminal event", event)
        _require((number == 0) == (kind == "response.created"), "created comes first", event)
        if self.last is not None:
            paired = (self.last == "error") == (kind == "response.failed")
            _require(paired, "error and response.failed come together", event)
        self.whole |= number == 0
        if "response" in event:
            self._lifecycle(kind, event["response"])
        elif kind != "error":
            _require(self.started or not self.whole, "in_progress comes before output", event)
            self._output(event)
        self.next, self.last = number + 1, kind

    def _lifecycle(self, kind: str, response: Json) -> None:
        _require(self.response_id in (None, response["id"]), "a stream has one id", response)
        self.response_id, status, output = response["id"], response["status"], response["output"]
        if kind not in _ENDINGS:
            _require(not self.started, "in_progress comes once, after created and queued", kind)
            _require(not output, f"{kind} has empty output", response)
            expected = _RUNNING if kind == "response.created" else (kind.partition(".")[2],)
            _require(status in expected, f"{kind} has its status", response)
            _require(self.last != kind, f"{kind} comes once", response)
            self.started = kind == "response.in_progress"
            return
        _require(status in _ENDINGS[kind], f"{kind} has its status", response)
        _require(self.open is None, "every item is closed before the end", response)
        agrees = all(output[index : index + 1] == [item] for index, item in self.closed.items())
        _require(agrees, "the final output is what was streamed", (output, self.closed))
        if self.whole:
            _require(len(output) == len(self.closed), "every item was streamed", output)
            # A response can be cancelled while it is still queued.
            _require(self.started or kind == "response.failed", "in_progress comes", response)

    def _output(self, event: Json) -> None:
        family, _, step = event["type"].removeprefix("response.").rpartition(".")
        in_step = self.whole or bool(self.closed)
        if (family, step) == ("output_item", "added"):
            _require(self.open is None, "one item is open at a time", event)
            expected = max(self.closed, default=-1) + 1
            _require(not in_step or event["output_index"] == expected, "items are in order", event)
            self.open = _OpenItem(event)
        elif self.open is None:
            _require(not in_step, "an item is added before its events", event)
            if family == "output_item":
                self.closed[event["output_index"]] = event["item"]
        elif family == "output_item":
            self.open.close(event)
            self.closed[self.open.index] = event["item"]
            self.open = None
        else:
            self.open.feed(family, step, event)

    def end(self) -> None:
        _require(self.last in _ENDINGS, "a stream ends with a terminal event", self.last)


def check_events(events: Iterable[Json], *, partial: bool = False) -> None:
    """A whole stream or, with `partial`, any unbroken stretch of one."""
    order = _Order(None if partial else 0)
    for event in events:
        order.feed(event)
    if not partial:
        order.end()


def check_socket_event(event: Json) -> None:
    """What only a WebSocket sends. A response's own events are for `check_events`."""
    _check_type(responses.ResponsesServerEvent, event)
    if event["type"] == "error":
        _check_spec("WebSocketErrorEvent", event)


class _Frames:
    """Server-sent events, from bytes that arrive in any pieces."""

    def __init__(self) -> None:
        self.done = False
        self._rest = bytearray()

    def feed(self, data: bytes) -> Iterator[Json]:
        searched = max(len(self._rest) - 1, 0)
        self._rest += data
        while (end := self._rest.find(b"\n\n", searched)) >= 0:
            frame = self._rest[:end].decode()
            del self._rest[: end + 2]
            searched = 0
            yield from self._read(frame)

    def _read(self, frame: str) -> Iterator[Json]:
        _require(not self.done, "nothing follows [DONE]", frame)
        _require(not re.search("[\r\x85\u2028\u2029]", frame), "line breaks are escaped", frame)
        lines = [line for line in frame.split("\n") if line and not line.startswith(":")]
        if lines == ["data: [DONE]"]:
            self.done = True
        elif lines:
            _require(len(lines) == 2, "a frame is an event line and a data line", frame)
            _require(lines[1].startswith("data: {"), "a frame's data is an object", frame)
            event = json.loads(lines[1].removeprefix("data: "))
            _require(lines[0] == f"event: {event.get('type')}", "event equals type", frame)
            yield event

    def end(self) -> None:
        _require(self.done and not self._rest, "a stream ends with [DONE]", bytes(self._rest))


def parse_sse(stream: str | bytes, *, partial: bool = False) -> list[Json]:
    """The events of a stream, whose framing is checked. With `partial` it may break off."""
    frames = _Frames()
    events = list(frames.feed(stream.encode() if isinstance(stream, str) else stream))
    if not partial:
        frames.end()
    return events


_OBJECT_TYPES = {
    "model": Model,
    "conversation": conversations.Conversation,
    "conversation.deleted": conversations.ConversationDeletedResource,
}


def _check_reply(path: str, status: int, headers: Any, body: Json) -> None:
    if status >= 400:
        check_error(body)
        code = body["error"]["code"]
        _require(_STATUSES.get(code, status) == status, f"{code} has the wrong status", status)
        if code in ("already_continued", "workflow_changed", "checkpoint_unreadable"):
            _require(headers.get("x-should-retry") == "false", "a retry is advised against", body)
        if code == "unavailable":
            _require(headers.get("retry-after"), "unavailable has retry-after", body)
    elif body.get("deleted") is True:
        _require(body.get("id") and body.get("object"), "a deletion names its object", body)
    elif path.endswith(("/responses", "/conversations")) and body.get("object") == "list":
        body = body | {"data": [entry for entry in body["data"] if "unreadable" not in entry]}
    elif path.endswith("/responses/compact"):
        _check_type(responses.CompactedResponse, body)
        _check_spec("CompactResource", body)
    elif re.search(r"/responses(/[^/]+(/cancel|/resume)?)?$", path):
        check_response(body)
    elif path.endswith("/chat/completions"):
        _check_type(chat.ChatCompletion, body)
    elif re.search(r"/items/[^/]+$", path) and "object" not in body:
        check_item(body)
    elif path.endswith(("/items", "/input_items")):
        _check_type(responses.ResponseItemList, body)
        for item in body["data"]:
            check_item(item)
        if data := body["data"]:
            ends = (body["first_id"], body["last_id"]) == (data[0]["id"], data[-1]["id"])
            _require(ends, "a page names its first and last item", body)
    for entry in body["data"] if body.get("object") == "list" else (body,):
        if kind := _OBJECT_TYPES.get(entry.get("object")):
            _check_type(kind, entry)


@contextmanager
def _failing_the_test(request: Any) -> Iterator[None]:
    """The SDK turns an exception from its transport into a connection error, but not this one."""
    try:
        yield
    except (AssertionError, ValueError) as error:
        pytest.fail(f"{request.method} {request.url} broke the protocol. {error}")


class _CheckedBody(httpx.SyncByteStream, httpx2.SyncByteStream):
    """Checks each piece of a body before the caller gets it, and holds none back."""

    def __init__(self, request: Any, response: Any) -> None:
        self._request, self._response, self._stream = request, response, response.stream
        gzipped = response.headers.get("content-encoding") == "gzip"
        self._decode = zlib.decompressobj(wbits=31).decompress if gzipped else bytes

    def __iter__(self) -> Iterator[bytes]:
        content_type = self._response.headers.get("content-type", "")
        path, status = self._request.url.path.rstrip("/"), self._response.status_code
        is_probe = path.endswith(("/healthz", "/readyz", "/readiness"))
        is_api = re.search(r"/(responses|conversations|models|requests)\b", path)
        with _failing_the_test(self._request):
            if self._request.method in ("HEAD", "OPTIONS") or is_probe or status in (502, 504):
                yield from self._stream  # the last two come from a gateway
            elif "/ag-ui/" in path and status == 200:
                yield from self._stream  # that protocol's own packages judge these
            elif content_type.startswith("text/event-stream"):
                yield from self._chunks() if path.endswith("/completions") else self._events()
            elif is_api or content_type.startswith("application/json"):
                _require(content_type.startswith("application/json"), "replies are JSON", status)
                raw = b"".join(self._stream)
                _check_reply(path, status, self._response.headers, json.loads(self._decode(raw)))
                yield raw
            else:
                yield from self._stream

    def _events(self) -> Iterator[bytes]:
        after = self._request.url.params.get("starting_after")
        frames, order = _Frames(), _Order(int(after) + 1 if after else 0)
        for chunk in self._stream:
            for event in frames.feed(self._decode(chunk)):
                order.feed(event)
            # A stream resumed after its last event is [DONE] alone.
            if frames.done and (order.last or not after):
                order.end()
            yield chunk
        frames.end()

    def _chunks(self) -> Iterator[bytes]:
        """A chat completion's stream, which is checked once it is whole."""
        whole = b""
        for piece in self._stream:
            whole += self._decode(piece)
            yield piece
        *frames, done = (f[6:] for f in whole.split(b"\n\n") if f.startswith(b"data: "))
        _require(done == b"[DONE]", "a stream ends with [DONE]", done)
        chunks = [json.loads(frame) for frame in frames]
        if "error" in chunks[-1]:
            check_error(chunks.pop())
        else:
            ends = [each for chunk in chunks for each in chunk["choices"] if each["finish_reason"]]
            _require(len(ends) == 1, "one chunk says why the completion ended", chunks)
        for chunk in chunks:
            _check_type(chat.ChatCompletionChunk, chunk)
        _require(len({chunk["id"] for chunk in chunks}) == 1, "chunks share an id", chunks)

    def close(self) -> None:
        self._stream.close()


def _check_as_read(response: Any) -> None:
    response.stream = _CheckedBody(response.request, response)


def _client_options() -> Json:
    return {"event_hooks": {"response": [_check_as_read]}, "timeout": 60, "trust_env": False}


def checked_http(base_url: str, api_key: str | None = None) -> httpx.Client:
    """A plain client that fails the test on any reply that breaks the protocol."""
    headers = {"authorization": f"Bearer {api_key}"} if api_key else {}
    return httpx.Client(base_url=base_url, headers=headers, **_client_options())


def checked_client(base_url: str, api_key: str = "none") -> openai.OpenAI:
    """The same for OpenAI's SDK, which never retries here."""
    http = httpx2.Client(**_client_options())
    return openai.OpenAI(base_url=base_url, api_key=api_key, max_retries=0, http_client=http)
