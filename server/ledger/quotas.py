"""Counts per tenant, across replicas. Each use is an entry in an index, scored by when it lapses.

An entry is added before the count is taken, so a race may refuse one too many, never admit one.
"""

from __future__ import annotations

import asyncio
import math
import random
from weakref import WeakValueDictionary

from ..stores import IndexEntry, Store
from .format import fields, ids, indexes
from .format.records import Response
from .janitor import remove

_ATTEMPTS = 3
_MINUTE = 60


class Quotas:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._queues: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def count_request(self, tenant: str, limit: int) -> float | None:
        """None if the request is within the limit a minute, or else how long until one is."""
        index, store = fields.quota(tenant, "requests"), self._store
        if await self._take(index, ids.mint(), _MINUTE, limit):
            return None
        oldest = await store.read_index(index, store.now(), math.inf, limit=1)
        return oldest[0].score - store.now() if oldest else 0

    async def count_turn(self, response: Response, seconds: float, limit: int) -> bool:
        """The turn's lease renews the entry for as long as it runs."""
        entry = indexes.counted_turn(response.tenant, response.id, 0)
        return await self._take(entry.index, entry.member, seconds, limit)

    async def count_event(self, event: indexes.EventEntry, seconds: float, limit: int) -> bool:
        entry = event.counted(0)
        return await self._take(entry.index, entry.member, seconds, limit)

    async def release_turn(self, response: Response) -> None:
        await remove(self._store, [indexes.counted_turn(response.tenant, response.id, 0)])

    async def _take(self, index: str, member: str, seconds: float, limit: int) -> bool:
        if await self._enter(index, member, seconds, limit):
            return True
        # In a burst all see each other's entries and step back, so they try again one at a time.
        for _ in range(_ATTEMPTS):
            if await self._count(index) < limit:
                async with self._queues.setdefault(index, asyncio.Lock()):
                    if await self._count(index) >= limit:
                        return False
                    if await self._enter(index, member, seconds, limit):
                        return True
            await asyncio.sleep(random.uniform(0, 0.02))
        return False

    async def _enter(self, index: str, member: str, seconds: float, limit: int) -> bool:
        store, now = self._store, self._store.now()
        await store.add_entries(
            [IndexEntry(index, member, now + seconds), indexes.quota_expiry(index, now)]
        )
        if await store.count(index, now, math.inf) <= limit:
            return True
        await store.remove_entries(index, [member])
        return False

    async def _count(self, index: str) -> int:
        return await self._store.count(index, self._store.now(), math.inf)
