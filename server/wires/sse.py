"""What the wires that stream server-sent events share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from orjson import JSONEncodeError, dumps

from ..errors import ApiError
from ..ledger.format.items import Json, mend
from ..ledger.format.records import Response
from ..stores.rope import Data, Rope, join
from ..turns.output.timeline import Encoder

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


@dataclass(slots=True)
class EventWire:
    """A `Wire` whose log holds server-sent events."""

    name: str
    end: bytes
    encoder: Callable[[Response], Encoder]
    error_event: Callable[[ApiError, int], bytes]

    def last(self, batch: bytes, count: int) -> bytes:
        events = batch.removesuffix(self.end).split(b"\n\n")[:-1]
        kept = b"".join(event + b"\n\n" for event in events[max(0, len(events) - count) :])
        return kept + self.end if batch.endswith(self.end) else kept

    def interruption(self, error: ApiError, position: int) -> bytes:
        return escape(self.error_event(error, position))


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
