"""The ways in. Each wire parses its requests, encodes its events and names its routes.

Paths have no `/v1`: the gateway has taken it off.
"""

from __future__ import annotations

from starlette.routing import BaseRoute, Route, WebSocketRoute

from ..http.auth import Auth
from ..http.endpoint import Endpoint
from ..http.sockets import SocketEndpoint
from ..lifetime import Lifetime
from ..turns.output.timeline import Wire
from . import agui, chat, events, responses, service
from .foundry import behind_gateway
from .responses import socket

WIRES: dict[str, Wire] = {wire.name: wire for wire in (responses.WIRE, chat.WIRE, agui.WIRE)}


def routes(lifetime: Lifetime, auth: Auth, *, foundry: bool = False) -> list[BaseRoute]:
    own = behind_gateway(responses.ROUTES) if foundry else responses.ROUTES
    table: list[BaseRoute] = [
        Route(path, Endpoint(lifetime, auth, handler), methods=[method])
        for method, path, handler in (
            *own,
            *chat.ROUTES,
            *agui.ROUTES,
            *events.ROUTES,
            *service.ROUTES,
        )
    ]
    for path, handler in service.PROBES:
        table.append(Route(path, Endpoint(lifetime, auth, handler, public=True), methods=["GET"]))
    table.append(WebSocketRoute("/responses", SocketEndpoint(lifetime, auth, socket.serve)))
    return table
