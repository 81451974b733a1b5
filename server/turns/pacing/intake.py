"""Letting new turns in no faster than leaves the running ones their pace.

A replica has one event loop, so each turn waits for the work of all others. Once it is crowded, new
turns queue, and go in by groups. Before each group the intake lets the loop go round as often as a
delta needs to get from its model to its client. The group goes in only if that *round* was quick.

A queue alone does not show that the replica is full: a burst makes one too, and is only spread out.
It is full when the number of its running turns has stopped rising, so that new ones get in only as
others end. Then those that have waited for long are refused.

All times are this thread's CPU time. So neither other processes on the machine nor a slow store
make a round slow, or a wait long.
"""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sized

from ...errors import ApiError

CROWD = 64
"""With fewer turns and fewer requests than this, a new turn goes straight in."""

_GROUP = 32
_PASSES = 6
_SLOW_SECONDS = 0.1
_PATIENCE_SECONDS = 2.0


class Intake:
    def __init__(self, turns: Sized, cpu_time: Callable[[], float] = time.thread_time) -> None:
        self._turns, self._cpu_time = turns, cpu_time
        self._queue: deque[tuple[float, asyncio.Future[bool]]] = deque()
        self._task: asyncio.Task[None] | None = None

    async def enter(self, requests: int) -> None:
        """Return when a new turn may begin, or raise `ApiError`. So many `requests` are open."""
        if requests < CROWD and len(self._turns) < CROWD and not self._queue:
            return
        loop = asyncio.get_running_loop()
        self._queue.append((self._cpu_time(), admitted := loop.create_future()))
        if self._task is None or self._task.done():
            self._task = loop.create_task(self._work_off())
        if not await admitted:
            message = "This replica has as many turns as it can keep up with. Try again."
            raise ApiError("unavailable", message, retry_after=_PATIENCE_SECONDS)

    async def _work_off(self) -> None:
        queue, now = self._queue, self._cpu_time()
        level, rose_at = len(self._turns), now
        while queue:
            began = now
            for _ in range(_PASSES):
                await asyncio.sleep(0)
            now = self._cpu_time()
            if now - began <= _SLOW_SECONDS:
                for _ in range(min(_GROUP, len(queue))):
                    self._answer(admitted=True)
            if len(self._turns) >= level + _GROUP:
                level, rose_at = len(self._turns), now
            while queue and now - max(rose_at, queue[0][0]) > _PATIENCE_SECONDS:
                self._answer(admitted=False)

    def _answer(self, *, admitted: bool) -> None:
        _, waiter = self._queue.popleft()
        if not waiter.done():
            waiter.set_result(admitted)
