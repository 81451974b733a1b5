"""The fenced writes of one turn, one at a time.

Each write expects the lease to be exactly as the last one left it, and replaces it. So a replica
that has been taken over commits nothing more, and a write whose reply was lost is safe to repeat.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any

from ..ledger import fields, hints
from ..ledger.records import Lease, Response, dump
from ..stores import Expect, Hint, StoreUnavailable, Write
from .replica import Replica, log

PATIENCE = 10
"""For how many seconds a turn's client is kept waiting while the store is unavailable."""

_UNLEASED = Lease(None, 0, 0, 1, 0, {})


class Conflict(Exception):
    """Another request changed the conversation first. Nothing of this turn was written."""


class LeaseLost(Exception):
    """Another replica has the turn now, or its conversation has been deleted."""


def grace(replica: Replica) -> float:
    """How long an entry of an index may be ahead of its commit before it counts as stale."""
    return min(replica.settings.lease_seconds, 5)


class Fence:
    def __init__(
        self,
        replica: Replica,
        response: Response,
        *,
        admission: Write | None = None,
        taken: tuple[Lease, bytes] | None = None,
    ) -> None:
        self._replica, self._response = replica, response
        self._admission = admission
        """Joins the first write: until then the turn exists only here."""
        self._stored: bytes | None
        self._lease, self._stored = taken or (_UNLEASED, None)
        self._hinted = 0.0
        self.attempt, self.commits = self._lease.attempt, self._lease.commits
        self.cancelled = False
        self.on_cancel: Callable[[], object] = lambda: None
        self.on_outage: Callable[[StoreUnavailable], object] | None = None

    @property
    def admitted(self) -> bool:
        return self._admission is None

    @property
    def fresh(self) -> bool:
        """Whether a step may begin on the strength of the last write."""
        margin = self._replica.settings.lease_seconds / 4
        return self._replica.store.now() < self._lease.until - margin

    def _hints(self, until: float, *, queued: bool = False) -> list[Hint]:
        """What says elsewhere that this turn runs."""
        response, settings = self._response, self._replica.settings
        entries = [hints.turn(response, until)]
        if settings.tenant_concurrent_turns:
            # Nobody renews a turn while it waits in the queue, but it counts all the same.
            lapses = until + queued * settings.max_turn_seconds
            entries.append(Hint(fields.quota(response.tenant, "turns"), response.id.own, lapses))
        return entries

    async def write(self, write: Write, cursor: dict[str, Any], *, release: bool = False) -> None:
        """Commit `write` and renew the lease or, with `release`, leave the turn to any replica."""
        replica, own, last = self._replica, self._response.id.own, self._lease
        now, seconds = replica.store.now(), replica.settings.lease_seconds
        owner, until = (None, now) if release else (replica.name, now + seconds)
        lease = Lease(owner, until, last.writes + 1, self.attempt, self.commits, cursor)
        stored = dump(lease)
        write.proof = fields.LEASE + own
        write.put = {**write.put, write.proof: stored}
        if not self.admitted:
            write.put[fields.RESPONSE + own] = self._response.dump()
        # The hint need only be roughly right: whoever finds it due reads the lease itself.
        if release or now - self._hinted > seconds / 4:
            write.hints, self._hinted = self._hints(until, queued=release), now
            write.keep_until = now + seconds + replica.settings.retention_seconds
        await self._apply(write, watch_cancel=True)
        self._lease, self._stored = lease, stored

    async def finish(self, write: Write) -> None:
        """Commit the end of the turn, and with it remove all that it needed only while it ran."""
        own = self._response.id.own
        if self.admitted:
            commits = [fields.commit(own, number) for number in range(self.commits)]
            write.delete = [*write.delete, fields.LEASE + own, fields.CANCEL + own, *commits]
            await self._apply(write, watch_cancel=False)
            self._replica.discard(self._hints(0))
        else:
            await self._apply(write, watch_cancel=False)

    async def _apply(self, write: Write, *, watch_cancel: bool) -> None:
        store, began = self._replica.store, self._replica.store.now()
        if self._admission is not None:
            await self._admit(write, self._admission)
        else:
            await self._renew(write, watch_cancel)
        if write.hints and store.now() - began > grace(self._replica) / 2:
            # They were ahead of their commit for so long that a sweep may have removed them.
            try:
                await store.hint(write.hints)
            except StoreUnavailable as error:
                log.warning("A commit's index entries could not be set again: %s", error)

    async def _admit(self, write: Write, admission: Write) -> None:
        store, key = self._replica.store, self._response.key
        write.expect = admission.expect
        write.put = {**admission.put, **write.put}
        for name in write.delete:
            write.put.pop(name, None)
        if not await store.write(key, write):
            # If a reply was lost, the write may have been applied, and another replica have taken
            # the turn since. To plan it again would then make two of it.
            [response] = await store.read(key, [fields.RESPONSE + self._response.id.own])
            raise Conflict if response is None else LeaseLost
        self._admission = None

    async def _renew(self, write: Write, watch_cancel: bool) -> None:
        store, key, own = self._replica.store, self._response.key, self._response.id.own
        assert self._stored is not None
        names, failing_since, pause = [fields.LEASE + own, fields.CANCEL + own], None, 0.05
        while True:
            expect: dict[str, bytes | Expect] = {names[0]: self._stored}
            if watch_cancel and not self.cancelled:
                expect[names[1]] = Expect.ABSENT
            write.expect = expect
            try:
                if await store.write(key, write):
                    return
                lease, _ = await store.read(key, names)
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
            if lease != self._stored:
                raise LeaseLost
            self.cancelled = True
            self.on_cancel()
