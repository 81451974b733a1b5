"""Deadlines that are due, attended a conversation at a time.

One turn settles all the lapsed requests of a response. To begin one for each would read and replay
that response as many times as it has requests.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial

from rejoinder.engine.host import Refusal, VersionMissing

from ..ledger.reader import Batch, Ledger, Link
from ..protocol.errors import ApiError
from ..protocol.ids import Id
from ..stores import Hint, Key, StoreUnavailable
from .outside import time_out
from .replica import Replica, log

Drop = Callable[[Hint, float, Callable[[], Awaitable[object]]], Awaitable[object]]
"""Removes a stale entry, unless a second look finds it needed."""


class Deadlines:
    def __init__(self, replica: Replica, drop: Drop) -> None:
        self._replica, self._drop = replica, drop
        self._due: dict[Key, dict[str, Hint]] = {}

    def attend(self, key: Key, call_id: str, entry: Hint, now: float) -> None:
        """One that comes while its conversation is being attended waits for the next sweep."""
        if key not in self._due:
            self._due[key] = {}
            self._replica.spawn(self._attend_all(key, now))
        self._due[key][call_id] = entry

    async def _attend_all(self, key: Key, now: float) -> None:
        replica, tenant = self._replica, key.tenant
        batch = Batch(replica.store)
        lapsed: dict[Id, tuple[Link, list[Hint]]] = {}
        try:
            for call_id, entry in list(self._due[key].items()):
                with self._putting_off([entry]):
                    found = await batch.open_request(tenant, call_id)
                    if found is not None and (link := found[0]).successor is None:
                        lapsed.setdefault(link.response.id, (link, []))[1].append(entry)
                    elif found is None and not await _needed(batch, tenant, call_id):
                        needed = partial(_needed, replica.ledger, tenant, call_id)
                        await self._drop(entry, now, needed)
            for link, entries in lapsed.values():
                with self._putting_off(entries):
                    await time_out(replica, link)
        finally:
            del self._due[key]

    @contextmanager
    def _putting_off(self, entries: list[Hint]) -> Iterator[None]:
        try:
            yield
        except (VersionMissing, StoreUnavailable, ApiError):
            for entry in entries:
                self._replica.decline(entry, 2)
        except Refusal as error:
            about = {"entry": entries[0].member}
            log.error("A request's deadline cannot take effect: %s", error, extra=about)
            for entry in entries:
                self._replica.decline(entry)


async def _needed(ledger: Ledger, tenant: str, call_id: str) -> bool:
    link = await ledger.of_call(tenant, call_id)
    running = link is not None and link.response.running
    return running or await ledger.open_request(tenant, call_id) is not None
