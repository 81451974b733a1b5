"""What the wires that stream server-sent events share."""

from __future__ import annotations

from orjson import JSONEncodeError, dumps

from ..ledger.items import Json, mend
from ..stores.rope import Data, Rope, join

DONE = b"data: [DONE]\n\n"

_LINE_BREAKS = [(c.encode(), b"\\u%04x" % ord(c)) for c in "\u2028\u2029\x85"]


def data(value: Json) -> bytes:
    return b"data: %b\n\n" % dumps(value)


def escape(frames: bytes) -> bytes:
    """JSON may hold these characters as they are, but line readers split on them."""
    if not frames.isascii():
        for raw, escaped in _LINE_BREAKS:
            frames = frames.replace(raw, escaped)
    return frames


def batch_of(frames: list[bytes]) -> Data:
    batch = join(frames)
    return Rope(map(escape, frames)) if isinstance(batch, Rope) else escape(batch)


def last_events(batch: bytes, count: int, end: bytes) -> bytes:
    events = batch.removesuffix(end).split(b"\n\n")[:-1]
    kept = events[max(0, len(events) - count) :]
    return b"".join(event + b"\n\n" for event in kept) + (end if batch.endswith(end) else b"")


class Frames:
    """The base of an encoder whose events carry no numbers."""

    __slots__ = ("_delta", "frames", "position")

    def __init__(self) -> None:
        self.position = 0
        self.frames: list[bytes] = []
        self._delta = b""
        """The open item's delta event, lacking only its text. Deltas are most of all events."""

    def take(self) -> Data:
        frames, self.frames = self.frames, []
        return batch_of(frames)

    def delta(self, text: str) -> None:
        try:
            delta = dumps(text)
        except JSONEncodeError:
            delta = dumps(mend(text))
        self.frames.append(self._delta % delta)
        self.position += 1

    def _event(self, value: Json) -> None:
        self.frames.append(data(value))
        self.position += 1

    def _deltas_like(self, event: Json) -> None:
        """Make each delta as this event, with its text in place of the last null."""
        before, _, after = data(event).replace(b"%", b"%%").rpartition(b"null")
        self._delta = before + b"%b" + after
