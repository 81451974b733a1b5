"""Readers who wait for a log to grow."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from .base import LogEntry

Log = TypeVar("Log", bound=Hashable)


class Waiters(Generic[Log]):
    """A waiter costs a future and a timer. Waking one needlessly is harmless: it reads again."""

    def __init__(self) -> None:
        self._waiting: dict[Log, set[asyncio.Future[None]]] = {}

    async def follow(
        self,
        log: Log,
        read: Callable[[], Awaitable[list[LogEntry]]],
        wait: float,
        watch: Callable[[asyncio.Future[None]], None] | None = None,
    ) -> list[LogEntry]:
        """Read until there are entries or `wait` is over. `watch` may wake each waiter too."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + wait
        while True:
            # Listed before reading, so that an append during the read is not missed.
            waiter = loop.create_future()
            waiting = self._waiting.setdefault(log, set())
            waiting.add(waiter)
            timer = None
            try:
                entries = await read()
                left = deadline - loop.time()
                # Some loops round timers to a millisecond.
                if entries or left < 0.001:
                    return entries
                timer = loop.call_later(left, wake, waiter)
                if watch:
                    watch(waiter)
                await waiter
            finally:
                wake(waiter)
                if timer:
                    timer.cancel()
                waiting.remove(waiter)
                if not waiting:
                    del self._waiting[log]

    def notify(self, log: Log) -> None:
        for waiter in self._waiting.get(log, ()):
            wake(waiter)

    def notify_all(self) -> None:
        for log in self._waiting:
            self.notify(log)


def wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)
