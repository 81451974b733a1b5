"""Waits: the one way in which a turn pauses. A request to a person (`asks.py`) is a wait.

A wait is a record with an `id` and perhaps a `deadline`. It is open until it has an `outcome`:

    recorded ──> open ──> answered | timed_out | withdrawn
                  ↑↓
                dropped      a failure beside it left nobody waiting; a resume undoes that

The strand that recorded it parks, and is cancelled when the run ends. A later run replays the code
up to the wait, lists it in `Environment.waits` and stops at the gate. The host settles what it has
an outcome for and opens the gate. The strand then goes on with the outcome, or parks again.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from ..codec import Json
from ..journal.tree import Entry, Outcome, is_open, written_order
from .frames import Scope
from .scheduler import Strand, Wait

W = TypeVar("W", bound=Wait)


class OpenWait:
    """A recorded wait that the code has reached. Each kind of wait is a subclass."""

    __slots__ = ("entry", "scope")

    def __init__(self, scope: Scope, entry: Entry) -> None:
        self.scope, self.entry = scope, entry

    async def offer(self, strand: Strand) -> None:
        """During a restore, give the host the chance to settle it."""
        run, record = self.scope.frame.run, self.entry.record
        if run.scheduler.replaying and is_open(record):
            run.waits[record["id"]] = self
            await strand.pass_gate()

    async def outcome(self, strand: Strand) -> Outcome:
        """How it ended. If it is still open, the strand parks, and this never returns."""
        await self.offer(strand)
        outcome: Outcome | None = self.entry.record.get("outcome")
        if outcome is None:
            await strand.park(self)
        return outcome

    def settle(self, outcome: Outcome, answer: Json = None) -> None:
        """Record how it ended, which sets its turn running."""
        self.scope.frame.run.journal.amend(self.entry, outcome=outcome, answer=answer)
        self.scope.owner.wake_turn()

    def drop(self) -> Callable[[], None]:
        """Mark that a failure has left nobody waiting. Returns a function that undoes this."""
        journal, entry = self.scope.frame.run.journal, self.entry
        if "dropped" not in entry.record:
            journal.amend(entry, dropped=True)
        return partial(journal.amend, entry, dropped=None)


def is_due(wait: Wait, now: float) -> bool:
    return bool(wait.entry.record.get("deadline", now + 1) <= now)


def in_order(waits: list[W]) -> list[W]:
    """In the order in which the code makes them, whichever branch came first."""
    if len(waits) < 2:
        return waits
    return sorted(waits, key=lambda wait: (written_order(wait.entry.address), wait.entry.address))
