"""Waits: the one way in which a turn pauses. A request, a timer and an event are each a wait.

A wait is a record with an `id` and perhaps a `deadline`. It is open until it has an `outcome`:

    recorded ──> open ──> answered | timed_out | withdrawn
                  ↑↓
                dropped      a failure beside it, or a lost race, left nobody waiting

The strand that recorded it parks. While other strands keep the run going, its deadline or its event
wakes it. Otherwise it is cancelled when the run ends. A later run replays the code up to the wait,
lists it in `Environment.waits` and stops at the gate. The host settles what it has an outcome for
and opens the gate. The strand then goes on with the outcome, or parks again.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from ..codec import Json
from ..journal.tree import Entry, Outcome, is_open, written_order
from .events import AnswerEvent
from .frames import Scope, mint
from .scheduler import Strand, Wait

W = TypeVar("W", bound=Wait)
E = TypeVar("E", bound=Exception)

_NOTICE = "__rejoinder_notice__"


class OpenWait:
    """A recorded wait that the code has reached. Each kind of wait is a subclass."""

    __slots__ = ("entry", "scope", "strand")

    def __init__(self, scope: Scope, entry: Entry, strand: Strand) -> None:
        self.scope, self.entry, self.strand = scope, entry, strand
        for race in strand.fork.races:
            race.waits.append(self)

    async def offer(self) -> None:
        """During a restore, give the host the chance to settle it."""
        run, record = self.scope.frame.run, self.entry.record
        if run.scheduler.replaying and is_open(record):
            run.waits[record["id"]] = self
            await self.strand.pass_gate()

    async def outcome(self) -> Outcome:
        """How it ended. If it is still open when the run ends, this never returns."""
        await self.offer()
        while (outcome := self.entry.record.get("outcome")) is None:
            if "dropped" in self.entry.record or self.strand.fork.cut_off:
                await self.strand.stop(self)
            await self.park()
        return outcome  # type: ignore[no-any-return]

    async def park(self) -> None:
        """Wait until it is woken, and time out if that was for its deadline."""
        run, deadline = self.scope.frame.run, self.entry.record.get("deadline")
        if deadline is None:
            return await self.strand.park(self)
        alarm = asyncio.get_running_loop().call_later(deadline - run.clock(), self.strand.wake)
        try:
            await self.strand.park(self)
        finally:
            alarm.cancel()
        if self.lapses(run.clock()):
            self.settle("timed_out")

    def lapses(self, now: float) -> bool:
        """Whether it is to time out now."""
        return is_due(self, now)

    def settle(self, outcome: Outcome, answer: Json = None) -> None:
        """Record how it ended, which sets its turn running."""
        self.scope.frame.run.journal.amend(self.entry, outcome=outcome, answer=answer)
        self.scope.owner.wake_turn()
        self.report(outcome, by_caller=self.is_callers_doing(outcome))

    def is_callers_doing(self, outcome: Outcome) -> bool:
        return outcome == "withdrawn"

    def report(self, outcome: Outcome, *, by_caller: bool) -> None:
        record = self.entry.record
        if emit := self.scope.frame.run.emit:
            emit(AnswerEvent(record["path"], self.entry.address, record["id"], outcome, by_caller))

    def drop(self) -> Callable[[], None]:
        """Mark that nobody is left waiting. Returns a function that undoes this."""
        journal, entry = self.scope.frame.run.journal, self.entry
        if "dropped" not in entry.record:
            journal.amend(entry, dropped=True)
        return partial(journal.amend, entry, dropped=None)


def new_wait(
    scope: Scope, key: str, print: str, path: str, timeout: float | None
) -> dict[str, Any]:
    """The fields that the record of every wait has."""
    run = scope.frame.run
    now = float(run.clock())
    id = run.id_prefix + mint(scope.owner.turn.seed, scope.address(key), print)
    fields = {"id": id, "path": path, "at": now}
    return fields if timeout is None else fields | {"deadline": now + timeout}


def with_notice(error: E, notice: str) -> E:
    """Give the error of a wait the words in which the chat is told of it, should it go uncaught."""
    vars(error)[_NOTICE] = notice
    return error


def notice_of(error: BaseException) -> str | None:
    return vars(error).get(_NOTICE)


def is_due(wait: Wait, now: float) -> bool:
    return bool(wait.entry.record.get("deadline", now + 1) <= now)


def in_order(waits: list[W]) -> list[W]:
    """In the order in which the code makes them, whichever branch came first."""
    if len(waits) < 2:
        return waits
    return sorted(waits, key=lambda wait: (written_order(wait.entry.address), wait.entry.address))
