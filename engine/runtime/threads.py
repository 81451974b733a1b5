"""Threads for sync steps.

A thread cannot be stopped. When its step times out or its run ends, it runs on, and two rules hold
until it returns:

- Two attempts of one step never overlap in a process. The later one waits for the earlier thread,
  also if it belongs to another run, such as the one that resumes a failed turn.
- No run can starve another. Each run may always use `OWN` threads. It borrows any more from the
  `SHARED` that all runs of the process have between them, which go round the runs that wait.

Neither wait counts towards a step's timeout. Runs may be on different event loops, and threads end
on none, so all counts are kept under one lock.
"""

from __future__ import annotations

import asyncio
import sys
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, ClassVar

OWN = 4
SHARED = 256

# It never queues: `Threads` sets the limits. asyncio's own pool may have just five threads.
_POOL = ThreadPoolExecutor(max_workers=sys.maxsize, thread_name_prefix="rejoinder-step")
_lock = threading.Lock()
_attempts: dict[str, Future[None]] = {}
"""By step key, the end of the attempt that has, or is waiting for, a thread."""


class StillRunning(Exception):
    """An earlier attempt of the step did not return in time."""


class Threads:
    """One run's use of threads."""

    _borrowed = 0
    _borrowers: ClassVar[dict[Threads, None]] = {}
    """The runs that wait for a shared thread, in the order in which they will get one."""

    def __init__(self) -> None:
        self._busy = 0
        self._waiting: deque[Future[None]] = deque()

    async def start(
        self,
        key: str,
        call: Callable[[], Any],
        patience: float | None,
        after_waiting: Callable[[], Awaitable[None]],
    ) -> asyncio.Future[Any]:
        """Start `call` as an attempt of the step with this key, and return its future.

        An earlier attempt gets `patience` seconds to return. If there was any wait, `after_waiting`
        is awaited last, and may raise to call the attempt off.
        """
        ended: Future[None] = Future()
        ended.set_running_or_notify_cancel()  # so that a waiter that gives up cannot cancel it
        waited = await _claim(key, ended, patience)
        try:
            waited |= await self._take()
            ended.add_done_callback(lambda _: self._give_back())
            if waited:
                await after_waiting()
            # If the system refuses a new thread, `submit` raises and yet leaves the call queued.
            work = _POOL.submit(lambda: None if ended.done() else call())
        except BaseException:
            _release(key, ended)
            raise
        work.add_done_callback(lambda _: _release(key, ended))
        return asyncio.wrap_future(work)

    async def _take(self) -> bool:
        """Count one more thread as this run's, and return whether that took a wait."""
        with _lock:
            if self._busy < OWN or Threads._borrowed < SHARED:
                self._count_one()
                return False
            granted: Future[None] = Future()
            self._waiting.append(granted)
            Threads._borrowers[self] = None
        try:
            await asyncio.wrap_future(granted)
        except BaseException:
            if not granted.cancel():
                self._give_back()
            raise
        return True

    def _count_one(self) -> None:
        Threads._borrowed += self._busy >= OWN
        self._busy += 1

    def _give_back(self) -> None:
        with _lock:
            self._busy -= 1
            if self._busy < OWN:
                self._grant_next()
                return
            Threads._borrowed -= 1
            while Threads._borrowed < SHARED and Threads._borrowers:
                run = next(iter(Threads._borrowers))
                del Threads._borrowers[run]
                run._grant_next()
                if run._waiting:
                    Threads._borrowers[run] = None

    def _grant_next(self) -> None:
        while self._waiting:
            granted = self._waiting.popleft()
            if granted.set_running_or_notify_cancel():
                self._count_one()
                return granted.set_result(None)


async def _claim(key: str, ended: Future[None], patience: float | None) -> bool:
    """Become the one attempt of this step, and return whether that took a wait."""
    earlier = _attempts.setdefault(key, ended)
    if earlier is ended:
        return False
    with suppress(TimeoutError):
        async with asyncio.timeout(patience):
            while earlier is not ended:
                await asyncio.wrap_future(earlier)
                earlier = _attempts.setdefault(key, ended)
            return True
    raise StillRunning


def _release(key: str, ended: Future[None]) -> None:
    del _attempts[key]
    ended.set_result(None)
