"""Removing index entries without ever losing one that is needed.

An entry that seems stale may be needed again a moment later: a failed turn is resumed, and lists
its request anew. So the janitor looks at the record, removes the entry, and looks again:

    janitor:   look ── remove ── look again (and put back if needed)
    writer:       add ── commit ── add again, if the entry is not a fresh one

Whichever way these interleave, either the second look sees the commit, or the writer's second add
comes after the removal.
"""

from __future__ import annotations

import asyncio
import math
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from functools import partial

from rejoinder.engine import CheckpointUnreadable

from ..settings import Settings
from ..stores import IndexEntry, Store
from . import lists
from .format import fields, indexes
from .format.indexes import Listed, RequestExpiry
from .format.records import Response
from .reader import Batch, Ledger

Needed = Callable[[], Awaitable[bool]]

_PAGE = 1024


def grace(settings: Settings) -> float:
    """How long a fresh entry may be ahead of its commit before it counts as stale."""
    return min(settings.lease_seconds, 5)


async def remove(store: Store, entries: Iterable[IndexEntry]) -> None:
    """Remove entries that can never be needed again."""
    members: dict[str, set[str]] = {}
    for entry in entries:
        members.setdefault(entry.index, set()).add(entry.member)
    others = [index for index in members if index != fields.EXPIRY]
    # An entry of EXPIRY is what finds the others after an interruption, so it goes after them. A
    # slow writer may add them all again in between, and so the others go once more after it.
    for group in (others, [fields.EXPIRY], others) if fields.EXPIRY in members else (others,):
        await asyncio.gather(
            *(store.remove_entries(index, list(members[index])) for index in group)
        )


class Janitor:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self._grace = store, grace(settings)
        self._final: list[IndexEntry] = []
        self._doubtful: list[RequestExpiry] = []
        self._refused: list[IndexEntry] = []

    def discard(self, entries: Iterable[IndexEntry]) -> None:
        """Remove entries with the next batch. Only for what a commit has ended for good."""
        self._final += entries

    def discard_unless_pending(self, request: RequestExpiry) -> None:
        """The same for the entries of a request that may yet become pending again."""
        self._doubtful.append(request)

    def doubt(self, entries: Iterable[IndexEntry]) -> None:
        """These came with a write that was refused. Have those of the lists looked at soon."""
        expiries = (entry for entry in entries if entry.index == fields.EXPIRY)
        self._refused += [e for e in expiries if isinstance(indexes.read_expiry(e), Listed)]

    def after_turn(self, response: Response, parent: Response, settled: Collection[str]) -> None:
        """Discard the entries of the requests that were pending before a turn, and are not now."""
        final, list_name = set(settled), lists.list_of(parent)
        carried = list_name == fields.FAILED and response.carries
        if list_name and response.first_child and not carried:
            self.discard(lists.run(list_name, parent).entries())
        for request in parent.waiting if response.first_child else ():
            if request.tracked and not response.request(request.id):
                entries = indexes.request(parent, request, 0)
                if request.id in final:
                    self.discard(entries)
                elif entries:
                    self.discard_unless_pending(RequestExpiry.of(parent, request))

    async def flush(self) -> None:
        """Remove what has been discarded. If the store fails, that is kept for the next call."""
        if final := self._final[:]:
            await remove(self._store, final)
            del self._final[: len(final)]
        if doubtful := self._doubtful[:]:
            await self._drop_doubtful(doubtful)
            del self._doubtful[: len(doubtful)]
        if refused := self._refused[:]:
            await self.postpone(refused, self._store.now() + self._grace)
            del self._refused[: len(refused)]

    async def unlist(self, listed: Listed) -> bool:
        """Take something out of its list, if it no longer belongs there. False if it stays."""
        store, (name, tenant, member, _, _) = self._store, listed
        needed = partial(lists.is_needed, Ledger(store), name, tenant, member)
        if await needed():
            return False
        at = await store.score(fields.listing(name, tenant), member)
        await remove(store, listed.entries())
        if await needed():
            await store.add_entries(listed.entries(at or store.now(), store.now()))
            return False
        return True

    async def _drop_doubtful(self, requests: Sequence[RequestExpiry]) -> None:
        async def pending() -> list[list[IndexEntry] | None]:
            """For each request, the entries that it needs, or None if it is not pending."""
            batch, now = Batch(self._store), self._store.now()
            return await asyncio.gather(*(_needed(batch, each, now) for each in requests))

        stale = [
            each for each, needs in zip(requests, await pending(), strict=True) if needs is None
        ]
        await remove(self._store, (entry for each in stale for entry in each.all_entries()))
        if back := [entry for needs in await pending() for entry in needs or ()]:
            await self._store.add_entries(back)

    async def drop(self, entry: IndexEntry, needed: Needed) -> bool:
        """Remove an entry that was found with nothing behind it. False if it stays."""
        if self._store.now() - entry.score <= self._grace:
            return False
        await self._store.remove_entries(entry.index, [entry.member])
        if await needed():
            await self._store.add_entries([entry])
            return False
        return True

    async def postpone(self, entries: Sequence[IndexEntry], until: float) -> None:
        await self._store.add_entries([entry._replace(score=until) for entry in entries])

    async def clear_lapsed(self, index: str, entry: IndexEntry, now: float) -> bool:
        """Empty an index of its lapsed members. If none is left, remove its `entry`: True."""
        while lapsed := await self._store.read_index(index, 0, now, limit=_PAGE):
            await remove(self._store, lapsed)
        if await self._store.count(index, 0, math.inf):
            return False  # the entry stays, so a crash before it is postponed loses nothing
        await remove(self._store, [entry])
        # A member that came meanwhile would be left for good.
        return not await self._store.count(index, 0, math.inf)


async def _needed(batch: Batch, request: RequestExpiry, now: float) -> list[IndexEntry] | None:
    try:
        found = await batch.open_request(request.tenant, request.call_id)
        if (
            not found
            and request.mailbox
            and await batch.needs_entries(request.tenant, request.call_id)
        ):
            return [*request.inbox_entries(now), request.entry(now + 1)]  # its turn is running
    except CheckpointUnreadable:
        return []  # nobody can tell, so its entries stay until the conversation expires
    return found and indexes.request(found[0].response, found[1], now)
