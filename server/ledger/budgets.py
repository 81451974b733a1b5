"""The tokens that a tenant has spent today, across replicas.

A day is one record, in which each replica keeps its own sum in a field of its own. So no two
contend, and a write is safe to repeat: one that fails is made good by the next.
"""

from __future__ import annotations

import asyncio
from collections import Counter
from weakref import WeakValueDictionary

from ..stores import Key, Store, Write
from .format.sealing import seal, unseal_as

_DAY = 86400


class Budgets:
    def __init__(self, store: Store, replica: str) -> None:
        self._store, self._field = store, f"spent:{replica}"
        self._day = 0
        self._spent: Counter[str] = Counter()
        self._writing: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def seconds_left_today(self) -> float:
        """A day ends at midnight UTC."""
        return _DAY - self._store.now() % _DAY

    async def spent(self, tenant: str) -> int:
        key = self._record(tenant)
        sums = await self._store.read(key, await self._store.fields(key, "spent:"))
        return sum(unseal_as(int, each) for each in sums if each is not None)

    async def spend(self, tenant: str, tokens: int) -> None:
        # One write at a time, or a smaller sum could overtake a larger one.
        async with self._writing.setdefault(tenant, asyncio.Lock()):
            key = self._record(tenant)
            self._spent[tenant] += tokens
            put = {self._field: seal(self._spent[tenant])}
            write = Write(put=put, proof=self._field, keep_until=(self._day + 1) * _DAY)
            await self._store.write(key, write)

    def _record(self, tenant: str) -> Key:
        if (day := int(self._store.now() // _DAY)) > self._day:
            self._day, self._spent = day, Counter()
        return Key(tenant, f"tokens-{self._day}")
