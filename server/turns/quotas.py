"""Limits per tenant, across replicas. Each use is an entry in an index, scored by when it lapses.

An entry is added before the count is taken, so a race may refuse one too many, never admit one.
"""

from __future__ import annotations

import math
from contextlib import suppress

from ..ledger import fields, hints
from ..ledger.records import Response
from ..protocol import ids
from ..protocol.errors import ApiError
from ..stores import Hint, StoreUnavailable
from .replica import Replica


async def _take(
    replica: Replica, index: str, member: str, seconds: float, limit: int
) -> float | None:
    """None if there was room; otherwise how long until there may be."""
    store, now = replica.store, replica.store.now()
    await store.hint([Hint(index, member, now + seconds)])
    if (count := await store.count(index, now, math.inf)) <= limit:
        # Clear away what has lapsed, now and then while it is in use, and once it no longer is.
        if count == 1:
            await store.hint([Hint(fields.EXPIRY, hints.member("quota", index), now + seconds)])
        return None
    await store.unhint(index, [member])
    oldest = await store.hinted(index, now, math.inf, limit=1)
    return oldest[0].score - now if oldest else 0


async def count_request(replica: Replica, tenant: str) -> None:
    if limit := replica.settings.tenant_requests_per_minute:
        wait = await _take(replica, fields.quota(tenant, "requests"), ids.mint(), 60, limit)
        if wait is not None:
            message = (
                f"This tenant may make {limit:,} requests a minute (tenant_requests_per_minute)."
            )
            raise ApiError("rate_limit_exceeded", message, retry_after=wait)


async def reserve_turn(replica: Replica, response: Response) -> None:
    """The turn's lease renews the entry for as long as it runs."""
    if (limit := replica.settings.tenant_concurrent_turns) and response.by != []:
        index, seconds = fields.quota(response.tenant, "turns"), replica.settings.lease_seconds
        if await _take(replica, index, response.id.own, seconds, limit) is not None:
            message = f"This tenant may run {limit:,} turns at once (tenant_concurrent_turns)."
            raise ApiError("rate_limit_exceeded", message)


async def release_turn(replica: Replica, response: Response) -> None:
    """At once, so that a client's next turn does not find its last one in the way."""
    if replica.settings.tenant_concurrent_turns:
        with suppress(StoreUnavailable):  # then it lapses with the lease
            await replica.store.unhint(fields.quota(response.tenant, "turns"), [response.id.own])
