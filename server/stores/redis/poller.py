"""Noticing what other processes append to logs, with no connection held for any waiter."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from typing import NamedTuple

from ..base import StoreUnavailable
from ..waiters import wake
from .connections import pack
from .keys import slot
from .router import Router

_TICK_SECONDS = 0.02
_MOST_TICKS_APART = 12
_LOGS_PER_COMMAND = 500


class _Watch(NamedTuple):
    log: str
    after: int
    waiter: asyncio.Future[None]
    since: int


class Poller:
    """Checks many logs with one XREAD. The longer a log is quiet, the less often it is checked."""

    def __init__(self, router: Router, *, cluster: bool) -> None:
        self._router = router
        self._cluster = cluster
        self._tick = 0
        self._due: defaultdict[int, list[_Watch]] = defaultdict(list)
        self._timer: asyncio.TimerHandle | None = None
        self._checks: set[asyncio.Task[None]] = set()

    def watch(self, log: str, after: int, waiter: asyncio.Future[None]) -> None:
        """Wake `waiter` when the log has an entry past `after`, or cannot be read."""
        self._schedule(_Watch(log, after, waiter, self._tick))

    async def close(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        self._due.clear()
        for check in self._checks:
            check.cancel()
        await asyncio.gather(*self._checks, return_exceptions=True)

    def _schedule(self, watch: _Watch) -> None:
        ticks = min(1 + (self._tick - watch.since) // 4, _MOST_TICKS_APART)
        self._due[self._tick + ticks].append(watch)
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._poll)

    def _poll(self) -> None:
        self._tick += 1
        # In a Cluster, one command may name the keys of one slot only.
        groups: defaultdict[int, list[_Watch]] = defaultdict(list)
        for number, watch in enumerate(self._due.pop(self._tick, ())):
            if not watch.waiter.done():
                group = slot(watch.log) if self._cluster else number // _LOGS_PER_COMMAND
                groups[group].append(watch)
        for watches in groups.values():
            check = asyncio.create_task(self._check(watches))
            self._checks.add(check)
            check.add_done_callback(self._checks.discard)
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(_TICK_SECONDS, self._poll) if self._due else None

    async def _check(self, watches: list[_Watch]) -> None:
        logs, positions, _, _ = zip(*watches, strict=True)
        try:
            reply = await self._router.call(
                logs[0], pack("XREAD", "COUNT", 1, "STREAMS", *logs, *positions)
            )
            ready = {log.decode() for log, _ in reply or ()}
        except StoreUnavailable:
            ready = set(logs)  # Each waiter's own read will raise.
        for watch in watches:
            if watch.log in ready:
                wake(watch.waiter)
            else:
                self._schedule(watch)
