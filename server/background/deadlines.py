"""Deadlines that are due, attended a conversation at a time.

One turn settles all the lapsed requests of a response. To begin one for each would read and replay
that response as many times as it has requests.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from rejoinder.engine.host import LaterFormat, Refusal, VersionMissing

from ..errors import ApiError
from ..ledger.ids import Id
from ..ledger.indexes import DeadlineEntry
from ..ledger.reader import Batch
from ..ledger.records import Response
from ..stores import Hint, Key, StoreUnavailable
from ..turns.admission import admit
from ..turns.replica import Replica, log
from ..turns.request import Cause, Lapsed, TurnRequest

_TRY_AGAIN_SECONDS = 2


async def time_out(replica: Replica, response: Response, also: Sequence[str] = ()) -> None:
    """Continue a response with nothing but the time, which settles its lapsed requests."""
    try:
        await admit(
            replica, TurnRequest(Cause.DEADLINE, response.audience, Lapsed(response.id, also))
        )
    except ApiError as error:
        if error.code not in ("already_continued", "not_found"):  # then nothing is left to do
            raise


class Deadlines:
    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self._due: dict[Key, dict[str, Hint]] = {}

    async def attend(self, due: DeadlineEntry, entry: Hint, now: float) -> None:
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
        lapsed: dict[Id, tuple[Response, list[Hint]]] = {}
        try:
            for call_id, entry in list(self._due[key].items()):
                with self._putting_off([entry]):
                    found = await batch.open_request(tenant, call_id)
                    if found is not None and (link := found[0]).successor is None:
                        lapsed.setdefault(link.response.id, (link.response, []))[1].append(entry)
                    elif found is None and not await batch.needs_entries(tenant, call_id):
                        needed = partial(replica.ledger.needs_entries, tenant, call_id)
                        await replica.janitor.drop(entry, needed)
            for response, entries in lapsed.values():
                with self._putting_off(entries):
                    await time_out(replica, response)
        finally:
            del self._due[key]

    @contextmanager
    def _putting_off(self, entries: list[Hint]) -> Iterator[None]:
        try:
            yield
        except (VersionMissing, LaterFormat, StoreUnavailable, ApiError):
            for entry in entries:
                self._replica.decline(entry, _TRY_AGAIN_SECONDS)
        except Refusal as error:
            about = {"entry": entries[0].member}
            log.error("A request's deadline cannot take effect: %s", error, extra=about)
            for entry in entries:
                self._replica.decline(entry)
