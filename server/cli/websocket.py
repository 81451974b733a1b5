"""uvicorn's WebSocket protocol, with one write for a batch of events, and nothing left to hang."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from struct import pack
from typing import Any

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.protocol import State

from ..http.sockets import MANY_FRAMES

_LINGER_SECONDS = 10
_MOST_UNSENT_PONGS = 500
_FINAL_TEXT = 0x81


@lru_cache(maxsize=1024)
def _header(size: int) -> bytes:
    """Of a server's text frame, by section 5.2 of RFC 6455. No extension is negotiated."""
    if size < 126:
        return pack("!BB", _FINAL_TEXT, size)
    if size < 2**16:
        return pack("!BBH", _FINAL_TEXT, 126, size)
    return pack("!BBQ", _FINAL_TEXT, 127, size)


def _frames(texts: Sequence[bytes]) -> bytes:
    parts = [b""] * (2 * len(texts))
    parts[::2], parts[1::2] = map(_header, map(len, texts)), texts
    return b"".join(parts)


class SocketProtocol(WebSocketsSansIOProtocol):
    _unsent_pongs = 0

    async def run_asgi(self) -> None:
        self.scope["extensions"][MANY_FRAMES] = {}
        await super().run_asgi()
        # Closing waits for what is unsent, which a client that has stopped reading never takes.
        self.loop.call_later(_LINGER_SECONDS, self.transport.abort)

    async def send(self, message: Any) -> None:
        """A write for each delta would cost several times what making the delta does."""
        if message["type"] != MANY_FRAMES:
            return await super().send(message)
        await self.writable.wait()
        if self.conn.state is not State.OPEN or self.transport.is_closing():
            raise ConnectionError("The socket has closed.")
        self.transport.write(_frames(message["texts"]))

    def handle_ping(self) -> None:
        """A slow reader's pings are answered. A flood of them would pile up pongs here."""
        self._unsent_pongs = 0 if self.writable.is_set() else self._unsent_pongs + 1
        if self._unsent_pongs > _MOST_UNSENT_PONGS:
            self.transport.abort()
        else:
            super().handle_ping()
