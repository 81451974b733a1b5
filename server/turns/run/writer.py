"""A turn's writes, one at a time. What happens during one write shares the next."""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import Awaitable
from typing import Protocol

from ..pacing.beat import Beat


class Source(Protocol):
    def write(self) -> Awaitable[None]:
        """Commit all that is new."""

    def ends_now(self) -> bool:
        """Whether the last write is about to be made, which takes along all that is new."""

    def halt(self, error: Exception) -> None:
        """Stop, since a write has failed."""


class Writer:
    __slots__ = ("_beat", "_dirty", "_source", "_task", "_waiters", "trouble")

    def __init__(self, source: Source, beat: Beat) -> None:
        self._beat = beat
        self._source: Source = weakref.proxy(source)  # so that an ended turn is freed at once
        self.trouble: Exception | None = None
        """Why a write failed. There are no more after it."""
        self._dirty = False
        self._task: asyncio.Task[None] | None = None
        self._waiters: list[asyncio.Future[None]] = []

    @property
    def busy(self) -> bool:
        return self._task is not None

    def kick(self) -> None:
        self._dirty = True
        if self._task is None and self.trouble is None:
            self._task = asyncio.create_task(self._keep_writing())

    def kick_on_the_beat(self) -> None:
        self._beat.join(self)

    async def flush(self) -> None:
        """Return once a write that begins after this call has succeeded."""
        if self.trouble is None:
            self._waiters.append(waiter := asyncio.get_running_loop().create_future())
            self.kick()
            await waiter
        if self.trouble is not None:
            raise self.trouble

    async def finish(self) -> None:
        """Return once no write is under way, and none has failed."""
        self._beat.leave(self)
        if self._task is not None:
            await asyncio.wait([self._task])
        if self.trouble is not None:
            raise self.trouble

    def abandon(self) -> None:
        self._beat.leave(self)
        if self._task is not None:
            self._task.cancel()

    async def _keep_writing(self) -> None:
        waiters: list[asyncio.Future[None]] = []
        try:
            await asyncio.sleep(0)  # a turn that is about to end does so in one write
            while self._dirty and not self._source.ends_now():
                self._dirty, waiters, self._waiters = False, self._waiters, []
                self._beat.leave(self)
                await self._source.write()
                _wake(waiters)
        except Exception as error:
            self.trouble = error
            self._source.halt(error)
            _wake(waiters + self._waiters)
        finally:
            self._task = None


def _wake(waiters: list[asyncio.Future[None]]) -> None:
    for waiter in waiters:
        if not waiter.done():
            waiter.set_result(None)
