"""Receiving a request's body: within its limits, and so that its sender can read a refusal."""

from __future__ import annotations

import asyncio
import contextlib
import time

from starlette.requests import Request
from starlette.types import Message, Receive, Scope, Send

from ..errors import ApiError, quote
from ..turns.pacing.in_flight import FREE_BYTES, BytesInFlight

# A body of up to this size fits the socket's buffers, so its sender is never stuck in a write.
_SMALL_BODY = 16 * 1024
_LINGER_SECONDS = 30
_LINGER_IDLE_SECONDS = 2
_STALLED_SECONDS = 30


def may_block_its_sender(headers: dict[bytes, bytes]) -> bool:
    return b"transfer-encoding" in headers or _declared_length(headers) > _SMALL_BODY


class Upload:
    """Lets a client see a refusal that is sent while it is still writing its body.

    Most clients read only after they have written everything, and closing a socket with unread
    data resets it. So the refusal goes out at once, and ends once the rest has been thrown away.
    """

    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive = receive
        self._send = send
        self._unread = True
        self._refused = False

    async def receive(self) -> Message:
        message = await self._receive()
        self._unread = message.get("more_body", False)
        return message

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._refused = self._unread and message["status"] >= 400
            if self._refused:
                message["headers"] = [*message.get("headers", ()), (b"connection", b"close")]
        elif self._refused and not message.get("more_body"):
            await self._send({**message, "more_body": True})
            deadline = time.monotonic() + _LINGER_SECONDS
            with contextlib.suppress(TimeoutError):
                while self._unread and time.monotonic() < deadline:
                    async with asyncio.timeout(_LINGER_IDLE_SECONDS):
                        await self.receive()
            message = {"type": "http.response.body"}
        await self._send(message)


def bounded(scope: Scope, receive: Receive, limit: int, in_flight: BytesInFlight) -> Request:
    """A request of whose body nobody, not even `authenticate`, reads more than `limit` bytes.

    A large body is held `in_flight` under the id of its scope, for the caller to release.
    """
    size, holding = 0, False

    async def receive_within_limit() -> Message:
        nonlocal size, holding
        message = await (_promptly(receive) if holding else receive())
        size += len(message.get("body", b""))
        if size > limit:
            raise too_large(limit)
        if size > FREE_BYTES and message["type"] == "http.request":
            if not message.get("more_body"):
                await in_flight.hold(id(scope), size)
            elif not holding:  # All at once, or half-read bodies could fill the room for good.
                await in_flight.hold(id(scope), _declared_length(dict(scope["headers"])) or limit)
            holding = message.get("more_body", False)
        return message

    return Request(scope, receive_within_limit)


async def _promptly(receive: Receive) -> Message:
    try:
        async with asyncio.timeout(_STALLED_SECONDS):
            return await receive()
    except TimeoutError:
        message = f"The body was left unfinished for {_STALLED_SECONDS} seconds."
        raise ApiError("invalid_request", message) from None


async def read_body(request: Request, limit: int) -> bytes:
    """The body of a `bounded` request. One that declares too much is refused unread."""
    headers: dict[bytes, bytes] = dict(request.scope["headers"])
    # Some clients put the character set here.
    encoding = headers.get(b"content-encoding", b"identity").lower()
    if encoding not in (b"identity", b"", b"utf-8", b"utf8"):
        name = quote(encoding.decode("latin-1"))
        message = f"A body with Content-Encoding {name} cannot be read. Send it uncompressed."
        raise ApiError("unsupported_encoding", message)
    if _declared_length(headers) > limit:
        raise too_large(limit)
    if getattr(request, "_stream_consumed", False):  # by an `authenticate` that checks a signature
        return await request.body()

    # One buffer, because a list of one-byte chunks would take many times the limit.
    buffer = bytearray()
    while True:
        event = await request.receive()
        if event["type"] == "http.disconnect":
            raise ApiError("invalid_request", "The connection closed before the body's end.")
        chunk: bytes = event.get("body", b"")
        if not event.get("more_body"):
            return b"".join((buffer, chunk)) if buffer else chunk
        buffer += chunk


def _declared_length(headers: dict[bytes, bytes]) -> int:
    length = headers.get(b"content-length", b"")[:20]
    return int(length) if length.isdigit() else 0


def too_large(limit: int) -> ApiError:
    return ApiError(
        "request_too_large",
        f"The request body is larger than {limit:,} bytes. "
        "Send less, or raise REJOINDER_MAX_BODY_BYTES on the server.",
    )
