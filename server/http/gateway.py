"""What stands between the network and the routes: request ids, paths, proxies and guards."""

from __future__ import annotations

import os
import re
from typing import Any, cast

from starlette.middleware.cors import CORSMiddleware
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

from ..errors import ApiError
from ..settings import Settings
from ..telemetry.logs import log_context
from .origins import LocalOnly, NoForms
from .uploads import Upload, may_block_its_sender

_PROBES = frozenset({"/healthz", "/readyz", "/readiness"})
_REQUEST_ID = re.compile(rb"[\w.:/+=@-]{1,128}")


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
        if may_block_its_sender(headers):
            upload = Upload(receive, send)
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
