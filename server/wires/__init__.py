"""The ways in. Each wire parses its requests, encodes its events and names its routes.

Paths have no `/v1`: the gateway has taken it off.
"""

from __future__ import annotations

from starlette.routing import BaseRoute, Route

from ..http.auth import Auth
from ..http.endpoint import Endpoint
from ..lifetime import Lifetime
from ..turns.timeline import Wire
from . import chat, events, responses, service

WIRES: dict[str, Wire] = {wire.name: wire for wire in (responses.WIRE, chat.WIRE)}


def routes(lifetime: Lifetime, auth: Auth) -> list[BaseRoute]:
    table: list[BaseRoute] = [
        Route(path, Endpoint(lifetime, auth, handler), methods=[method])
        for method, path, handler in (
            *responses.ROUTES,
            *chat.ROUTES,
            *events.ROUTES,
            *service.ROUTES,
        )
    ]
    for path, handler in service.PROBES:
        table.append(Route(path, Endpoint(lifetime, auth, handler, public=True), methods=["GET"]))
    return table
