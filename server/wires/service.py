"""The routes that describe the server: its agents, its health and its figures."""

from __future__ import annotations

from typing import Any

from starlette.responses import Response as Reply

from rejoinder.engine import Workflow
from rejoinder.engine.host import outline

from ..errors import ApiError, quote
from ..http.endpoint import Handler, RequestContext, json_reply
from ..ledger.format.records import CHAT
from .openapi import document


def _model(context: RequestContext, agent: Workflow) -> dict[str, Any]:
    return {
        "id": agent.name,
        "object": "model",
        "created": context.replica.started_at,
        "owned_by": "rejoinder",
        "description": agent.description,
        "versions": context.replica.catalog.versions(agent.name),
        "outline": outline(agent),
        "approvals": _approvals(context, agent),
    }


def _approvals(context: RequestContext, agent: Workflow) -> list[dict[str, Any]]:
    """The tools whose calls this caller may be asked to approve.

    A request names only its tool, so a name that two different tools share is left out.
    """
    answerer, within = context.replica.answerer(context.caller), [agent]
    for each in within:
        within += [part for part in each.parts if part not in within]
    tools = [tool for each in within for tool in getattr(each, "tools_to_approve", ())]
    return [
        {
            "name": tool.spec.name,
            "description": tool.spec.description,
            "parameters": tool.spec.parameters,
            "need": tool.need,
        }
        for tool in {tool.spec.name: tool for tool in tools}.values()
        if all(other is tool for other in tools if other.spec.name == tool.spec.name)
        and (answerer is None or tool.reviewer.to in (None, *answerer.roles))
    ]


async def list_models(context: RequestContext) -> Reply:
    replica, caller = context.replica, context.caller
    models = [_model(context, agent) for agent in replica.served_to(caller)]
    who = {"tenant": caller.tenant, "user": caller.user, "roles": sorted(caller.roles)}
    return json_reply(
        {"object": "list", "data": models, "caller": who if context.auth.enabled else None}
    )


async def model(context: RequestContext) -> Reply:
    name = context.path("model")
    for agent in context.replica.served_to(context.caller):
        if agent.name == name.removesuffix(CHAT):
            return json_reply(_model(context, agent) | {"id": name})
    raise ApiError("not_found", f"There is no agent {quote(name)}.", param="model")


async def health(context: RequestContext) -> Reply:
    return json_reply({"status": "ok"})


async def readiness(context: RequestContext) -> Reply:
    if context.replica.draining:
        raise ApiError("unavailable", "This replica is shutting down.")
    await context.replica.store.ping()
    return json_reply({"status": "ready"})


async def metrics(context: RequestContext) -> Reply:
    if not context.auth.sees_metrics(context.caller):
        raise ApiError(
            "not_allowed",
            "/metrics counts all tenants' turns. It is for a key with no user or with the role "
            "operator, in the server's only tenant or the one in REJOINDER_METRICS_TENANT.",
        )
    body, content_type = context.replica.metrics.render()
    return Reply(body, media_type=content_type)


async def openapi(context: RequestContext) -> Reply:
    return json_reply(document())


ROUTES: list[tuple[str, str, Handler]] = [
    ("GET", "/models", list_models),
    ("GET", "/models/{model}", model),
    ("GET", "/metrics", metrics),
    ("GET", "/openapi.json", openapi),
]
PROBES: list[tuple[str, Handler]] = [
    ("/healthz", health),
    ("/readyz", readiness),
    ("/readiness", readiness),
]
"""These need no caller."""
