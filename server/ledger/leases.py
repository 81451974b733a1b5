"""Who may write for a running turn.

A running turn has a lease, which names its owner. Each write of the turn expects the lease to be
exactly as the last one left it, and replaces it. This is the *fence*:

    owner A    write 1 ── write 2 ── (freezes) ················ write 3: refused
    owner B                            claim ── write ── write

So a replica that has been taken over commits nothing more, and a write whose reply was lost is safe
to repeat. Until its first write a turn exists only in its process, and has had no effect.
"""

from __future__ import annotations

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..settings import Settings
from ..stores import Append, Expect, IndexEntry, LogEntry, Store, StoreUnavailable, Write
from ..stores.rope import Data
from . import lists, writes
from .format import fields, ids, indexes
from .format.forms import dump
from .format.pending import PendingRequest
from .format.records import Lease, Response
from .format.sealing import seal, seal_events
from .janitor import Janitor, grace, remove
from .reader import Unfinished

PATIENCE = 10
"""For how many seconds a turn's client is kept waiting while the store is unavailable."""

_UNLEASED = Lease(None, 0, 0, 1, 0, {})
_MOST_ORDERS = 256

log = logging.getLogger("rejoinder")


class Conflict(Exception):
    """Another request changed the conversation first. Nothing of this turn was written."""


class LeaseLost(Exception):
    """Another replica has the turn now, or its conversation has been deleted."""


@dataclass(slots=True)
class Commit:
    """What a running turn has done since its last write."""

    progress: dict[str, Any]
    """All that another replica would need in order to go on."""
    asked: Sequence[str]
    events: Data
    cursor: dict[str, Any]
    newer_waits: bool = False
    """Its journal has records that version 0.1.0 would take for damage."""
    listening: Sequence[PendingRequest] = ()
    """Its new waits for events, which posts must find from now on."""
    receipts: dict[str, str] = field(default_factory=dict)


@dataclass(slots=True)
class _Watch:
    known: bytes | None
    on_change: Callable[[bytes | None], Awaitable[None]]


class Leases:
    """The leases of one replica."""

    def __init__(self, store: Store, settings: Settings, janitor: Janitor, owner: str) -> None:
        self.store, self.settings, self.janitor, self.owner = store, settings, janitor, owner

    def for_new_turn(self, response: Response, admission: Write) -> Fence:
        lease = _UNLEASED if response.claim is None else replace(_UNLEASED, nonce=ids.mint())
        return Fence(self, response, lease, None, admission)

    def is_orphan(self, lease: Lease) -> bool:
        """Whether a turn that does not run in this process is free to be taken."""
        if lease.owner is None or lease.until <= self.store.now():
            return True
        return not self.store.shared and lease.owner != self.owner  # an earlier process's

    async def claim(self, response: Response, unfinished: Unfinished) -> Fence | None:
        """Become the owner of a running turn. None if its lease has changed since it was read."""
        old, until = unfinished.lease, self.store.now() + self.settings.lease_seconds
        lease = replace(old, owner=self.owner, until=until, writes=old.writes + 1)
        name, stored = fields.LEASE + response.id.own, dump(lease)
        write = Write({name: unfinished.stored_lease}, {name: stored}, proof=name)
        write.index_entries = [indexes.turn(response, until)]
        if not await self.store.write(response.key, write):
            return None
        return Fence(self, response, lease, stored, None)

    async def list_again(self, unfinished: Unfinished) -> None:
        """Restore the index entry of a turn whose lease has lapsed, in case a failover lost it."""
        await self.store.add_entries([indexes.turn(unfinished.response, unfinished.lease.until)])

    async def flag_cancel(self, response: Response) -> bool:
        """Set the flag that the owner's next write meets. False if the turn is not running."""
        own = response.id.own
        write = Write({fields.LEASE + own: Expect.PRESENT}, {fields.CANCEL + own: fields.FLAG})
        write.proof = fields.CANCEL + own  # whoever set it, it is set
        return await self.store.write(response.key, write)

    async def order_to_stop(self, owner: str, response: Response) -> None:
        """Tell another replica of that flag, so that it need not wait for its next write."""
        index, lapses = fields.cancels(owner), self.store.now() + self.settings.lease_seconds
        order = IndexEntry(index, response.id.response, lapses)
        await self.store.add_entries([order, indexes.cancel_expiry(index, lapses)])

    async def take_orders(self) -> list[ids.Id]:
        """The turns that this replica has been told to stop."""
        index = fields.cancels(self.owner)
        entries = await self.store.read_index(index, 0, math.inf, limit=_MOST_ORDERS)
        await remove(self.store, entries)
        return [id for entry in entries if (id := ids.of_response(entry.member))]

    async def try_a_write(self) -> None:
        """Raise unless the store takes writes. A full Redis still answers reads.

        It writes a reminder to clear this replica's lapsed orders to stop. Clearing those is always
        harmless, and the reminder is removed when that is done.
        """
        await self.store.add_entries(
            [indexes.cancel_expiry(fields.cancels(self.owner), self.store.now())]
        )


class Fence:
    """The writes of one turn. Only one may be under way at a time."""

    def __init__(
        self,
        leases: Leases,
        response: Response,
        lease: Lease,
        stored: bytes | None,
        admission: Write | None,
    ) -> None:
        self._leases, self._store, self._settings = leases, leases.store, leases.settings
        self._response, self._lease, self._stored = response, lease, stored
        self._admission = admission
        """Joins the first write."""
        self._indexed_at = 0.0
        self._commits = lease.commits
        self._watches: dict[str, _Watch] = {}
        self.attempt = lease.attempt
        self.on_outage: Callable[[StoreUnavailable], object] | None = None

    @property
    def admitted(self) -> bool:
        return self._admission is None

    @property
    def fresh(self) -> bool:
        """Whether a step may begin on the strength of the last write."""
        return self._store.now() < self._lease.until - self._settings.lease_seconds / 4

    def watch(
        self, name: str, known: bytes | None, on_change: Callable[[bytes | None], Awaitable[None]]
    ) -> None:
        """Have each commit check a field that others may change, and report its new value.

        A commit comes before every step, so no step begins in ignorance of a change.
        """
        self._watches[name] = _Watch(known, on_change)

    def close(self) -> None:
        """Let go of the turn's callbacks, so that it is freed at once and not by the collector."""
        self.on_outage, self._watches = None, {}

    async def commit(self, commit: Commit, *, release: bool = False) -> int:
        """Store progress, and renew the lease or, with `release`, leave the turn to any replica.

        Returns the size of the progress in bytes.
        """
        response, settings, now = self._response, self._settings, self._store.now()
        own, size = response.id.own, 0
        # `notify` may bring an answer before this response has ended.
        put = {fields.call(call_id): seal(own) for call_id in commit.asked}
        put |= {fields.call(wait.id): seal(own) for wait in commit.listening}
        put |= writes.receipts(commit.receipts)
        if commit.progress:
            put[fields.commit(own, self._commits)] = data = seal(commit.progress)
            self._commits, size = self._commits + 1, len(data)
        owner, until = (
            (None, now) if release else (self._leases.owner, now + settings.lease_seconds)
        )
        last = self._lease
        lease = Lease(
            owner, until, last.writes + 1, self.attempt, self._commits, commit.cursor, last.nonce
        )
        lease.newer_waits = last.newer_waits or commit.newer_waits
        put[fields.LEASE + own] = stored = dump(lease)
        if not self.admitted:
            put[fields.RESPONSE + own] = response.dump()
        write = Write(put=put, proof=fields.LEASE + own)
        if commit.events and response.store:
            # A log that expired during a long silence would go on with its start missing.
            kept = max(settings.retention_seconds, settings.max_turn_seconds)
            entry = LogEntry(commit.cursor["events"], seal_events(commit.events))
            write.append = Append(own, entry, now + kept)
        # The index need only be roughly right: whoever finds the turn due reads the lease itself.
        if release or now - self._indexed_at > settings.lease_seconds / 4:
            write.index_entries, self._indexed_at = self._entries(until, queued=release), now
            write.keep_until = now + settings.lease_seconds + settings.retention_seconds
        if not self.admitted and response.store:
            running = lists.run(fields.RUNNING, response).entries(response.listed_at, until)
            write.index_entries = [*write.index_entries, *running]
        listed = [indexes.RequestExpiry.of(response, wait) for wait in commit.listening]
        write.index_entries = [
            *write.index_entries,
            *(entry for each in listed for entry in each.inbox_entries(now)),
        ]
        write.index_entries += [each.entry(until) for each in listed]
        await self._apply(write, self._watches, index_again=bool(listed))
        self._lease, self._stored = lease, stored
        return size

    async def finish(self, end: writes.Ending) -> None:
        """Store the end of the turn, and with it remove all that it needed only while it ran."""
        own, was_admitted = self._response.id.own, self.admitted
        write = writes.ending(end, self._settings, self._store.now())
        if was_admitted:
            commits = [fields.commit(own, number) for number in range(self._commits)]
            write.delete = [*write.delete, fields.LEASE + own, fields.CANCEL + own, *commits]
        await self._apply(write, {}, index_again=end.lists_again)
        if was_admitted:
            running = lists.run(fields.RUNNING, self._response).entries()
            self._leases.janitor.discard([*self._entries(0), *running])

    def _entries(self, until: float, *, queued: bool = False) -> list[IndexEntry]:
        """What says in the indexes that this turn runs."""
        response, settings = self._response, self._settings
        entries = [indexes.turn(response, until)]
        if settings.tenant_concurrent_turns:
            # Nobody renews a turn while it waits in the queue, but it counts all the same.
            lapses = until + queued * settings.max_turn_seconds
            entries.append(indexes.counted_turn(response.tenant, response.id, lapses))
        return entries

    async def _apply(
        self, write: Write, watches: dict[str, _Watch], *, index_again: bool = False
    ) -> None:
        store, began = self._store, self._store.now()
        if self._admission is not None:
            await self._admit(write, self._admission)
            index_again |= self._response.claim is not None  # an earlier copy had the same id
        else:
            await self._renew(write, watches)
        # The janitor may have removed an entry that was old, or long ahead of its commit.
        if write.index_entries and (index_again or store.now() - began > grace(self._settings) / 2):
            try:
                await self._index_again(write.index_entries)
            except StoreUnavailable as error:
                log.warning("A commit's index entries could not be set again: %s", error)

    async def _index_again(self, entries: Sequence[IndexEntry]) -> None:
        """The response may have been erased since its commit. Then the entries must go again."""
        store, response = self._store, self._response
        await store.add_entries(entries)
        if await store.read(response.key, [fields.RESPONSE + response.id.own]) == [None]:
            self._leases.janitor.doubt(entries)

    async def _admit(self, write: Write, admission: Write) -> None:
        store, response = self._store, self._response
        write.expect, write.index_entries = (
            admission.expect,
            [*admission.index_entries, *write.index_entries],
        )
        write.put = {**admission.put, **write.put}
        for name in write.delete:
            write.put.pop(name, None)
        if not await store.write(response.key, write):
            self._leases.janitor.doubt(write.index_entries)
            # If a reply was lost, the write may have been applied, and another replica have taken
            # the turn since. Planning again would then make two of it, unless its key finds it.
            [found] = await store.read(response.key, [fields.RESPONSE + response.id.own])
            raise Conflict if found is None or response.claim is not None else LeaseLost
        self._admission = None

    async def _renew(self, write: Write, watches: dict[str, _Watch]) -> None:
        store, key = self._store, self._response.key
        lease_field = fields.LEASE + self._response.id.own
        assert self._stored is not None
        failing_since, pause = None, 0.05
        while True:
            expect = {name: writes.guard(watch.known) for name, watch in watches.items()}
            write.expect = {lease_field: self._stored, **expect}
            try:
                if await store.write(key, write):
                    return
                lease, *watched = await store.read(key, [lease_field, *watches])
                if lease == self._stored:
                    await _report_changes(watches, watched)
                    continue
            except StoreUnavailable as error:
                # The turn is not lost with the store: it waits, and goes on when that is back.
                if failing_since is None:
                    log.warning("The store is unavailable; the turn waits for it: %s", error)
                    failing_since = store.now()
                elif self.on_outage and store.now() - failing_since > PATIENCE:
                    self.on_outage(error)
                await asyncio.sleep(pause)
                pause = min(pause * 2, 0.25)
                continue
            if lease is None and write.proof is None and failing_since is not None:
                return  # the end of a turn that is not stored leaves nothing to prove it by
            raise LeaseLost


async def _report_changes(watches: dict[str, _Watch], values: Sequence[bytes | None]) -> None:
    for watch, value in zip(list(watches.values()), values, strict=True):
        if value != watch.known:
            await watch.on_change(value)
            watch.known = value
