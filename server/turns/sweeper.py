"""What a replica does by itself: turns that need an owner, deadlines, cancels, and clearing up."""

from __future__ import annotations

import asyncio
import math
import random
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import islice

from rejoinder.engine.host import Refusal

from ..ledger import fields, hints
from ..ledger.reader import Unfinished
from ..protocol import ids
from ..stores import Hint, Key, StoreUnavailable
from .deadlines import Deadlines
from .expiry import expire
from .lease import grace
from .recovery import is_orphan, order_to_stop, read_unfinished, take_over
from .replica import Replica, log

_EVERY = 0.2
_CALM_SECONDS = 1.5
_PAGE = 256
_MOST_PAGES = 4
_LEAST_SHARE = 4


class Sweeper:
    def __init__(self, replica: Replica) -> None:
        self._replica, self._store = replica, replica.store
        self._calm_until = 0.0
        """No turn is taken from its owner before then, which is never while the store is away."""
        self._deadlines = Deadlines(replica, self._drop)
        self._queued: set[Hint] = set()
        """The entries that this round has left for lack of room."""
        self._known: set[Hint] = set()
        """Those of the last round: while there is no room, they need not be read again."""
        self._room = self._share = 0
        """How many more background turns this round may take: in all, and from the queue."""
        self._suspect: tuple[ids.Id, float] | None = None
        """A turn on its last attempt, and until when it is the only such turn here."""

    async def run(self) -> None:
        rounds = 0
        while True:
            try:
                await self._round(rounds)
                if self._calm_until == math.inf:
                    await self._end_outage()
            except StoreUnavailable as error:
                if self._calm_until < math.inf:
                    log.warning("The store is unavailable: %s", error)
                self._calm_until = math.inf
            except Exception:
                log.exception("A sweep failed.")
            rounds += 1
            await asyncio.sleep(_EVERY * random.uniform(0.5, 1.5))

    async def _end_outage(self) -> None:
        """Nobody could renew a lease during it, so owners get a moment to do that first.

        A full Redis still answers reads, so only a write shows that it is over. This one asks for
        a clearing-up that is never wrong, and then goes away.
        """
        if self._store.shared:
            index = fields.cancels(self._replica.name)
            await self._store.hint([hints.cancel_expiry(index, self._store.now())])
        self._calm_until = self._store.now() + _CALM_SECONDS

    async def _round(self, number: int) -> None:
        replica, store, now = self._replica, self._store, self._store.now()
        await self._cancel_refused()
        await self.remove_stale()
        if replica.turns and store.shared:
            await self._cancel_flagged()
        if not replica.draining:
            # A process that has just opened a store of its own need wait for nobody's lease.
            ahead = replica.settings.lease_seconds if number == 0 and not store.shared else 0
            await self._attend_due(now, now + ahead)
        if number % 5 == 0:
            await expire(replica, now)
            await store.sweep()

    async def remove_stale(self) -> None:
        stale = self._replica.stale
        while stale:
            index, members = stale.popitem()
            try:
                await self._store.unhint(index, list(members))
            except StoreUnavailable:
                stale.setdefault(index, set()).update(members)
                raise

    async def _cancel_refused(self) -> None:
        """Their clients will send them again, so any that the store did admit must not run."""
        refused = self._replica.refused
        while batch := list(islice(refused, _PAGE)):
            try:
                await asyncio.gather(*(order_to_stop(self._replica, each) for each in batch))
            except Refusal as error:
                log.error("A stored turn cannot be read: %s", error)
            for _ in batch:
                refused.popleft()

    async def _cancel_flagged(self) -> None:
        index = fields.cancels(self._replica.name)
        if entries := await self._store.hinted(index, 0, math.inf, limit=_PAGE):
            for entry in entries:
                if (id := ids.of_response(entry.member)) and (turn := self._replica.turns.get(id)):
                    turn.cancel()
            await self._store.unhint(index, [entry.member for entry in entries])

    async def _attend_due(self, now: float, until: float) -> None:
        replica = self._replica
        replica.declined = {member: at for member, at in replica.declined.items() if at > now}
        self._known, self._queued = self._queued, set()
        self._room = self._share = replica.settings.max_background_turns - replica.background_turns
        if self._store.shared:  # others are at work on the same queue, and get their part of it
            self._share = max(_LEAST_SHARE, replica.background_turns // 2, len(self._known) // 4)
        if self._suspect is not None:
            turn = replica.turns.get(self._suspect[0])
            if turn is None or turn.recorder.steps or now > self._suspect[1]:
                self._suspect = None
        indexes = [fields.due(agent.name) for agent in replica.catalog]
        random.shuffle(indexes)  # so that no agent's queue starves another's
        unseen = await asyncio.gather(*(self._scan(index, now, until) for index in indexes))
        replica.metrics.queue_depth(len(self._queued) + sum(unseen))

    async def _scan(self, index: str, now: float, until: float) -> int:
        """Attend to the head and the tail of an index. Returns how many entries lie between."""
        head = await self._attend_range(index, 0, until, now)
        if head is None:
            return 0
        # A long queue must not hide a lease or a deadline that has just run out.
        recent = max(head, now - self._replica.settings.lease_seconds)
        between = await self._store.count(index, head, recent)
        tail = await self._attend_range(index, recent, until, now)
        return between + (0 if tail is None else await self._store.count(index, tail, until))

    async def _attend_range(self, index: str, low: float, high: float, now: float) -> float | None:
        """Returns the score at which it stopped, if that was before the end."""
        declined = self._replica.declined
        for page in range(_MOST_PAGES + len(declined) // _PAGE):
            entries = await self._store.hinted(index, low, high, limit=_PAGE, offset=page * _PAGE)
            work, wanted = [], 2 * min(self._room, self._share)  # others may take some first
            for entry in entries:
                wanted -= entry in self._known
                if entry in self._known and wanted < 0:
                    self._queued.add(entry)
                elif entry.member not in declined:
                    work.append(self._attend(entry, now))
            await asyncio.gather(*work)
            if len(entries) < _PAGE:
                return None
        return math.nextafter(entries[-1].score, math.inf)

    async def _attend(self, entry: Hint, now: float) -> None:
        match hints.parts(entry.member):
            case [str(tenant), str(name), *_] if id := ids.of_response(name):
                try:
                    await self._attend_turn(entry, tenant, id, now)
                except Refusal as error:
                    about = {"tenant": tenant, "response_id": name}
                    log.error("A stored turn cannot be read: %s", error, extra=about)
                    self._replica.decline(entry)
            case [str(tenant), str(name), *_] if call := ids.of_call(name):
                if entry.score <= now:
                    self._deadlines.attend(Key(tenant, call.conversation), name, entry, now)
            case _:  # a later release wrote it
                self._replica.decline(entry)

    async def _attend_turn(self, entry: Hint, tenant: str, id: ids.Id, now: float) -> None:
        replica = self._replica
        if id in replica.turns:
            return
        unfinished, damage = await read_unfinished(replica, tenant, id)
        if unfinished is None:
            lease = partial(replica.ledger.field, tenant, id.conversation, fields.LEASE + id.own)
            if await self._drop(entry, now, lease):
                replica.discard([Hint(fields.quota(tenant, "turns"), id.own, 0)])
            return
        if not is_orphan(replica, unfinished.lease):
            return
        if self._store.shared and unfinished.lease.owner is not None and now < self._calm_until:
            return
        if not (unfinished.cancelled or self._make_room(entry, unfinished, now)):
            return
        if not await take_over(replica, unfinished, damage):
            replica.decline(entry)

    def _make_room(self, entry: Hint, unfinished: Unfinished, now: float) -> bool:
        replica, settings = self._replica, self._replica.settings
        response, lease = unfinished.response, unfinished.lease
        # One that lost its owner does not wait for a share of the queue.
        room = min(self._room, self._share) if lease.owner is None else self._room
        if len(replica.turns) >= settings.max_turns or (response.background and room <= 0):
            self._queued.add(entry)
            return False
        if lease.owner is not None and 1 < lease.attempt == settings.max_attempts - 1:
            # Turns that died together twice make their last attempts one after the other, so that
            # the one that kills processes does not take the others with it.
            if self._suspect is not None:
                return False
            self._suspect = response.id, now + 2 * settings.lease_seconds
        self._room -= response.background
        self._share -= response.background
        return True

    async def _drop(self, entry: Hint, now: float, needed: Callable[[], Awaitable[object]]) -> bool:
        """Remove an entry that had nothing behind it, unless it is just ahead of its commit.

        A commit that comes later still sets its entries again, so either that or the second look
        here puts it back.
        """
        if now - entry.score <= grace(self._replica):
            return False
        await self._store.unhint(entry.index, [entry.member])
        if await needed():
            await self._store.hint([entry])
            return False
        return True
