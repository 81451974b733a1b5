"""A limit on the large request bodies that one process works on at once."""

from __future__ import annotations

import asyncio
from collections.abc import Hashable

from ...errors import ApiError

FREE_BYTES = 2**20
"""A body of up to this size is not counted, and never waits."""

_WAIT_SECONDS = 5.0


class BytesInFlight:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._held: dict[Hashable, int] = {}
        self._waiters: list[asyncio.Future[None]] = []

    async def hold(self, request: Hashable, size: int) -> None:
        """Wait for room for `size` bytes. A body that is alone has room, whatever its size."""
        held = self._held
        try:
            async with asyncio.timeout(_WAIT_SECONDS):
                while request not in held and held and sum(held.values()) + size > self._limit:
                    self._waiters.append(waiter := asyncio.get_running_loop().create_future())
                    await waiter
        except TimeoutError:
            raise ApiError(
                "unavailable",
                f"This replica is working on its limit of {self._limit:,} bytes of large requests "
                "(max_bytes_in_flight). Try again.",
            ) from None
        held[request] = size

    def release_when(self, request: Hashable, ended: asyncio.Event) -> None:
        """Go on counting a request's body for a turn that outlives the request."""
        if (size := self._held.pop(request, None)) is not None:
            waiting = asyncio.create_task(ended.wait())
            self._held[waiting] = size
            waiting.add_done_callback(self.release)

    def release(self, request: Hashable) -> None:
        if self._held.pop(request, None) is not None:
            waiters, self._waiters = self._waiters, []
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_result(None)
