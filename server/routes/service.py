"""The routes that describe the server: its agents, its health and its figures."""

from __future__ import annotations

from typing import Any

from starlette.responses import Response as Reply

from rejoinder.engine import Workflow
from rejoinder.engine.host import outline

from ..protocol.errors import ApiError, quote
from ..protocol.openapi import document
from ..protocol.pauses import CHAT
from ..turns.rules import served_to
from .endpoint import Visit, json_response


def _model(visit: Visit, agent: Workflow) -> dict[str, Any]:
    return {
        "id": agent.name,
        "object": "model",
        "created": visit.replica.started_at,
        "owned_by": "rejoinder",
        "description": agent.description,
        "versions": visit.replica.catalog.versions(agent.name),
        "outline": outline(agent),
    }


async def list_models(visit: Visit) -> Reply:
    replica, caller = visit.replica, visit.caller
    models = [_model(visit, agent) for agent in served_to(replica, caller)]
    who = {"tenant": caller.tenant, "user": caller.user, "roles": sorted(caller.roles)}
    return json_response(
        {"object": "list", "data": models, "caller": who if replica.auth.enabled else None}
    )


async def model(visit: Visit) -> Reply:
    name = visit.request.path_params["model"]
    for agent in served_to(visit.replica, visit.caller):
        if agent.name == name.removesuffix(CHAT):
            return json_response(_model(visit, agent) | {"id": name})
    raise ApiError("not_found", f"There is no agent {quote(name)}.", param="model")


async def health(visit: Visit) -> Reply:
    return json_response({"status": "ok"})


async def readiness(visit: Visit) -> Reply:
    if visit.replica.draining:
        raise ApiError("unavailable", "This replica is shutting down.")
    await visit.replica.store.ping()
    return json_response({"status": "ready"})


async def metrics(visit: Visit) -> Reply:
    if not visit.replica.auth.sees_metrics(visit.caller):
        raise ApiError(
            "not_allowed",
            "/metrics counts all tenants' turns. It is for a key with no user or with the role "
            "operator, whose tenant is REJOINDER_METRICS_TENANT or, if that is unset, may use "
            "every agent.",
        )
    body, content_type = visit.replica.metrics.render()
    return Reply(body, media_type=content_type)


async def openapi(visit: Visit) -> Reply:
    return json_response(document())
