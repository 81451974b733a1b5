"""Races: branches of which only the first to return or raise counts.

    open ── a branch finishes ──> closed ── every branch is still ──> the winner is recorded

Once a race is closed, no branch begins anything: each stops at its next `ctx` call that has no
record. Of those that finish without one, the first written wins. A step that is in flight is left
to finish alone. It is recorded, but its branch never gets the result.

A replay runs every branch of a decided race as closed from the start. So each goes exactly as far
as it did live, and the variables that the losers set have the same values.
"""

from __future__ import annotations

from collections.abc import Awaitable, Sequence
from functools import partial
from typing import Any

from ..journal.tree import Entry, Journal, is_open
from ..values.waits import Winner
from .blame import blame, undo_failure
from .calls import close_unstarted
from .frames import Scope, begin
from .scheduler import Fork, RaceState, Strand, Wait
from .waits import OpenWait


class Race:
    """One `ctx.race`."""

    def __init__(self, scope: Scope, branches: Sequence[Awaitable[Any]]) -> None:
        self.scope, self.branches, self.key = scope, branches, scope.claim()
        self.print = str(len(branches))
        self.entry = scope.recorded(self.key, "race", "", self.print)
        self.state = RaceState()
        if self.entry is not None:
            self.state.closed, self.state.late = True, set(self.entry.record["late"])
        self.returned: dict[int, Any] = {}
        self.raised: dict[int, Exception] = {}

    async def run(self) -> Winner:
        scope = self.scope
        try:
            strand = await begin(scope, scope.owner.entry)
            fork = Fork(strand.fork.scheduler, strand, self._branch, race=self.state)
            fork.spawn(range(len(self.branches)))
            await fork.wait()
        except BaseException:
            close_unstarted(self.branches)
            raise
        finally:
            waits, self.state.waits = self.state.waits, []  # cuts a cycle of references
        entry = self.entry or self._decide(waits)
        index = entry.record["winner"]
        if index in self.returned:
            return Winner(index, self.returned[index])
        if index not in self.raised:
            now = "does not let that branch finish"
            raise scope.owner.refuse(scope.owner.changed(f"a race that branch {index} won", now))
        error = self.raised.pop(index)
        others = [partial(undo_failure, other, strand) for other in self.raised.values()]
        raise blame(error, strand, *others, partial(_reopen, scope.frame.run.journal, entry))

    async def _branch(self, index: int, strand: Strand) -> None:
        strand.scope = self.scope.branch(f"{self.key}.{index}")
        try:
            value = await self.branches[index]
        except Exception as error:
            if strand.over:
                raise
            await self._finish(strand)
            self.raised[index] = error
        else:
            await self._finish(strand)
            self.returned[index] = value

    async def _finish(self, strand: Strand) -> None:
        if self.entry is None and not strand.over:
            await strand.pass_gate()  # no winner is recorded yet, and a replay must not pick one
            self.state.close()

    def _decide(self, waits: list[Wait]) -> Entry:
        winner = min(self.returned.keys() | self.raised.keys())
        lost = [w for w in waits if isinstance(w, OpenWait) and is_open(w.entry.record)]
        for wait in lost:
            wait.drop()
            if winner in self.returned:  # if it raised, a resume of the turn may reopen them
                wait.report("withdrawn", by_caller=False)
        return self.scope.record(
            self.key,
            "race",
            print=self.print,
            winner=winner,
            late=sorted(self.state.late),
            lost=[wait.entry.address for wait in lost],
        )


def _reopen(journal: Journal, race: Entry) -> None:
    """The winner's failure has ended the turn. A resume runs the race again, with all its waits."""
    for address in race.record["lost"]:
        if entry := journal.find(address):
            journal.amend(entry, dropped=None)
    journal.remove(race)
