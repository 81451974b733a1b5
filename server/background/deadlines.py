"""Deadlines and timers that are due, attended a conversation at a time.

One turn settles all the lapsed requests of a response. To begin one for each would read and replay
that response as many times as it has requests.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from ..errors import ApiError
from ..ledger.format.ids import Id
from ..ledger.format.indexes import DeadlineEntry
from ..ledger.format.records import Response
from ..ledger.reader import Batch
from ..stores import IndexEntry, Key
from ..turns.admit.admission import admit
from ..turns.replica import Replica
from ..turns.request import Cause, Lapsed, TurnRequest
from .jobs import putting_off


async def wake(
    replica: Replica, cause: Cause, response: Response, time_out: Sequence[str] = ()
) -> None:
    """Continue a response with no input. Its run finds by itself what is due, and what has come."""
    try:
        await admit(replica, TurnRequest(cause, response.audience, Lapsed(response.id, time_out)))
    except ApiError as error:
        if error.code not in ("already_continued", "not_found"):  # then nothing is left to do
            raise


class Deadlines:
    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self._due: dict[Key, dict[str, IndexEntry]] = {}

    async def attend(self, due: DeadlineEntry, entry: IndexEntry, now: float) -> None:
        """One that comes while its conversation is being attended waits for the next sweep."""
        if entry.score > now:
            return
        if due.key not in self._due:
            self._due[due.key] = {}
            self._replica.spawn(self._attend_all(due.key))
        self._due[due.key][due.call_id] = entry

    async def _attend_all(self, key: Key) -> None:
        replica, tenant = self._replica, key.tenant
        batch = Batch(replica.store)
        lapsed: dict[Id, tuple[Response, list[IndexEntry]]] = {}
        try:
            for call_id, entry in list(self._due[key].items()):
                with putting_off(replica, [entry]):
                    found = await batch.open_request(tenant, call_id)
                    if found is not None and (link := found[0]).successor is None:
                        lapsed.setdefault(link.response.id, (link.response, []))[1].append(entry)
                    elif found is None and not await batch.needs_entries(tenant, call_id):
                        needed = partial(replica.ledger.needs_entries, tenant, call_id)
                        await replica.janitor.drop(entry, needed)
            for response, entries in lapsed.values():
                with putting_off(replica, entries):
                    await wake(replica, Cause.DEADLINE, response)
        finally:
            del self._due[key]
