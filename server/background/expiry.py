"""What is left to do when a conversation expires. Its record and logs go by themselves.

A wait for a role or an event that has no timeout must not vanish with them, for nobody would learn
of it. So its record is kept for longer, and the wait times out when it would have expired.
"""

from __future__ import annotations

import asyncio

from rejoinder.engine.host import LaterFormat, Refusal, VersionMissing

from ..errors import ApiError
from ..ledger import paging, writes
from ..ledger.format import fields, indexes
from ..ledger.format.ids import Id
from ..ledger.format.indexes import ErasureExpiry, IndexExpiry, Listed, RequestExpiry, SteeringDue
from ..ledger.format.records import Response
from ..ledger.reader import Batch
from ..stores import IndexEntry
from ..turns.operations import steering
from ..turns.replica import Replica, log
from ..turns.request import Cause
from ..turns.run.erasing import finish_erasure
from .deadlines import wake

_PAGE = 1024
_SOON = 1
_AGAIN = 60
_LOOK_AHEAD = 3600


class Expiry:
    def __init__(self, replica: Replica) -> None:
        self._replica, self._store, self._janitor = replica, replica.store, replica.janitor
        self._retention = replica.settings.retention_seconds
        self._looked_ahead = 0.0
        self._timing_out: set[Id] = set()

    async def sweep(self, now: float) -> None:
        entries = await self._store.read_index(fields.EXPIRY, 0, now, limit=_PAGE)
        batch = Batch(self._store)
        await asyncio.gather(*(self._attend(batch, entry, now) for entry in entries))
        if now - self._looked_ahead > _LOOK_AHEAD / 4:
            await self._keep_older_pauses(now)
            self._looked_ahead = now

    async def _attend(self, batch: Batch, entry: IndexEntry, now: float) -> None:
        soonest = min(_AGAIN, self._retention / 8)
        try:
            match indexes.read_expiry(entry):
                case RequestExpiry() as request:
                    again = await self._request(batch, request, entry, now)
                case Listed() as listed:
                    wait = soonest if listed.list_name == fields.RUNNING else self._retention / 8
                    again = None if await self._janitor.unlist(listed) else now + wait
                case IndexExpiry(index):
                    emptied = await self._janitor.clear_lapsed(index, entry, now)
                    again = None if emptied else now + soonest
                case SteeringDue(tenant, id):
                    again = now + _SOON
                    if await steering.attend(self._replica, tenant, id):
                        return self._janitor.discard([entry])
                case ErasureExpiry(key):
                    return await finish_erasure(self._replica, key)
                case None:  # it is left for a replica of the later release that wrote it
                    again = now + _AGAIN
        except LaterFormat:
            again = now + soonest
        except Refusal:  # damaged, but it will expire like the rest
            again = now + self._retention / 8
        if again is not None:
            await self._janitor.postpone([entry], again)

    async def _request(
        self, batch: Batch, expiry: RequestExpiry, entry: IndexEntry, now: float
    ) -> float | None:
        """Returns when to look again."""
        found = await batch.open_request(expiry.tenant, expiry.call_id)
        if found is None:
            self._janitor.discard_unless_pending(expiry)
            return None
        (link, request), response = found, found[0].response
        if not request.waits_for_ever:
            return now + self._retention / 8
        if (lapses_at := self._lapses_at(response)) > now:
            await self._keep_if_older(response)
            return lapses_at
        if link.successor is None and response.id not in self._timing_out:
            self._timing_out.add(response.id)
            self._replica.spawn(self._time_out(response, entry))
        return now + min(_SOON, self._retention / 8)

    async def _time_out(self, response: Response, entry: IndexEntry) -> None:
        lapsed = [request.id for request in response.waiting if request.waits_for_ever]
        try:
            await wake(self._replica, Cause.DEADLINE, response, lapsed)
        except (VersionMissing, LaterFormat, ApiError):
            pass  # another replica may be able to, and the entry comes up again
        except Refusal as error:
            about = {"entry": entry.member}
            log.error("A request cannot time out before it expires: %s", error, extra=about)
            await self._janitor.postpone([entry], self._store.now() + self._retention / 8)
        finally:
            self._timing_out.remove(response.id)

    # Version 0.1.0 stores no `lapses_at`, and lets the record expire at that very time.

    def _lapses_at(self, response: Response) -> float:
        if response.lapses_at is not None:
            return response.lapses_at
        deadlines = (request.deadline or 0 for request in response.waiting)
        return max(response.completed_at or response.created_at, *deadlines) + self._retention

    async def _keep_if_older(self, response: Response) -> None:
        if response.lapses_at is None:
            await writes.keep(self._store, response, self._lapses_at(response) + self._retention)

    async def _keep_older_pauses(self, now: float) -> None:
        """Extend the records of that version's addressed requests before they expire."""
        async for entries in paging.batches(
            self._store, [fields.EXPIRY], (now, ""), descending=False
        ):
            soon = [entry for entry in entries if entry.score <= now + _LOOK_AHEAD]
            batch = Batch(self._store)
            await asyncio.gather(*(self._keep_pause(batch, entry) for entry in soon))
            if len(soon) < len(entries):
                return

    async def _keep_pause(self, batch: Batch, entry: IndexEntry) -> None:
        expiry = indexes.read_expiry(entry)
        if isinstance(expiry, RequestExpiry) and expiry.to is not None:
            try:
                found = await batch.open_request(expiry.tenant, expiry.call_id)
            except Refusal:
                return  # no workflow could be told of its timeout here
            if found is not None and found[1].waits_for_ever:
                await self._keep_if_older(found[0].response)
