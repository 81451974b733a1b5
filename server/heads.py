"""A bound on URLs, headers and trailers, which uvicorn's fast parser buffers without one."""

from __future__ import annotations

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from .protocol.errors import ApiError

MAX_HEAD_BYTES = 64 * 1024
_LINGER_SECONDS = 2


class BoundedHeads(HttpToolsProtocol):
    """Counts by whole reads of the socket, so a head may pass the bound by up to two of them."""

    _held = 0
    """The bytes received since the parser last handed anything on."""

    def data_received(self, data: bytes) -> None:
        if self._held > MAX_HEAD_BYTES:
            return  # refused; closing with this unread would reset the connection
        self._held += len(data)
        super().data_received(data)
        if self._held > MAX_HEAD_BYTES and not self.transport.is_closing():
            self._refuse()

    def on_headers_complete(self) -> None:
        self._held = 0
        super().on_headers_complete()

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
