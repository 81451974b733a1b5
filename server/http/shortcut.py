"""A short way to the routes whose paths have no parameter.

Each time that a request's task wakes, Python passes through every coroutine between uvicorn and the
handler. Five of them are Starlette's, which match the path and catch exceptions. An `Endpoint`
catches its own, so a request that needs no matching can skip them all.
"""

from __future__ import annotations

from collections.abc import Awaitable, Iterable

from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from .endpoint import Endpoint


class Shortcut:
    def __init__(self, app: ASGIApp, routes: Iterable[BaseRoute]) -> None:
        self._app = app
        self._posts: dict[str, ASGIApp] = {
            route.path: route.app
            for route in routes
            if isinstance(route, Route) and isinstance(route.app, Endpoint)
            if route.methods == {"POST"} and not route.param_convertors
        }

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        app = self._app
        if scope.get("method") == "POST":
            app = self._posts.get(scope["path"].removeprefix(scope["root_path"]), app)
        return app(scope, receive, send)
