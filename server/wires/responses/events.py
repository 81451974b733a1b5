"""A timeline as the server-sent events of the Responses API."""

from __future__ import annotations

from orjson import JSONEncodeError, dumps

from ...errors import ApiError
from ...ledger.format.items import Json, OutputItem, listed_output, mend, output_part
from ...ledger.format.records import RESPONSES_WIRE, Response
from ...stores.rope import LARGE, Data
from ..sse import DONE, EventWire, batch_of
from .render import failure, render_response
from .tools import as_declared

_ENDINGS = {"completed": "response.completed", "incomplete": "response.incomplete"}
# For each type of text item: the event of a part, the event of its text, and the part's index.
_TEXT_EVENTS = {
    "message": ("response.content_part", "response.output_text", "content_index"),
    "refusal": ("response.content_part", "response.refusal", "content_index"),
    "reasoning": (
        "response.reasoning_summary_part",
        "response.reasoning_summary_text",
        "summary_index",
    ),
}


def _form_of(item: OutputItem) -> str:
    return "refusal" if "refusal" in item else str(item["type"])


def _frame(kind: str, number: int, fields: Json) -> bytes:
    data = dumps({"type": kind, "sequence_number": number, **fields})
    return b"event: %b\ndata: %b\n\n" % (kind.encode(), data)


def _error_fields(error: Json) -> Json:
    """OpenAI's SDKs read the flat fields, and Open Responses the nested ones."""
    return {name: error[name] for name in ("code", "message", "param")} | {"error": error}


class ResponsesEncoder:
    __slots__ = ("_delta", "_id", "_long_text", "_options", "frames", "position")

    def __init__(self, response: Response) -> None:
        self._id, self._options = response.id, response.options
        self.position = 0
        self.frames: list[bytes] = []
        self._delta = b""
        """The open item's delta event, lacking only its number and its text."""
        self._long_text = b""
        """The last very long text, as JSON. Up to five events repeat it, and they share this."""

    def take(self) -> Data:
        frames, self.frames = self.frames, []
        return batch_of(frames)

    def created(self, response: Response) -> None:
        fields = {"response": render_response(response)}
        self._event("response.created", fields)
        if response.status == "queued":
            self._event("response.queued", fields)

    def begun(self, response: Response) -> None:
        rendered = render_response(response) | {"status": "in_progress"}
        self._event("response.in_progress", {"response": rendered})

    def ended(self, response: Response) -> None:
        if response.broken:
            self._event("error", _error_fields(failure(response)))
        kind = _ENDINGS.get(response.status, "response.failed")
        self._event(kind, {"response": render_response(response)})
        self.frames.append(DONE)

    def opened(self, index: int, item: OutputItem) -> None:
        kind = item["type"]
        empty = {name: value for name, value in item.items() if name != "text"}
        if kind != "mcp_approval_request":
            empty["status"] = "in_progress"
        if kind == "function_call":
            empty["arguments"] = ""
        listed = as_declared(listed_output(empty, self._id, index), self._options)
        self._event("response.output_item.added", {"output_index": index, "item": listed})
        if kind in _TEXT_EVENTS:
            part_event, text_event, _ = _TEXT_EVENTS[form := _form_of(item)]
            place = self._place(kind, index)
            bare = {name: value for name, value in empty.items() if name != "annotations"}
            self._event(f"{part_event}.added", place | {"part": output_part(bare | {"text": ""})})
            # Deltas are most of all events, so all that they share is encoded once.
            shared = {"type": f"{text_event}.delta", **place}
            if form == "message":
                shared["logprobs"] = []
            head = b"event: %b.delta\ndata: %b" % (text_event.encode(), dumps(shared)[:-1])
            self._delta = head + b',"sequence_number":%d,"delta":%b}\n\n'

    def delta(self, text: str) -> None:
        try:
            delta = dumps(text)
        except JSONEncodeError:
            delta = dumps(mend(text))
        if len(delta) > LARGE:
            self._long_text = delta
            self._add_sharing(self._delta % (self.position, delta))
        else:
            self.frames.append(self._delta % (self.position, delta))
        self.position += 1

    def closed(self, index: int, item: OutputItem) -> None:
        kind = item["type"]
        listed = as_declared(listed_output(item, self._id, index), self._options)
        if "text" in item:
            part_event, text_event, _ = _TEXT_EVENTS[form := _form_of(item)]
            place = self._place(kind, index)
            for number, annotation in enumerate(item.get("annotations", ())):
                added = {"annotation_index": number, "annotation": annotation}
                self._event("response.output_text.annotation.added", place | added)
            done: Json = {"refusal" if form == "refusal" else "text": item["text"]}
            if len(item["text"]) > LARGE // 4 and (text := dumps(item["text"])) != self._long_text:
                self._long_text = text
            logprobs: Json = {"logprobs": []} if form == "message" else {}
            self._event(f"{text_event}.done", place | done | logprobs)
            self._event(f"{part_event}.done", place | {"part": output_part(item)})
        elif listed["type"] == "custom_tool_call":
            place = {"item_id": listed["id"], "output_index": index}
            self._event("response.custom_tool_call_input.delta", place | {"delta": listed["input"]})
            self._event("response.custom_tool_call_input.done", place | {"input": listed["input"]})
        elif kind == "function_call":
            place = {"item_id": self._id.item(kind, index), "output_index": index}
            whole = {"name": listed["name"], "arguments": item["arguments"]}
            self._event(f"response.{kind}_arguments.delta", place | {"delta": item["arguments"]})
            self._event(f"response.{kind}_arguments.done", place | whole)
        self._event("response.output_item.done", {"output_index": index, "item": listed})

    def _place(self, kind: str, index: int) -> Json:
        item_id = self._id.item(kind, index)
        return {"item_id": item_id, "output_index": index, _TEXT_EVENTS[kind][2]: 0}

    def _event(self, kind: str, fields: Json) -> None:
        self._add_sharing(_frame(kind, self.position, fields))
        self.position += 1

    def _add_sharing(self, frame: bytes) -> None:
        text = self._long_text
        if text and (at := frame.find(text)) >= 0:
            self.frames += (frame[:at], text, frame[at + len(text) :])
        else:
            self.frames.append(frame)


def _interruption(error: ApiError, position: int) -> bytes:
    """It repeats the last sequence number, so that a client that resumes misses nothing."""
    fields = {"code": error.code, "type": error.type, "message": error.message, "param": None}
    return _frame("error", max(position - 1, 0), _error_fields(fields))


WIRE = EventWire(RESPONSES_WIRE, DONE, ResponsesEncoder, _interruption)
