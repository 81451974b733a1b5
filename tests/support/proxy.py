"""A TCP proxy that loses a reply on demand."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from .processes import free_port


class LossyProxy:
    """After `lose_reply_to(marker)`, the next request that holds `marker` is delivered, and its
    connection is cut as the reply comes back."""

    def __init__(self, upstream_port: int) -> None:
        self.port = free_port()
        self.lost = 0
        self._upstream_port = upstream_port
        self._marker: bytes | None = None
        self._until: Callable[[], object] = lambda: True
        self._seen: set[bytes] | None = None
        self._relays: list[asyncio.Task[None]] = []

    def lose_reply_to(self, marker: bytes, until: Callable[[], object] = lambda: True) -> None:
        """The connection stays silent, and is cut only once `until` holds."""
        self._marker, self._until = marker, until

    def lose_replies_to(self, marker: bytes) -> None:
        """From now on, to every request that holds `marker`, but not to its repetition."""
        self._marker, self._seen = marker, set()

    def _dooms(self, data: bytes) -> bool:
        if self._marker is None or self._marker not in data:
            return False
        if self._seen is None:
            self._marker = None
            return True
        # Other commands may share its packet, so it is known by what follows the marker.
        request = data[data.index(self._marker) :].partition(b"\r\n*")[0].rstrip()
        new = request not in self._seen
        self._seen.add(request)
        return new

    async def __aenter__(self) -> Self:
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", self.port)
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._server.close()
        for relay in self._relays:
            relay.cancel()
        await asyncio.gather(*self._relays, return_exceptions=True)

    async def _accept(self, requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        replies, upstream = await asyncio.open_connection("127.0.0.1", self._upstream_port)
        doomed = False

        async def relay(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
            nonlocal doomed
            try:
                with suppress(ConnectionError):
                    while data := await source.read(65536):
                        if source is replies and doomed:
                            self.lost += 1
                            while not self._until():
                                await asyncio.sleep(0.01)
                            return
                        if source is requests and self._dooms(data):
                            doomed = True
                        sink.write(data)
            finally:
                client.close()
                upstream.close()

        self._relays += map(
            asyncio.create_task, [relay(requests, upstream), relay(replies, client)]
        )
