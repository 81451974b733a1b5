"""Clearing the indexes of what has expired. Records and logs expire by themselves."""

from __future__ import annotations

import asyncio
import math

from rejoinder.engine.host import Refusal

from ..ledger import fields, hints
from ..ledger.reader import Batch
from ..stores import Hint
from .replica import Replica

_PAGE = 1024
_AGAIN_SECONDS = 60


async def expire(replica: Replica, now: float) -> None:
    entries = await replica.store.hinted(fields.EXPIRY, 0, now, limit=_PAGE)
    batch = Batch(replica.store)
    await asyncio.gather(*(_expire_entry(replica, batch, entry, now) for entry in entries))


async def _expire_entry(replica: Replica, batch: Batch, entry: Hint, now: float) -> None:
    store, again = replica.store, float(_AGAIN_SECONDS)
    match hints.parts(entry.member):
        case ["request", tenant, call_id, _, _, _, *_]:
            try:
                alive = await batch.open_request(tenant, call_id) is not None
            except Refusal:
                alive = True  # damaged, but it will expire like the rest
            if not alive:
                return replica.discard(hints.of_request_entry(entry, tenant, call_id))
            again = replica.settings.retention_seconds / 8
        case ["quota" | "cancel", index, *_]:
            while lapsed := await store.hinted(index, 0, now, limit=_PAGE):
                await store.unhint(index, [each.member for each in lapsed])
            # Removed before the count, so that a member that comes meanwhile is not left for good.
            await store.unhint(entry.index, [entry.member])
            if not await store.count(index, 0, math.inf):
                return None
            again = min(again, replica.settings.retention_seconds / 8)
    # An entry of a kind that a later release wrote is left for a replica of that release.
    await store.hint([entry._replace(score=now + again)])
