"""Attending to an entry beside the sweep, so that a slow one holds up no other."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rejoinder.engine.host import LaterFormat, Refusal, VersionMissing

from ..errors import ApiError
from ..ledger.reader import Outdated
from ..stores import IndexEntry, StoreUnavailable
from ..turns.replica import Replica, log

_TRY_AGAIN_SECONDS = 2
_MOST_AT_ONCE = 1024


@contextmanager
def putting_off(replica: Replica, entries: Sequence[IndexEntry]) -> Iterator[None]:
    """Leave entries to other replicas for a while if this one fails at them."""
    try:
        yield
    except (VersionMissing, LaterFormat, Outdated, StoreUnavailable, ApiError):
        for entry in entries:
            replica.decline(entry, _TRY_AGAIN_SECONDS)
    except Refusal as error:
        about = {"entry": entries[0].member}
        log.error("What is due cannot take effect: %s", error, extra=about)
        for entry in entries:
            replica.decline(entry)


class Jobs:
    """A handler that runs `work` in a task, for each entry one at a time."""

    def __init__(
        self, replica: Replica, work: Callable[[Replica, Any, IndexEntry], Awaitable[None]]
    ) -> None:
        self._replica, self._work = replica, work
        self._busy: set[str] = set()

    async def attend(self, due: object, entry: IndexEntry, now: float) -> None:
        busy = self._busy
        if entry.score <= now and entry.member not in busy and len(busy) < _MOST_AT_ONCE:
            busy.add(entry.member)
            self._replica.spawn(self._run(due, entry))

    async def _run(self, due: object, entry: IndexEntry) -> None:
        try:
            with putting_off(self._replica, [entry]):
                await self._work(self._replica, due, entry)
        finally:
            self._busy.remove(entry.member)
