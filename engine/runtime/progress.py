"""Long steps: those that save their progress, so that another attempt need not begin again.

What such a step saves is written to the journal at once, as `value` records beside the place of
its own record, and is durable after the next commit. A message that it ends joins the transcript
in the same way. So whatever it does with no `await` in between is committed together or not at all.

The saved values are removed when the step's result is recorded. A failure leaves them, for the
attempt that resumes it.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, MutableMapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from ..codec import Json
from ..errors import CheckpointUnreadable, UsageError, clip
from ..journal.pieces import Pieces
from ..values.messages import Message, Text
from .events import CallEvent, Event, MessageEvent, Phase, StepEvent
from .frames import mint
from .scheduler import Halt
from .speech import Speech
from .steps import Part, Step, part_of, running_part, step_key

_ANY = "any"
"""Marks a step that has saved something, so that no other has to search its call's records."""


@dataclass(frozen=True)
class _Done:
    """What an attempt gave. `check_restores` hands it to a run that makes no attempt of its own."""

    result: Any
    shown: list[Event]


class LongStep(Step):
    progress: Progress | None = None

    @cached_property
    def shown(self) -> list[Event]:
        """Its finished messages and its parts, if a test is recording the run."""
        return []

    def is_async(self) -> bool:
        return True

    async def attempt(self) -> _Done:
        self.progress = progress = Progress(self)
        try:
            result = await self.bound(progress)()
            for writer in list(progress._writers):
                writer.end()
        except asyncio.CancelledError:
            for speech in progress._writers.values() if self.scope.frame.run.is_cancelled else ():
                speech.keep_heard()
            raise
        finally:
            progress._over = True
        return _Done(result, self.shown)

    def keep(self, result: _Done) -> Any:
        stored = super().keep(result.result)
        if self.progress is None:
            for event in result.shown:
                self.show(event)
        else:
            self.progress._finish()
            self.progress = None
        return stored

    def give_up(self, *, retried: bool) -> None:
        if self.progress is not None:
            while self.progress._writers:
                self.progress._writers.popitem()[1].cut_off(retried=retried)

    def show(self, event: Event, speech: Speech | None = None) -> Message | None:
        """Make an event known. A message is also placed in the transcript, unless it is a note."""
        frame, run = self.scope.frame, self.scope.frame.run
        if run.intercept is not None and self.progress is not None:
            self.shown.append(event)
        if not isinstance(event, MessageEvent) or event.message is None or event.quiet:
            run.emit_from_step(event)
            return None
        speech = speech or Speech(frame, event.address, quiet=False)
        placed = speech.end(event.message, even_if_empty=False)
        if placed.said:
            run.outputs.append(placed.text)
        return placed


class Progress(MutableMapping[str, Any]):
    """What a long step has saved, by key, and its means to speak while it runs.

    Any task inside the step may use it. Reading gives a copy: set it again after changing it.
    """

    def __init__(self, step: LongStep) -> None:
        self._step, self._frame, self._owner = step, step.scope.frame, step.scope.owner.entry
        self._journal, self._strand = self._frame.run.journal, step._strand
        self._pieces = Pieces(self._journal, self._frame.state[0])
        # With the step's key in them, another step that takes its place finds nothing saved.
        prefix = f"{step.key}.{step_key()[:8]}"
        self._saved_prefix, self._kept_prefix = f"{prefix}.saved.", f"{prefix}.kept."
        self._saved = self._index(self._saved_prefix)
        self._kept = self._index(self._kept_prefix)
        self._writers: dict[Writer, Speech] = {}
        self._writers_made = 0
        self._over = False

    def _index(self, prefix: str) -> dict[str, str]:
        """By name, the journal's keys of what earlier attempts left."""
        children = self._owner.children
        if prefix + _ANY not in children:
            return {}
        found = (key for key in children if key.startswith(prefix) and key != prefix + _ANY)
        return {children[key].record["name"]: key for key in found}

    def _put(self, index: dict[str, str], prefix: str, name: str, stored: Json) -> None:
        if not index:
            self._journal.add(self._owner, prefix + _ANY, {"kind": "value", "value": None})
        index[name] = key = prefix + mint(name)
        self._journal.add(self._owner, key, {"kind": "value", "name": name, "value": stored})
        self._pieces.tidy()

    # Saving.

    def __getitem__(self, key: str) -> Any:
        return self._read(self._owner.children[self._saved[key]].record["value"])

    def __setitem__(self, key: str, value: Any) -> None:
        if not isinstance(key, str):
            raise TypeError(f"A key of a step's progress is text, not {type(key).__name__}.")
        self._put(self._saved, self._saved_prefix, key, self._pack(value, f"progress[{clip(key)}]"))

    def __delitem__(self, key: str) -> None:
        self._check_running()
        self._remove_records(self._saved.pop(key))

    def __contains__(self, key: object) -> bool:
        return key in self._saved

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._saved))

    def __len__(self) -> int:
        return len(self._saved)

    async def commit(self) -> None:
        """Return once all that has been set, and every message that has ended, is stored."""
        self._check_running()
        run, strand = self._frame.run, self._strand
        await run.commit(strand)
        if strand in run.scheduler.stragglers:  # It has lost a race, and must begin nothing more.
            self._step.give_up(retried=False)
            strand.closed = True
            strand.task.cancel()
            raise Halt

    def keep(self, value: Any) -> str:
        """Store a large value for later steps of this workflow, and return a short name for it.

        The value is there for as long as a step's result or `ctx.state` holds that name.
        """
        name = self._pieces.add(self._pack(value, "a value that is kept"))
        self._put(self._kept, self._kept_prefix, name, None)
        return name

    def fetch(self, name: str) -> Any:
        """The value that `keep` gave this name."""
        if not isinstance(name, str) or name not in self._pieces:
            raise UsageError(
                f"{self._frame.path} keeps no value named {clip(name)}. A name is good only in "
                "the workflow that made it, and while a step's result or ctx.state holds it."
            )
        return self._read({"$": name})

    def _pack(self, value: Any, what: str) -> Json:
        self._check_running()
        where = f"{what} in step {self._step.name} of {self._frame.path}"
        return self._pieces.pack(self._frame.encode(value, where))

    def _read(self, stored: Json) -> Any:
        run = self._frame.run  # Like any step, it sees every deleted message emptied.
        transcript = run.transcript.hiding(run.hidden) if run.hidden else None
        try:
            whole = self._pieces.unpack(stored)
        except CheckpointUnreadable as damage:
            raise self._frame.refuse(damage) from None
        return self._frame.decode(whole, None, None, transcript)

    # Speaking.

    def message(self, author: str | None = None) -> Writer:
        """Begin an assistant message. Several may be open at once, and all end with the step."""
        return self._open(author, is_note=False)

    def note(self, author: str | None = None) -> Writer:
        """Begin a note, which is shown outside the answer and does not join the transcript."""
        return self._open(author, is_note=True)

    def _open(self, author: str | None, *, is_note: bool) -> Writer:
        self._check_running()
        self._writers_made += 1
        address = f"{self._step.address}/said.{self._writers_made}"
        writer = Writer(self, is_note)
        self._writers[writer] = Speech(self._frame, address, is_note, author)
        return writer

    # Parts.

    def step(self, name: str, key: str) -> AbstractContextManager[None]:
        """Show what runs inside as a step called `name`, with a `step_key()` of its own.

        `key` tells it from every other part of the long step, and is the same at each attempt.
        """
        return self._part(name, key, is_node=False)

    def node(self, name: str, key: str) -> AbstractContextManager[None]:
        """The same for one of the workflow's `parts`, which its picture then shows as running."""
        return self._part(name, key, is_node=True)

    @contextmanager
    def _part(self, name: str, key: str, *, is_node: bool) -> Iterator[None]:
        step = self._step
        outer = part_of(step) or Part(step, "", self._frame.path, step.address)
        path = f"{outer.path}/{name}" if is_node else outer.path
        part = Part(step, key, path, f"{outer.address}/{mint(key)[:12]}")
        place = part.path, part.address
        event = partial(CallEvent, *place) if is_node else partial(StepEvent, *place, name)

        def report(phase: Phase) -> None:
            if not self._over:
                step.show(event(phase))

        report("started")
        token = running_part.set(part)
        try:
            yield
        except Exception as error:
            step.observe(part.address, **{"escaped" if is_node else "error": error})
            report("failed")
            raise
        else:
            report("failed" if part.address in step.handled_errors else "finished")
        finally:
            running_part.reset(token)

    # Its end.

    def _check_running(self) -> None:
        if self._strand.over:
            raise Halt
        if self._over:
            raise UsageError(f"Step {self._step.name} has ended, and its progress with it.")

    def _finish(self) -> None:
        self._remove_records(*self._saved.values(), self._saved_prefix + _ANY)
        # The result is not in the journal yet, so until after this the kept records stand for it.
        if self._kept:
            self._pieces.sweep()
        self._remove_records(*self._kept.values(), self._kept_prefix + _ANY)

    def _remove_records(self, *keys: str) -> None:
        for key in keys:
            if entry := self._owner.children.get(key):
                self._journal.remove(entry)


class Writer:
    """One message or note of a long step, on its way to the client."""

    def __init__(self, progress: Progress, is_note: bool) -> None:
        self._progress, self._is_note = progress, is_note

    def write(self, text: str) -> None:
        self._speech().write(text)

    def end(self, message: Message | None = None) -> Message:
        """Finish with what was written, or with a whole `message` whose text begins with that."""
        speech = self._speech()
        if message is None:
            message = Message("assistant", "".join(speech.pieces), speech.author)
        elif self._is_note:
            raise UsageError("A note is only text: write it, and end it with no message.")
        placed = None
        if message.text or any(type(part) is not Text for part in message.content):
            path = speech.frame.path
            event = MessageEvent(path, speech.address, message, speech.author, self._is_note)
            placed = self._progress._step.show(event, speech)
        del self._progress._writers[self]
        return placed or message

    def cut_off(self) -> None:
        """Take back what was written, as when a model call fails and is to be made again."""
        self._speech().cut_off(retried=True)
        del self._progress._writers[self]

    def _speech(self) -> Speech:
        self._progress._check_running()
        if self not in self._progress._writers:
            raise UsageError("This message has ended. Begin another with progress.message().")
        return self._progress._writers[self]
