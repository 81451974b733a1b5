"""Steering: its input, its route and its events."""

from __future__ import annotations

from functools import partial
from typing import Any

from starlette.responses import Response as Reply

from ...errors import ApiError
from ...http.endpoint import RequestContext, json_reply
from ...ledger.format.items import Item, Json
from ...ledger.format.records import Response
from ...settings import Settings
from ...turns.operations import steering
from ...turns.stored import responses
from ..parsing import parse_body
from .items import parse_items
from .tools import as_declared


def parse_input(raw: Any, settings: Settings) -> list[Item]:
    items = parse_items(raw, param="input", max_items=settings.max_items)
    if not items or any(item.listed.get("role") != "user" for item in items):
        message = "Steering takes text, or messages with the role user, as its 'input'."
        raise ApiError("invalid_request", message, param="input")
    return items


def _parse(body: bytes, settings: Settings) -> list[Item]:
    return parse_input(parse_body(body, settings).get("input"), settings)


async def steer(context: RequestContext) -> Reply:
    replica, given = context.replica, context.path("response_id")
    response = (await responses.find(replica, context.caller, given, responses.may_cancel)).response
    items = await context.parsed(partial(_parse, settings=replica.settings))
    id = await steering.steer(replica, response, items)
    replica.spawn(steering.see_through(replica, response))
    return json_reply(accepted(id, response.echo.get("id", given)))


def accepted(id: str, response_id: str) -> Json:
    steer = {"id": id, "previous_response_id": response_id}
    return {"type": "response.steer.accepted", "sequence_number": 0, "steer": steer}


def pending(id: str, response: Response) -> Json:
    stubs = [
        _stub(as_declared(call, response.options)) for call in steering.required_calls(response)
    ]
    waits = {"reason": "waiting_for_required_input", "required_input": stubs}
    return accepted(id, response.id.response) | {"type": "response.steer.pending", **waits}


def _stub(call: Json) -> Json:
    match call["type"]:
        case "mcp_approval_request":
            return {"type": "mcp_approval_response", "approval_request_id": call["id"]}
        case "custom_tool_call":
            return {"type": "custom_tool_call_output", "call_id": call["call_id"]}
    return {"type": "function_call_output", "call_id": call["call_id"], "name": call["name"]}


def failed(steer: Json, code: str, message: str) -> Json:
    error = {"type": "invalid_request_error", "code": code, "message": message}
    return {"type": "response.steer.failed", "sequence_number": 0, "steer": steer, "error": error}
