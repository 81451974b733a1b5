"""Threads for sync steps.

A thread cannot be stopped. When its step times out or its run ends, it runs on, and two rules hold
until it returns:

- Two attempts of one step never overlap in a process. The later one waits for the earlier thread,
  also if it belongs to another run, such as the one that resumes a failed turn.
- No run can starve another. Each run may always use `OWN` threads. It borrows any more from the
  `SHARED` that all runs of the process have between them, which go round the runs that wait.

Neither wait counts towards a step's timeout. Runs may be on different event loops, and a thread
ends outside any loop, so all counts are kept under one lock.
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
_attempts: dict[str, list[Future[None]]] = {}
"""The key of each step that has or awaits a thread, with the later attempts that wait for it."""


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
        waited = (earlier := _claim(key)) is not None
        if earlier is not None:
            await _outwait(key, earlier, patience)
        try:
            if (granted := self._take()) is not None:
                waited = True
                await self._wait_for(granted)
        except BaseException:
            _release(key)
            raise
        result = asyncio.get_running_loop().create_future()
        # If the system refuses a new thread, `submit` raises and yet leaves its work queued.
        calls = [call]
        try:
            if waited:
                await after_waiting()
            _POOL.submit(self._work, key, calls, result)
        except BaseException:
            with suppress(IndexError):
                calls.pop()
                self._finish(key)
            raise
        return result

    def _work(self, key: str, calls: list[Callable[[], Any]], result: asyncio.Future[Any]) -> None:
        """In a thread. Whoever takes the call out of `calls` frees its key and its thread."""
        call, value, error = calls.pop(), None, None
        try:
            value = call()
        except BaseException as raised:
            error = raised
        self._finish(key)
        with suppress(RuntimeError):  # the run's loop has closed, so nobody waits for the result
            result.get_loop().call_soon_threadsafe(_deliver, result, value, error)

    def _finish(self, key: str) -> None:
        self._give_back()
        _release(key)

    def _take(self) -> Future[None] | None:
        """Count one more thread as this run's, now or else when the returned future is done."""
        with _lock:
            if self._busy < OWN or Threads._borrowed < SHARED:
                self._count_one()
                return None
            granted: Future[None] = Future()
            self._waiting.append(granted)
            Threads._borrowers[self] = None
            return granted

    async def _wait_for(self, granted: Future[None]) -> None:
        try:
            await asyncio.wrap_future(granted)
        except BaseException:
            if not granted.cancel():
                self._give_back()
            raise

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


def _claim(key: str) -> Future[None] | None:
    """Become the one attempt of this step, or else get a future for the end of the one that is."""
    with _lock:
        if key not in _attempts:
            _attempts[key] = []
            return None
        ended: Future[None] = Future()
        _attempts[key].append(ended)
        return ended


async def _outwait(key: str, earlier: Future[None] | None, patience: float | None) -> None:
    try:
        async with asyncio.timeout(patience):
            while earlier is not None:
                await asyncio.wrap_future(earlier)
                earlier = _claim(key)
    except TimeoutError:
        raise StillRunning from None


def _release(key: str) -> None:
    with _lock:
        waiting = _attempts.pop(key)
    for ended in waiting:
        if ended.set_running_or_notify_cancel():
            ended.set_result(None)


def _deliver(result: asyncio.Future[Any], value: Any, error: BaseException | None) -> None:
    if result.cancelled():
        return
    if error is None:
        result.set_result(value)
    else:
        result.set_exception(error)
