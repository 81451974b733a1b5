"""The route table. Paths have no `/v1`: the gateway layer has taken it off."""

from __future__ import annotations

from starlette.routing import BaseRoute, Route

from ..lifetime import Lifetime
from . import conversations, requests, responses, service
from .endpoint import Endpoint, Handler

_CONVERSATION = "/conversations/{conversation_id}"
_API: list[tuple[str, str, Handler]] = [
    ("POST", "/responses", responses.create),
    ("GET", "/responses/{response_id}", responses.retrieve),
    ("DELETE", "/responses/{response_id}", responses.delete),
    ("POST", "/responses/{response_id}/cancel", responses.cancel),
    ("GET", "/responses/{response_id}/input_items", responses.input_items),
    ("GET", "/responses/{response_id}/trace", responses.trace),
    ("POST", "/conversations", conversations.create),
    ("GET", _CONVERSATION, conversations.retrieve),
    ("POST", _CONVERSATION, conversations.update),
    ("DELETE", _CONVERSATION, conversations.delete),
    ("GET", f"{_CONVERSATION}/items", conversations.list_items),
    ("POST", f"{_CONVERSATION}/items", conversations.add_items),
    ("GET", f"{_CONVERSATION}/items/{{item_id}}", conversations.retrieve_item),
    ("DELETE", f"{_CONVERSATION}/items/{{item_id}}", conversations.delete_item),
    ("GET", "/requests", requests.list_requests),
    ("DELETE", "/requests/{call_id}", requests.withdraw),
    ("GET", "/models", service.list_models),
    ("GET", "/models/{model}", service.model),
    ("GET", "/metrics", service.metrics),
    ("GET", "/openapi.json", service.openapi),
]
_PROBES: list[tuple[str, Handler]] = [
    ("/healthz", service.health),
    ("/readyz", service.readiness),
    ("/readiness", service.readiness),
]


def routes(lifetime: Lifetime) -> list[BaseRoute]:
    table: list[BaseRoute] = [
        Route(path, Endpoint(lifetime, handler), methods=[method]) for method, path, handler in _API
    ]
    for path, handler in _PROBES:
        table.append(Route(path, Endpoint(lifetime, handler, public=True), methods=["GET"]))
    return table
