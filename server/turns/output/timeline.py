"""A turn's timeline: its output items, in the order in which a client is shown them.

Speakers may overlap, but a stream shows one item at a time. So each item is a *draft* in a queue:
the first is streamed as it grows, and the others wait for their turn, finished or not. What comes
out is always

    created, begun, (opened, delta*, closed)*, ended

across crashes too. The timeline knows no bytes. It tells a wire's `Encoder`, which makes them.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from typing import Protocol

from rejoinder.engine.host import GrowingText

from ...errors import ApiError
from ...ledger.format.items import Json, OutputItem, mend
from ...ledger.format.records import Response
from ...stores.rope import Data


class Encoder(Protocol):
    """Makes one response's events in a wire's format."""

    position: int
    """How many events it has made, counting those of the replicas that had the turn before."""
    frames: list[bytes]
    """Those that have not been taken."""

    def created(self, response: Response) -> None: ...
    def begun(self, response: Response) -> None: ...
    def opened(self, index: int, item: OutputItem) -> None: ...
    def delta(self, text: str) -> None: ...
    def closed(self, index: int, item: OutputItem) -> None: ...
    def ended(self, response: Response) -> None: ...
    def take(self) -> Data: ...


class Wire(Protocol):
    """What turns need of a wire: to make its events, and to cut a stored batch of them."""

    name: str
    end: bytes
    """What the last batch of a stream ends with, and no other does."""

    def encoder(self, response: Response) -> Encoder: ...

    def last(self, batch: bytes, count: int) -> bytes:
        """The last `count` events of a batch."""

    def interruption(self, error: ApiError, position: int) -> bytes:
        """Tells a client that its connection ends, though the response may not have."""


class _Draft:
    __slots__ = ("ended", "item", "pieces", "serial")

    def __init__(self, serial: int, item: OutputItem) -> None:
        self.serial, self.item = serial, item
        self.pieces = GrowingText()
        self.ended = False


class Timeline:
    def __init__(self, encoder: Encoder | None) -> None:
        """With no encoder it only gathers the items."""
        self.items: list[OutputItem] = []
        self.begun = False
        self._encoder = encoder
        self._queue: deque[_Draft] = deque()
        self._speaking: dict[str, _Draft] = {}
        self._serials = 0
        self._ended: list[tuple[int, OutputItem]] = []
        self._shown: list[int] = []

    # The response.

    def create(self, response: Response) -> None:
        if self._encoder:
            self._encoder.created(response)

    def begin(self, response: Response) -> None:
        self.begun = True
        if self._encoder:
            self._encoder.begun(response)

    def finish(self, response: Response) -> None:
        if self._encoder:
            self._encoder.ended(response)

    def take(self) -> Data:
        """The events since the last call."""
        return self._encoder.take() if self._encoder else b""

    @property
    def has_events(self) -> bool:
        return self._encoder is not None and bool(self._encoder.frames)

    @property
    def position(self) -> int:
        return self._encoder.position if self._encoder else 0

    # Its items.

    def write(self, speaker: str, text: str, agent: str, quiet: bool) -> None:
        draft = self._speaking.get(speaker) or self._speak(speaker, agent, quiet)
        draft.pieces.add(text)
        if self._encoder and draft is self._queue[0]:
            self._encoder.delta(text)

    def refuse(self, speaker: str, agent: str) -> None:
        """What this speaker is about to write is a refusal."""
        item = {"type": "message", "agent": mend(agent), "refusal": True}
        self._speaking[speaker] = self._enqueue(item)

    def annotate(self, speaker: str, agent: str, annotations: list[Json]) -> None:
        draft = self._speaking.get(speaker) or self._speak(speaker, agent, False)
        if "refusal" not in draft.item:
            draft.item["annotations"] = annotations

    def end(self, speaker: str, agent: str, quiet: bool, *, whole: bool, keep: bool = True) -> None:
        """A speaker has finished. What it said is dropped unless `keep`: it will be said again."""
        draft = self._speaking.get(speaker) or self._speak(speaker, agent, quiet)
        del self._speaking[speaker]
        if keep:
            draft.item["text"] = mend("".join(draft.pieces))
        if draft is self._queue[0]:
            draft.pieces.clear()  # They have all been sent.
        if not whole:
            draft.item["status"] = "incomplete"
        self._end(draft)

    def add(self, item: OutputItem) -> None:
        """An item that is already whole."""
        draft = self._enqueue(item)
        if item.get("text"):
            draft.pieces.add(item["text"])
            if self._encoder and draft is self._queue[0]:
                self._encoder.delta(item["text"])
        self._end(draft)

    def cut_off(self) -> None:
        """The run is over: close what is still being said, keeping the text so far."""
        for speaker in list(self._speaking):
            self.end(speaker, "", False, whole=False)

    def _speak(self, speaker: str, agent: str, quiet: bool) -> _Draft:
        item = {"type": "reasoning" if quiet else "message", "agent": mend(agent)}
        draft = self._speaking[speaker] = self._enqueue(item)
        return draft

    def _enqueue(self, item: OutputItem) -> _Draft:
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
        if self._encoder:
            self._encoder.opened(len(self.items), draft.item)
            for piece in draft.pieces:
                self._encoder.delta(piece)

    def _close(self, draft: _Draft) -> None:
        if self._encoder:
            self._encoder.closed(len(self.items), draft.item)
        self.items.append(draft.item)
        self._shown.append(draft.serial)

    # What another process needs in order to go on with this stream.

    def progress(self) -> Json | None:
        """The items that ended, and those that were shown, since the last call."""
        if not self._ended and not self._shown:
            return None
        progress = {"ended": self._ended, "shown": self._shown}
        self._ended, self._shown = [], []
        return progress

    def cursor(self) -> Json:
        cursor: Json = {"events": self.position, "serials": self._serials, "begun": self.begun}
        if self._queue and self._encoder:
            cursor["open"] = self._queue[0].serial, self._queue[0].item
        return cursor

    def recover(self, commits: Iterable[Json], cursor: Json) -> None:
        """Go on from a crash. What it cut off is closed with no content, to be said again."""
        self.items, waiting = finished_items(commits)
        self._serials, self.begun = cursor["serials"], cursor["begun"]
        if self._encoder:
            self._encoder.position = cursor["events"]
        if "open" in cursor:
            serial, item = cursor["open"]
            self._queue.append(_Draft(serial, item | {"status": "incomplete"}))
            self._end(self._queue[0])
        for serial, item in sorted(waiting.items()):
            self._serials = serial  # it keeps its number, lest a second crash show it twice
            self.add(item)
        self._serials = cursor["serials"]


def finished_items(commits: Iterable[Json]) -> tuple[list[OutputItem], dict[int, OutputItem]]:
    """The items that have been shown, in order, and by serial those that ended but still wait."""
    shown: list[OutputItem] = []
    waiting: dict[int, OutputItem] = {}
    for progress in (commit["output"] for commit in commits if "output" in commit):
        waiting.update(progress["ended"])
        shown += [waiting.pop(serial) for serial in progress["shown"]]
    return shown, waiting


def whole_stream(response: Response, wire: Wire) -> Data:
    """The events of an ended response, made anew."""
    timeline = Timeline(wire.encoder(response))
    status = "queued" if response.background else "in_progress"
    start = replace(response, status=status, output=[], usage=None, completed_at=None)
    timeline.create(start)
    timeline.begin(start)
    for item in response.output:
        timeline.add(item)
    timeline.finish(response)
    return timeline.take()
