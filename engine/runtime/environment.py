"""What all the code of one run shares. `Run` adds to it the methods with which a host drives it.

Two rules make a crash safe at any point. A step starts only after `commit` has returned, so
everything before an effect is durable. And an event is emitted in the same instant as its record is
written, with no `await` between, so a host that stores both in one write never has just one.
"""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from ..errors import PublicError, Refusal
from ..journal.checkpoint import Checkpoint, rows_of
from ..journal.tree import Entry, Journal
from ..values.caller import Caller
from ..values.messages import OpenTranscript
from .events import Event
from .scheduler import Halt, Scheduler, Strand, Wait
from .threads import Threads


class Environment:
    scheduler: Scheduler
    """Replaced when one run replays its journal a second time."""
    answerer: Caller
    """Whose answers this run takes."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        deps: Any,
        options: Mapping[str, Any],
        id_prefix: str,
        clock: Callable[[], float],
        max_steps: int | None,
    ) -> None:
        self.deps, self.options, self.id_prefix, self.clock = deps, options, id_prefix, clock
        self.journal = Journal(rows_of(checkpoint))
        self.transcript = OpenTranscript(checkpoint.transcript)
        self.deletions: Sequence[int | None] = ()
        """The positions of the deleted messages, in the order of their deletion."""
        self.hidden: frozenset[int] = frozenset()
        """Those positions as a set."""
        self.outputs: list[Any] = []
        self.emit: Callable[[Event], None] | None = None
        """Set by the host. Gets each event as the journal records its cause."""
        self.observe: Callable[[str, Mapping[str, Any]], None] | None = None
        """Set by the host. Gets the address of a step or call, with live values for its trace."""
        self.on_commit: Callable[[], Awaitable[None]] | None = None
        """Set by the host. Returns once all changes to the journal so far are durable."""
        self.intercept: Callable[[str, Callable[[], Awaitable[Any]]], Awaitable[Any]] | None = None
        """For tests. Gets a description of each step and a function that performs it."""
        self.fetch: Callable[[Any], Awaitable[None]] | None = None
        """Set by the host. Gets each `OpenEvent` once, and delivers its event then or later."""
        self.make_way_at: tuple[str, str] | None = None
        """Set by the host. The run stops before a step with this path and name, as if cancelled."""
        self.made_way = False
        self.waits: dict[str, Wait] = {}
        """By id, the open waits that the replay has reached."""
        self.replay_checks: list[Callable[[], None]] = []
        """Called when the replay is idle. Each raises if its code skipped a recorded call."""
        self.refused_turn: Entry | None = None
        """The turn whose records made the replay fail."""
        self._steps_left, self._max_steps = max_steps, max_steps
        self._stopped: list[Exception | None] = []
        """The argument of each call of `stop`. The first decides how the run ends."""
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()

    def hide(self, deletions: Sequence[int | None]) -> None:
        """Hide the messages at these positions. The list may only grow; None hides nothing.

        A step sees all of them emptied, so no model is sent one again. A turn's own code sees only
        those emptied that were in the list when it began or last restarted: what it saw must not
        change, or its replay would differ. The checkpoint keeps the originals.
        """
        self.deletions = tuple(deletions)
        self.hidden = self.first_hidden(len(deletions))

    def first_hidden(self, count: int) -> frozenset[int]:
        return frozenset(at for at in self.deletions[:count] if at is not None)

    @cached_property
    def threads(self) -> Threads:
        return Threads()

    def stop(self, error: Exception | None = None) -> Halt:
        """End the run as cancelled or, with an error, as failed. Finished steps are kept."""
        self._stopped.append(error)
        return Halt() if self.scheduler.replaying else self.scheduler.halt(None)

    @property
    def is_cancelled(self) -> bool:
        return bool(self._stopped) and self._stopped[0] is None

    def refuse(self, turn: Entry, error: Refusal) -> Halt:
        """End the run because this turn's records do not fit the code. Raise what it returns."""
        if not self.scheduler.over:
            self.refused_turn = turn
        return self.scheduler.halt(error)

    async def commit(self, strand: Strand) -> None:
        """Return once the journal is durable, or raise `Halt` if the strand may not go on."""
        if self.on_commit is not None and not strand.over:
            try:
                await self.on_commit()
            except Exception as error:
                raise self.scheduler.halt(error) from None
        elif self.scheduler.should_yield():
            await asyncio.sleep(0)
        if strand.over:
            raise Halt

    def count_step(self) -> None:
        if self._steps_left is not None:
            self._steps_left -= 1
            if self._steps_left < 0:
                message = f"This turn reached its limit of {self._max_steps} steps (max_steps)."
                raise self.stop(PublicError(message))

    def emit_from_step(self, event: Event) -> None:
        """As `emit`, from a step, which may be running in a thread."""
        if threading.get_ident() != self._thread:
            self._loop.call_soon_threadsafe(self.emit_from_step, event)
        elif self.emit is not None:
            self.emit(event)
