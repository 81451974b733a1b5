"""A TCP proxy that loses a reply on demand."""

from __future__ import annotations

import asyncio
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
        self._relays: list[asyncio.Task[None]] = []

    def lose_reply_to(self, marker: bytes) -> None:
        self._marker = marker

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
                            return
                        if source is requests and self._marker and self._marker in data:
                            self._marker, doomed = None, True
                        sink.write(data)
            finally:
                client.close()
                upstream.close()

        self._relays += map(
            asyncio.create_task, [relay(requests, upstream), relay(replies, client)]
        )
