"""Which of the turns that have no owner this replica takes, and when."""

from __future__ import annotations

import math
from functools import partial

from rejoinder.engine.host import LaterFormat, Refusal

from ..ledger.format import indexes
from ..ledger.format.ids import Id
from ..ledger.format.indexes import TurnEntry
from ..ledger.reader import Unfinished
from ..stores import IndexEntry
from ..turns.replica import Replica, log
from ..turns.run.recovery import take_over

_CALM_SECONDS = 1.5
_LEAST_SHARE = 4


class Queue:
    """The background turns that wait for a replica with room, as one sweep sees them."""

    def __init__(self) -> None:
        self.left: set[IndexEntry] = set()
        """The entries that this round has left for lack of room."""
        self.known: set[IndexEntry] = set()
        """Those that the last round left."""
        self.room = 0
        """How many more background turns this replica can run."""
        self.share = 0
        """How many more of the queued ones it takes this round. The rest are for other replicas."""

    def worth_reading(self, entries: list[IndexEntry]) -> list[IndexEntry]:
        """Leave out those that are known to be queued, beyond what there is room for."""
        wanted, found = 2 * min(self.room, self.share), []  # others may take some first
        for entry in entries:
            wanted -= entry in self.known
            if entry in self.known and wanted < 0:
                self.left.add(entry)
            else:
                found.append(entry)
        return found


class Takeovers:
    def __init__(self, replica: Replica) -> None:
        self._replica, self._store = replica, replica.store
        self.queue = Queue()
        self._calm_until = 0.0
        """No turn is taken from its owner before then."""
        self._suspect: tuple[Id, float] | None = None
        """A turn on its last attempt, and until when it is the only such turn here."""

    def begin_outage(self) -> None:
        self._calm_until = math.inf

    async def end_outage(self) -> None:
        """Nobody could renew a lease during it, so owners get a moment to do that first."""
        if self._store.shared:
            await self._replica.leases.try_a_write()
        self._calm_until = self._store.now() + _CALM_SECONDS

    def begin_round(self, now: float) -> None:
        replica, queue = self._replica, self.queue
        queue.known, queue.left = queue.left, set()
        queue.room = queue.share = replica.settings.max_background_turns - replica.background_turns
        if self._store.shared:
            queue.share = max(_LEAST_SHARE, replica.background_turns // 2, len(queue.known) // 4)
        if self._suspect is not None:
            turn = replica.turns.get(self._suspect[0])
            if turn is None or turn.recorder.steps or now > self._suspect[1]:
                self._suspect = None

    async def attend(self, due: TurnEntry, entry: IndexEntry, now: float) -> None:
        if due.id in self._replica.turns:
            return
        try:
            await self._attend(due, entry, now)
        except LaterFormat:
            self._replica.decline(entry)
        except Refusal as error:
            about = {"tenant": due.tenant, "response_id": due.id.response}
            log.error("A stored turn cannot be read: %s", error, extra=about)
            self._replica.decline(entry)

    async def _attend(self, due: TurnEntry, entry: IndexEntry, now: float) -> None:
        replica, ledger = self._replica, self._replica.ledger
        unfinished = await ledger.unfinished(due.tenant, due.id, or_damaged=True)
        if unfinished is None:
            if await replica.janitor.drop(entry, partial(ledger.is_running, due.tenant, due.id)):
                replica.janitor.discard([indexes.counted_turn(due.tenant, due.id, 0)])
            return
        if not replica.leases.is_orphan(unfinished.lease):
            return
        if self._store.shared and unfinished.lease.owner is not None and now < self._calm_until:
            return
        if not (unfinished.cancelled or self._make_room(entry, unfinished, now)):
            return
        if not await take_over(replica, unfinished):
            replica.decline(entry)

    def _make_room(self, entry: IndexEntry, unfinished: Unfinished, now: float) -> bool:
        replica, settings, queue = self._replica, self._replica.settings, self.queue
        response, lease = unfinished.response, unfinished.lease
        # One that lost its owner does not wait for a share of the queue.
        room = min(queue.room, queue.share) if lease.owner is None else queue.room
        if len(replica.turns) >= settings.max_turns or (response.background and room <= 0):
            queue.left.add(entry)
            return False
        if lease.owner is not None and 1 < lease.attempt == settings.max_attempts - 1:
            # Turns that died together twice make their last attempts one after the other, so that
            # the one that kills processes does not take the others with it.
            if self._suspect is not None:
                return False
            self._suspect = response.id, now + 2 * settings.lease_seconds
        queue.room -= response.background
        queue.share -= response.background
        return True
