"""Reading the indexes of what is due, and handing each entry to the handler of its kind."""

from __future__ import annotations

import asyncio
import math
import random
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from ..ledger.format import fields, indexes
from ..stores import IndexEntry
from ..turns.replica import Replica
from .takeover import Queue

Handler = Callable[[Any, IndexEntry, float], Awaitable[None]]
"""Gets what an entry stands for, the entry, and the time at which the round began."""

_PAGE = 256
_MOST_PAGES = 4


class DueScanner:
    def __init__(self, replica: Replica, handlers: Mapping[type, Handler], queue: Queue) -> None:
        self._replica, self._store = replica, replica.store
        self._handlers, self._queue = handlers, queue

    async def scan(self, now: float, until: float, *, events: bool) -> None:
        """Attend to what is due. The index of `events` wakes no run, so some rounds skip it."""
        replica = self._replica
        replica.declined = {member: at for member, at in replica.declined.items() if at > now}
        names = [of(agent.name) for agent in replica.catalog for of in (fields.due, fields.wake)]
        names += [fields.EVENTS] if events else ()
        names += [fields.WEBHOOKS] if replica.settings.webhook_url else ()
        random.shuffle(names)  # so that no agent's queue starves another's
        unseen = await asyncio.gather(*(self._scan(index, now, until) for index in names))
        replica.metrics.queue_depth(len(self._queue.left) + sum(unseen))

    async def _scan(self, index: str, now: float, until: float) -> int:
        """Attend to the head and the tail of an index. Returns how many entries lie between."""
        head = await self._attend_range(index, 0, until, now)
        if head is None:
            return 0
        # A long queue must not hide a lease or a deadline that has just run out.
        recent = max(head, now - self._replica.settings.lease_seconds)
        between = await self._store.count(index, head, recent)
        tail = await self._attend_range(index, recent, until, now)
        return between + (0 if tail is None else await self._store.count(index, tail, until))

    async def _attend_range(self, index: str, low: float, high: float, now: float) -> float | None:
        """Returns the score at which it stopped, if that was before the end."""
        declined = self._replica.declined
        for page in range(_MOST_PAGES + len(declined) // _PAGE):
            entries = await self._store.read_index(
                index, low, high, limit=_PAGE, offset=page * _PAGE
            )
            wanted = [e for e in self._queue.worth_reading(entries) if e.member not in declined]
            await asyncio.gather(*(self._attend(entry, now) for entry in wanted))
            if len(entries) < _PAGE:
                return None
        return math.nextafter(entries[-1].score, math.inf)

    async def _attend(self, entry: IndexEntry, now: float) -> None:
        due = indexes.read_due(entry)
        if handler := self._handlers.get(type(due)):
            await handler(due, entry, now)
        else:  # a later release wrote it
            self._replica.decline(entry)
