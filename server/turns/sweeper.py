"""What a replica does by itself: turns that need an owner, deadlines, cancels, and clearing up."""

from __future__ import annotations

import asyncio
import math
import random

from rejoinder.engine.errors import Refusal, VersionMissing

from ..ledger import fields, hints
from ..protocol import ids
from ..protocol.errors import ApiError
from ..stores import Hint, StoreUnavailable
from .outside import time_out
from .recovery import take_over
from .replica import Replica, log

_EVERY = 0.2
_PAGE = 256
_BACKGROUND_PER_ROUND = 4
"""With others at work on the same queue, taking a few at a time spreads the turns."""
_RETRY_SECONDS = 60


class Sweeper:
    def __init__(self, replica: Replica) -> None:
        self._replica, self._store = replica, replica.store
        self._calm_until = 0.0
        self._busy: set[str] = set()
        self._not_ours: dict[str, float] = {}
        """Entries that this replica cannot serve, and when to look at each again."""
        self._claims = self._queued = 0

    async def run(self) -> None:
        rounds, down = 0, False
        while True:
            try:
                await self._round(thorough=rounds % 5 == 0)
                down = False
            except StoreUnavailable as error:
                if not down:
                    log.warning("The store is unavailable: %s", error)
                # Nobody could renew a lease meanwhile, so owners get a moment to do that first.
                down, self._calm_until = True, self._store.now() + 1.5
            except Exception:
                log.exception("A sweep failed.")
            rounds += 1
            await asyncio.sleep(_EVERY * random.uniform(0.5, 1.5))

    async def _round(self, *, thorough: bool) -> None:
        replica, now = self._replica, self._store.now()
        await self.remove_stale()
        if replica.turns and self._store.shared:
            await self._cancel_flagged()
        if not replica.draining:
            self._not_ours = {entry: at for entry, at in self._not_ours.items() if at > now}
            self._claims = self._queued = 0
            await asyncio.gather(*(self._due(agent.name, now) for agent in replica.catalog))
            replica.metrics.queue_depth(self._queued)
        if thorough:
            await self._expire(now)
            await self._store.sweep()

    async def remove_stale(self) -> None:
        stale = self._replica.stale
        while stale:
            index, members = stale.popitem()
            try:
                await self._store.unhint(index, list(members))
            except StoreUnavailable:
                stale.setdefault(index, set()).update(members)
                raise

    async def _cancel_flagged(self) -> None:
        index = fields.cancels(self._replica.name)
        if entries := await self._store.hinted(index, 0, math.inf, limit=_PAGE):
            for entry in entries:
                if (id := ids.of_response(entry.member)) and (turn := self._replica.turns.get(id)):
                    turn.cancel()
            await self._store.unhint(index, [entry.member for entry in entries])

    async def _due(self, agent: str, now: float) -> None:
        offset = 0
        while entries := await self._store.hinted(
            fields.due(agent), 0, now, limit=_PAGE, offset=offset
        ):
            fresh = [
                e for e in entries if e.member not in self._not_ours and e.member not in self._busy
            ]
            await asyncio.gather(*(self._attend(entry, now) for entry in fresh))
            offset += _PAGE
            if len(entries) < _PAGE or offset >= len(self._not_ours) + 4 * _PAGE:
                self._queued += max(0, await self._store.count(fields.due(agent), 0, now) - offset)
                return

    async def _attend(self, entry: Hint, now: float) -> None:
        try:
            tenant, name = hints.parts(entry.member)
            if id := ids.of_response(name):
                await self._attend_turn(entry, tenant, id, now)
            else:
                self._busy.add(entry.member)
                self._replica.spawn(self._attend_deadline(entry, tenant, name, now))
        except Refusal as error:
            log.error("A stored turn cannot be read: %s", error, extra={"entry": entry.member})
            self._not_ours[entry.member] = now + _RETRY_SECONDS

    def _settled(self, entry: Hint, now: float) -> bool:
        """Whether an entry with nothing behind it is stale, not just ahead of its commit."""
        return now - entry.score > min(self._replica.settings.lease_seconds, 5)

    async def _attend_turn(self, entry: Hint, tenant: str, id: ids.Id, now: float) -> None:
        replica, settings = self._replica, self._replica.settings
        if id in replica.turns:
            return
        unfinished = await replica.ledger.unfinished(tenant, id)
        if unfinished is None:
            if self._settled(entry, now):
                replica.discard([entry])
            return
        lease, background = unfinished.lease, unfinished.response.background
        if lease.owner is not None and max(lease.until, self._calm_until) > now:
            return
        full = len(replica.turns) >= settings.max_turns
        if background and not unfinished.cancelled:
            full |= replica.background_turns + self._claims >= settings.max_background_turns
            idle = lease.owner is None and self._store.shared
            full |= idle and self._claims >= max(
                _BACKGROUND_PER_ROUND, replica.background_turns // 2
            )
        if full:
            self._queued += 1
            return
        self._claims += background
        if not await take_over(replica, unfinished):
            self._not_ours[entry.member] = now + _RETRY_SECONDS

    async def _attend_deadline(self, entry: Hint, tenant: str, call_id: str, now: float) -> None:
        try:
            found = await self._replica.ledger.open_request(tenant, call_id)
            if found is not None and found[0].successor is None:
                await time_out(self._replica, found[0])
            elif found is None and self._settled(entry, now):
                link = await self._replica.ledger.of_call(tenant, call_id)
                if link is None or not link.response.running:
                    self._replica.discard([entry])
        except (VersionMissing, StoreUnavailable, ApiError):
            self._not_ours[entry.member] = now + 2
        except Refusal as error:
            about = {"tenant": tenant, "call_id": call_id}
            log.error("A request's deadline cannot take effect: %s", error, extra=about)
            self._not_ours[entry.member] = now + _RETRY_SECONDS
        finally:
            self._busy.discard(entry.member)

    async def _expire(self, now: float) -> None:
        """Clear the indexes of what has expired in the meantime."""
        entries = await self._store.hinted(fields.EXPIRY, 0, now, limit=4 * _PAGE)
        await asyncio.gather(*(self._expire_entry(entry, now) for entry in entries))

    async def _expire_entry(self, entry: Hint, now: float) -> None:
        replica, store = self._replica, self._store
        kind, *about = hints.parts(entry.member)
        if kind == "request":
            tenant, call_id, agent, owner, to = about
            try:
                alive = await replica.ledger.open_request(tenant, call_id) is not None
            except Refusal:
                alive = True  # damaged, but it will expire like the rest
            if not alive:
                listed = [Hint(index, call_id, 0) for index in hints.inboxes(tenant, owner, to)]
                replica.discard(
                    [*listed, Hint(fields.due(agent), hints.member(tenant, call_id), 0)]
                )
            again = replica.settings.retention_seconds / 8
        else:
            while lapsed := await store.hinted(about[0], 0, now, limit=4 * _PAGE):
                await store.unhint(about[0], [each.member for each in lapsed])
            alive, again = await store.count(about[0], 0, math.inf) > 0, _RETRY_SECONDS
        if alive:
            await store.hint([entry._replace(score=now + again)])
        else:
            replica.discard([entry])
