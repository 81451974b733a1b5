"""Limits per tenant, across replicas. Each use is an entry in an index, scored by when it lapses.

An entry is added before the count is taken, so a race may refuse one too many, never admit one.
"""

from __future__ import annotations

import asyncio
import math
import random
from contextlib import suppress
from weakref import WeakValueDictionary

from ..ledger import fields, hints
from ..ledger.records import Response
from ..protocol import ids
from ..protocol.errors import ApiError
from ..stores import Hint, Store, StoreUnavailable
from .replica import Replica

_ATTEMPTS = 3
_queues: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()


async def _enter(store: Store, index: str, member: str, seconds: float, limit: int) -> bool:
    now = store.now()
    await store.hint([Hint(index, member, now + seconds), hints.quota_expiry(index, now)])
    if await store.count(index, now, math.inf) <= limit:
        return True
    await store.unhint(index, [member])
    return False


async def _take(replica: Replica, index: str, member: str, seconds: float, limit: int) -> bool:
    store = replica.store
    if await _enter(store, index, member, seconds, limit):
        return True
    # In a burst all see each other's entries and step back, so they try again one at a time.
    for _ in range(_ATTEMPTS):
        if await store.count(index, store.now(), math.inf) < limit:
            async with _queues.setdefault((replica.name, index), asyncio.Lock()):
                if await store.count(index, store.now(), math.inf) >= limit:
                    return False
                if await _enter(store, index, member, seconds, limit):
                    return True
        await asyncio.sleep(random.uniform(0, 0.02))
    return False


async def count_request(replica: Replica, tenant: str) -> None:
    if limit := replica.settings.tenant_requests_per_minute:
        index, store = fields.quota(tenant, "requests"), replica.store
        if not await _take(replica, index, ids.mint(), 60, limit):
            oldest = await store.hinted(index, store.now(), math.inf, limit=1)
            raise ApiError(
                "rate_limit_exceeded",
                f"This tenant may make {limit:,} requests a minute (tenant_requests_per_minute).",
                retry_after=oldest[0].score - store.now() if oldest else 0,
            )


async def reserve_turn(replica: Replica, response: Response) -> None:
    """The turn's lease renews the entry for as long as it runs."""
    if (limit := replica.settings.tenant_concurrent_turns) and response.by != []:
        index, seconds = fields.quota(response.tenant, "turns"), replica.settings.lease_seconds
        if not await _take(replica, index, response.id.own, seconds, limit):
            message = f"This tenant may run {limit:,} turns at once (tenant_concurrent_turns)."
            raise ApiError("rate_limit_exceeded", message)


async def release_turn(replica: Replica, response: Response) -> None:
    """At once, so that a client's next turn does not find its last one in the way."""
    if replica.settings.tenant_concurrent_turns:
        with suppress(StoreUnavailable):  # then it lapses with the lease
            await replica.store.unhint(fields.quota(response.tenant, "turns"), [response.id.own])
