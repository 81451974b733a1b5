"""A turn's events on their way to the client that is connected to the same process."""

from __future__ import annotations

import asyncio

from ...stores.rope import Data, join

_MOST_BYTES = 256 * 1024
_MOST_UNLOGGED_BYTES = 32 * 2**20
"""With `store: false` there is no log to catch up from, so falling behind ends the stream."""


class Feed:
    """Batches that have been logged. A client that falls behind is left to read the log."""

    __slots__ = ("_batches", "_most", "_size", "_timer", "_until", "_waiter", "closed", "position")

    def __init__(self, *, bounded: bool) -> None:
        self.position = 0
        """The number of events that have come in."""
        self.closed = False
        self._batches: list[Data] = []
        self._size = 0
        self._most = _MOST_BYTES if bounded else _MOST_UNLOGGED_BYTES
        self._waiter: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._until = 0.0

    def push(self, position: int, data: Data) -> None:
        if self.closed:
            return
        if self._size > self._most:
            return self.close()
        self._batches.append(data)
        self._size += len(data)
        self.position = position
        self._wake()

    def close(self) -> None:
        self.closed = True
        if self._timer is not None:
            self._timer.cancel()
        self._wake()

    def _wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    def _look(self, until: float) -> None:
        """One timer serves many waits, as setting one for each delta would cost too much."""
        if self._until > until:
            self._timer = asyncio.get_running_loop().call_at(self._until, self._look, self._until)
        else:
            self._timer = None
            self._wake()

    async def take(self, patience: float) -> Data:
        """All that has come in, or nothing if it is closed or stays silent for so long."""
        if not self._batches and not self.closed:
            loop = asyncio.get_running_loop()
            self._waiter, self._until = loop.create_future(), loop.time() + patience
            if self._timer is None:
                self._timer = loop.call_at(self._until, self._look, self._until)
            await self._waiter
        batches, self._batches, self._size = self._batches, [], 0
        return batches[0] if len(batches) == 1 else join(batches)
