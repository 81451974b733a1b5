"""A response's output and its events: one state machine for plain, streamed and replayed forms.

Speakers may overlap, but a stream shows one item at a time. So each item is a *draft* in a queue:
the first is streamed as it grows, and the others wait for their turn, finished or not.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable
from typing import Any

from orjson import JSONEncodeError, dumps

from .ids import Id

Json = dict[str, Any]
Stored = dict[str, Any]
"""A finished item, lacking its id and all that is the same for every item of its type."""

DONE = b"data: [DONE]\n\n"

_SURROGATE = re.compile("[\ud800-\udfff]")
_LINE_BREAKS = [(c.encode(), b"\\u%04x" % ord(c)) for c in "\u2028\u2029\x85"]
_ENDINGS = {"completed": "response.completed", "incomplete": "response.incomplete"}
# For each type of text item: the event of a part, the event of its text, and the part's index.
_TEXT_EVENTS = {
    "message": ("response.content_part", "response.output_text", "content_index"),
    "reasoning": (
        "response.reasoning_summary_part",
        "response.reasoning_summary_text",
        "summary_index",
    ),
}


def mend(text: str) -> str:
    """Half a surrogate pair cannot be sent as UTF-8."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def render_item(item: Stored, response: Id, index: int) -> Json:
    kind, status = item["type"], item.get("status", "completed")
    if kind == "mcp_approval_request":
        return item
    wire = {"type": kind, "id": response.item(kind, index), "status": status}
    if kind == "function_call":
        return wire | item
    parts = [_part(kind, item["text"])] if "text" in item else []
    if kind == "reasoning":
        return wire | {"summary": parts, "agent": item["agent"]}
    return wire | {"role": "assistant", "content": parts, "agent": item["agent"]}


def _part(kind: str, text: str) -> Json:
    if kind == "reasoning":
        return {"type": "summary_text", "text": text}
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


def frame(kind: str, number: int, fields: Json) -> bytes:
    data = dumps({"type": kind, "sequence_number": number, **fields})
    return b"event: %b\ndata: %b\n\n" % (kind.encode(), data)


def error_frame(number: int, error: Json) -> bytes:
    """OpenAI's SDKs read the flat fields, and Open Responses the nested ones."""
    flat = {name: error[name] for name in ("code", "message", "param")}
    return frame("error", number, flat | {"error": error})


def escape(frames: bytes) -> bytes:
    """JSON may hold these characters as they are, but line readers split on them."""
    if not frames.isascii():
        for raw, escaped in _LINE_BREAKS:
            frames = frames.replace(raw, escaped)
    return frames


def frames_after(data: bytes, position: int, after: int) -> bytes:
    """Of a batch whose last event is number `position - 1`, the events past number `after`."""
    events = data.removesuffix(DONE).split(b"\n\n")[:-1]
    kept = events[max(0, len(events) - (position - 1 - after)) :]
    return b"".join(event + b"\n\n" for event in kept) + (DONE if data.endswith(DONE) else b"")


class _Draft:
    __slots__ = ("ended", "item", "pieces", "serial")

    def __init__(self, serial: int, item: Stored) -> None:
        self.serial, self.item = serial, item
        self.pieces: list[str] = []
        self.ended = False


class Output:
    def __init__(self, response: Id, *, logged: bool) -> None:
        self.response, self.logged = response, logged
        self.items: list[Stored] = []
        self.events = 0
        """How many there have been, which is the next one's sequence number."""
        self.begun = False
        self._frames: list[bytes] = []
        self._queue: deque[_Draft] = deque()
        self._speaking: dict[str, _Draft] = {}
        self._delta = b""
        self._serials = 0
        self._ended: list[tuple[int, Stored]] = []
        self._shown: list[int] = []

    # The response.

    def create(self, response: Json) -> None:
        self._event("response.created", {"response": response})
        if response["status"] == "queued":
            self._event("response.queued", {"response": response})

    def begin(self, response: Json) -> None:
        self.begun = True
        self._event("response.in_progress", {"response": response | {"status": "in_progress"}})

    def finish(self, response: Json, error: Json | None) -> None:
        if not self.logged:
            return
        if error is not None:
            self._frames.append(error_frame(self.events, error))
            self.events += 1
        self._event(_ENDINGS.get(response["status"], "response.failed"), {"response": response})
        self._frames.append(DONE)

    def take(self) -> bytes:
        """The events since the last call."""
        frames, self._frames = self._frames, []
        return escape(b"".join(frames))

    @property
    def has_events(self) -> bool:
        return bool(self._frames)

    # Its items.

    def write(self, speaker: str, text: str, agent: str, quiet: bool) -> None:
        draft = self._speaking.get(speaker) or self._speak(speaker, agent, quiet)
        draft.pieces.append(text)
        if self.logged and draft is self._queue[0]:
            self._send(text)

    def end(self, speaker: str, agent: str, quiet: bool, *, whole: bool, keep: bool = True) -> None:
        """A speaker has finished. What it said is dropped unless `keep`: it will be said again."""
        draft = self._speaking.get(speaker) or self._speak(speaker, agent, quiet)
        del self._speaking[speaker]
        if keep:
            draft.item["text"] = mend("".join(draft.pieces))
        if not whole:
            draft.item["status"] = "incomplete"
        self._end(draft)

    def add(self, item: Stored) -> None:
        draft = self._enqueue(item)
        if item.get("text"):
            draft.pieces.append(item["text"])
            if self.logged and draft is self._queue[0]:
                self._send(item["text"])
        self._end(draft)

    def cut_off(self) -> None:
        """The run is over: close what is still being said, keeping the text so far."""
        for speaker in list(self._speaking):
            self.end(speaker, "", False, whole=False)

    def _speak(self, speaker: str, agent: str, quiet: bool) -> _Draft:
        item = {"type": "reasoning" if quiet else "message", "agent": mend(agent)}
        draft = self._speaking[speaker] = self._enqueue(item)
        return draft

    def _enqueue(self, item: Stored) -> _Draft:
        draft = _Draft(self._serials, item)
        self._serials += 1
        self._queue.append(draft)
        if len(self._queue) == 1:
            self._open(draft)
        return draft

    def _end(self, draft: _Draft) -> None:
        draft.ended = True
        self._ended.append((draft.serial, draft.item))
        while self._queue and self._queue[0].ended:
            self._close(self._queue.popleft())
            if self._queue:
                self._open(self._queue[0])

    def _open(self, draft: _Draft) -> None:
        if not self.logged:
            return
        kind, index = draft.item["type"], len(self.items)
        empty = {name: value for name, value in draft.item.items() if name != "text"}
        if kind != "mcp_approval_request":
            empty["status"] = "in_progress"
        if kind == "function_call":
            empty["arguments"] = ""
        item = render_item(empty, self.response, index)
        self._event("response.output_item.added", {"output_index": index, "item": item})
        if kind in _TEXT_EVENTS:
            part_event, text_event, _ = _TEXT_EVENTS[kind]
            place = self._place(kind)
            self._event(f"{part_event}.added", place | {"part": _part(kind, "")})
            # Deltas are most of all events, so all that they share is encoded once.
            shared = {"type": f"{text_event}.delta", **place}
            if kind == "message":
                shared["logprobs"] = []
            head = b"event: %b.delta\ndata: %b" % (text_event.encode(), dumps(shared)[:-1])
            self._delta = head + b',"sequence_number":%d,"delta":%b}\n\n'
            for piece in draft.pieces:
                self._send(piece)

    def _send(self, text: str) -> None:
        try:
            delta = dumps(text)
        except JSONEncodeError:
            delta = dumps(mend(text))
        self._frames.append(self._delta % (self.events, delta))
        self.events += 1

    def _close(self, draft: _Draft) -> None:
        item, index = draft.item, len(self.items)
        if self.logged:
            kind = item["type"]
            if "text" in item:
                part_event, text_event, _ = _TEXT_EVENTS[kind]
                place, text = self._place(kind), item["text"]
                logprobs: Json = {"logprobs": []} if kind == "message" else {}
                self._event(f"{text_event}.done", place | {"text": text} | logprobs)
                self._event(f"{part_event}.done", place | {"part": _part(kind, text)})
            elif kind == "function_call":
                place = {"item_id": self.response.item(kind, index), "output_index": index}
                whole = {"name": item["name"], "arguments": item["arguments"]}
                self._event(
                    f"response.{kind}_arguments.delta", place | {"delta": item["arguments"]}
                )
                self._event(f"response.{kind}_arguments.done", place | whole)
            wire = render_item(item, self.response, index)
            self._event("response.output_item.done", {"output_index": index, "item": wire})
        self.items.append(item)
        self._shown.append(draft.serial)

    def _place(self, kind: str) -> Json:
        index = len(self.items)
        item_id = self.response.item(kind, index)
        return {"item_id": item_id, "output_index": index, _TEXT_EVENTS[kind][2]: 0}

    def _event(self, kind: str, fields: Json) -> None:
        if self.logged:
            self._frames.append(frame(kind, self.events, fields))
            self.events += 1

    # What another process needs in order to go on with this stream.

    def progress(self) -> Json | None:
        """The items that ended, and those that were shown, since the last call."""
        if not self._ended and not self._shown:
            return None
        progress = {"ended": self._ended, "shown": self._shown}
        self._ended, self._shown = [], []
        return progress

    def cursor(self) -> Json:
        cursor: Json = {"events": self.events, "serials": self._serials, "begun": self.begun}
        if self._queue and self.logged:
            cursor["open"] = self._queue[0].serial, self._queue[0].item
        return cursor

    def recover(self, progress: Iterable[Json], cursor: Json) -> None:
        """Go on from a crash. What it cut off is closed with no content, to be said again."""
        self.items, waiting = finished_items(progress)
        self.events, self._serials, self.begun = (
            cursor["events"],
            cursor["serials"],
            cursor["begun"],
        )
        if "open" in cursor:
            serial, item = cursor["open"]
            self._queue.append(_Draft(serial, item | {"status": "incomplete"}))
            self._end(self._queue[0])
        for serial, item in sorted(waiting.items()):
            self._serials = serial  # it keeps its number, lest a second crash show it twice
            self.add(item)
        self._serials = cursor["serials"]


def finished_items(progress: Iterable[Json]) -> tuple[list[Stored], dict[int, Stored]]:
    """The items that have been shown, in order, and by serial those that ended but still wait."""
    shown: list[Stored] = []
    waiting: dict[int, Stored] = {}
    for each in progress:
        waiting.update(each["ended"])
        shown += [waiting.pop(serial) for serial in each["shown"]]
    return shown, waiting
