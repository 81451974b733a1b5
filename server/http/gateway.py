"""What stands between the network and the routes: hosts, origins, proxies, paths and bodies."""

from __future__ import annotations

import asyncio
import contextlib
import os
import re
import time
from typing import Any, cast

from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

from ..errors import ApiError, quote
from ..settings import Settings
from ..telemetry.logs import log_context
from ..turns.in_flight import FREE_BYTES, BytesInFlight
from .origins import LocalOnly, NoForms

_PROBES = frozenset({"/healthz", "/readyz", "/readiness"})
_REQUEST_ID = re.compile(rb"[\w.:/+=@-]{1,128}")

# A body of up to this size fits the socket's buffers, so its sender is never stuck in a write.
_SMALL_BODY = 16 * 1024
_LINGER_SECONDS = 30
_LINGER_IDLE_SECONDS = 2
_STALLED_SECONDS = 30


def wrap(app: ASGIApp, settings: Settings, *, authenticated: bool) -> ASGIApp:
    """Routes see paths with no prefix, `/v1` or trailing slash, and `scope["request_id"]`."""
    if settings.cors_origins:
        app = CORSMiddleware(
            app,
            allow_origins=settings.cors_origins,
            allow_methods=("GET", "POST", "DELETE"),
            allow_headers=("*",),
            expose_headers=("x-request-id", "x-should-retry", "retry-after"),
        )
    if settings.trusted_proxies:
        trusted = "*" if "*" in settings.trusted_proxies else list(settings.trusted_proxies)
        app = cast(ASGIApp, ProxyHeadersMiddleware(cast(Any, app), trusted))
    return _Edge(app, settings, NoForms(settings) if authenticated else LocalOnly(settings))


def error_response(error: ApiError) -> Response:
    return Response(error.body(), error.status, error.headers(), "application/json")


async def refuse_socket(error: ApiError, scope: Scope, receive: Receive, send: Send) -> None:
    """Answer a WebSocket's handshake as a request, where the ASGI server can. Else it is a 403."""
    if "websocket.http.response" in (scope.get("extensions") or ()):
        await error_response(error)(scope, receive, send)
    else:
        await send({"type": "websocket.close"})


class _Edge:
    def __init__(self, app: ASGIApp, settings: Settings, guard: LocalOnly | NoForms) -> None:
        self._app = app
        self._prefix = settings.root_path
        self._guard = guard

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)

        headers: dict[bytes, bytes] = dict(scope["headers"])
        request_id = headers.get(b"x-request-id")
        if request_id is None or not _REQUEST_ID.fullmatch(request_id):
            request_id = b"req_" + os.urandom(12).hex().encode()
        root, route = self._split(scope)
        scope = dict(scope, root_path=root, path=root + route, request_id=request_id.decode())

        app = self._app
        if route not in _PROBES and (why := self._guard.refusal(scope, headers)):
            refusal = ApiError("not_allowed", why)
            if scope["type"] == "websocket":
                await receive()
                return await refuse_socket(refusal, scope, receive, send)
            app = error_response(refusal)
        if b"transfer-encoding" in headers or _declared_length(headers) > _SMALL_BODY:
            upload = _Upload(receive, send)
            receive, send = upload.receive, upload.send

        async def send_with_id(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), (b"x-request-id", request_id)]
            await send(message)

        token = log_context.set({"request_id": scope["request_id"]})
        try:
            await app(scope, receive, send_with_id)
        finally:
            log_context.reset(token)

    def _split(self, scope: Scope) -> tuple[str, str]:
        """Where this app is served, and the route within it."""
        root: str = scope.get("root_path", "")
        route: str = _without(scope["path"], root) if root else scope["path"]
        if "//" in route:
            route = re.sub("//+", "/", route)
        if self._prefix:
            route = _without(route, self._prefix)
            if _without(root, self._prefix) == root:
                root = self._prefix + root
        return root, _without(route, "/v1").rstrip("/") or "/"


def _without(path: str, prefix: str) -> str:
    rest = path.removeprefix(prefix)
    return rest if not rest or rest[0] == "/" else path


class _Upload:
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
