"""uvicorn's fast HTTP protocol, with a bound on heads, one upgrade and one write for a reply."""

from __future__ import annotations

import asyncio
from typing import cast

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from ..errors import ApiError

MAX_HEAD_BYTES = 64 * 1024
_LINGER_SECONDS = 2
_JOINED_BYTES = 64 * 1024


class _Reply:
    """Holds a reply's head for its body, until the loop's next pass at most. Each write to a
    socket is a packet, and costs as much as a twentieth of a plain turn."""

    __slots__ = ("_head", "_transport", "is_closing")

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self.is_closing = transport, transport.is_closing
        self._head: bytes | None = None

    def write(self, data: bytes) -> None:
        if self._head is None:
            self._head = data
            asyncio.get_running_loop().call_soon(self._flush)
        elif len(data) <= _JOINED_BYTES:
            data, self._head = self._head + data, b""
            self._transport.write(data)
        else:
            self._flush()
            self._transport.write(data)

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        head, self._head = self._head, b""
        if head and not self.is_closing():
            self._transport.write(head)


class Protocol(HttpToolsProtocol):
    """uvicorn buffers URLs, headers and trailers without a bound. Ours counts by whole reads of the
    socket, so a head may pass it by up to two of them."""

    _held = 0
    """The bytes received since the parser last handed anything on."""

    _plain_head: bytes | None = None
    """The head of a request that offered an upgrade, without the offer."""

    def data_received(self, data: bytes) -> None:
        if self._held > MAX_HEAD_BYTES:
            return  # refused; closing with this unread would reset the connection
        self._held += len(data)
        self._parse(data)
        if self._held > MAX_HEAD_BYTES and not self.transport.is_closing():
            self._refuse()

    def _parse(self, data: bytes) -> None:
        """Java's HTTP client and `curl --http2` offer h2c, and the parser then skips the body."""
        self._unset_keepalive_if_required()
        while data:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserError:
                self.send_400_response("Invalid HTTP request received.")
                return
            except httptools.HttpParserUpgrade as offer:
                if self._plain_head is None:
                    return self.handle_websocket_upgrade() if self._opens_socket() else None
                data, self._plain_head = self._plain_head + data[offer.args[0] :], None
                self.parser = httptools.HttpRequestParser(self)
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)

    def _opens_socket(self) -> bool:
        """Not behind a request that is still being answered, whose connection this is."""
        is_free = self.cycle is None or self.cycle.response_complete
        return is_free and self.parser.get_method() == b"GET" and self._should_upgrade()

    def on_message_complete(self) -> None:
        if self._plain_head is None:
            super().on_message_complete()

    def on_headers_complete(self) -> None:
        self._held = 0
        if self.parser.should_upgrade() and self._opens_socket():
            return super().on_headers_complete()
        if self.parser.should_upgrade() and (method := self.parser.get_method()) != b"CONNECT":
            version = self.parser.get_http_version().encode()
            lines = [b"%b: %b\r\n" % each for each in self.headers if each[0] != b"upgrade"]
            self._plain_head = b"%b %b HTTP/%b\r\n%b\r\n" % (
                (method, self.url, version, b"".join(lines))
            )
            return
        earlier = self.cycle
        super().on_headers_complete()
        if self.cycle is not earlier:
            self.cycle.transport = cast(asyncio.Transport, _Reply(self.transport))

    def on_body(self, body: bytes) -> None:
        self._held = 0
        super().on_body(body)

    def _refuse(self) -> None:
        if self.cycle is not None and not self.cycle.response_complete:
            self.transport.close()  # a reply here would pass for that of the request in progress
            return
        message = f"The request's URL and headers are larger than {MAX_HEAD_BYTES:,} bytes."
        error = ApiError("request_too_large", message)
        body = error.body()
        self.transport.write(
            b"%bcontent-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n\r\n%b"
            % (STATUS_LINE[error.status], len(body), body)
        )
        self.loop.call_later(_LINGER_SECONDS, self.transport.close)
