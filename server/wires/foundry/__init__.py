"""The Responses API as a hosted agent of Microsoft Foundry serves it.

There the gateway mints the ids. A response's id becomes an alias of ours, and a conversation's is a
name from which ours is derived. Each response keeps the gateway's words in its `echo`.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from functools import partial, wraps

from orjson import dumps
from starlette.responses import Response as Reply

from ...errors import ApiError
from ...http.endpoint import Handler, RequestContext, json_reply
from ...http.fields import identifier, mapping, optional, string
from ...http.replies import serve_turn
from ...ledger import directory
from ...ledger.format import ids
from ...ledger.format.items import Json
from ...ledger.format.records import CHAT, Response
from ...turns.admit.idempotency import by_alias
from ...turns.request import AfterResponse, InConversation, TurnRequest
from ...turns.stored.conversations import Conversations
from ...turns.stored.responses import may_retrieve
from ..parsing import parse_body
from ..responses.compact import read_compaction, serve_compaction
from ..responses.parse import turn_request
from ..responses.render import render_response

Routes = Iterable[tuple[str, str, Handler]]

_LONGEST_ID = 256


def behind_gateway(routes: Routes) -> Routes:
    """The same routes of the Responses API, taking the gateway's ids as well as ours."""
    with_ids_in_body = {("POST", "/responses"): create, ("POST", "/responses/compact"): compact}
    for method, path, handler in routes:
        yield method, path, with_ids_in_body.get((method, path)) or _translating(handler)


async def create(context: RequestContext) -> Reply:
    request = await context.parsed(partial(_parse, context))
    if alias := context.request.headers.get("x-agent-response-id"):
        if len(alias) > _LONGEST_ID or "/" in alias:
            message = f"x-agent-response-id has a slash, or over {_LONGEST_ID} characters."
            raise ApiError("invalid_request", message)
        request.alias = request.echo["id"] = alias
    await _translate_target(context, request)

    def reply(response: Response) -> Reply:
        return json_reply(render_response(replace(response, echo=request.echo)))

    return await serve_turn(context, request, reply, partial(_renamed, alias) if alias else None)


async def compact(context: RequestContext) -> Reply:
    request = await read_compaction(context)
    await _translate_target(context, request)
    return await serve_compaction(context, request)


async def _translate_target(context: RequestContext, request: TurnRequest) -> None:
    match request.target:
        case AfterResponse(given):
            found = await _by_alias(context, given)
            ours = found.id.response if found else given
            request.target, request.echo["previous_response_id"] = AfterResponse(ours), given
        case InConversation(given):
            ours = _conversation_id(context, given)
            if ours != given:
                await Conversations(context.replica, context.caller).make_sure_of(ours)
            request.target, request.echo["conversation"] = InConversation(ours), {"id": given}


def _parse(context: RequestContext, body: bytes) -> TurnRequest:
    raw = parse_body(body, context.replica.settings)
    if raw.get("conversation") is not None:  # the gateway may send the last response's id too
        raw.pop("previous_response_id", None)
    request = turn_request(raw, context.caller, context.replica.settings)
    reference = optional(mapping, raw.get("agent_reference"), "agent_reference")
    name = None if reference is None else identifier(reference.get("name"), "agent_reference.name")
    session = optional(string, raw.get("agent_session_id"), "agent_session_id")
    echo: Json = {
        "model": request.model,
        "agent_reference": reference and _strings_of(reference),
        "agent_session_id": session or os.environ.get("FOUNDRY_AGENT_SESSION_ID"),
    }
    request.echo = {field: value for field, value in echo.items() if value}
    request.model = _agent(context, name, request.model)
    return request


def _strings_of(reference: Json) -> Json:
    given = (name for name in ("type", "name", "version") if reference.get(name) is not None)
    return {name: string(reference[name], f"agent_reference.{name}") for name in given}


def _agent(context: RequestContext, referred: str | None, model: str | None) -> str | None:
    """The agent to run, or None for the one that is continued or the only one served.

    Either name may be that of a deployment in Foundry, and so match nothing that is served here.
    """
    served = [agent.name for agent in context.replica.served_to(context.caller)]
    if model is not None and model.removesuffix(CHAT) in served and referred not in served:
        return model
    if referred is None or len(served) == 1:
        return None
    return model if model == referred + CHAT else referred


def _renamed(alias: str, response: Response, batch: bytes) -> bytes:
    """A request that joins an earlier one gets its events, under the id that it was given."""
    logged = response.echo.get("id", response.id.response)
    if logged == alias:
        return batch
    old, new = (b'"response":{"id":%b' % dumps(id) for id in (logged, alias))
    return batch.replace(old, new)


async def _by_alias(context: RequestContext, given: str) -> Response | None:
    ours = await by_alias(context.replica, context.caller.tenant, given)
    link = ours and await context.replica.ledger.link(context.caller.tenant, ours)
    return link.response if link and may_retrieve(context.caller, link.response) else None


def _conversation_id(context: RequestContext, given: str) -> str:
    if ids.of_conversation(given):
        return given
    return f"conv_{directory.named_conversation(context.caller, given)}"


def _translating(handler: Handler) -> Handler:
    @wraps(handler)
    async def translate(context: RequestContext) -> Reply:
        path = context.request.path_params
        if (given := path.get("conversation_id")) is not None:
            ours = path["conversation_id"] = _conversation_id(context, given)
            return _under(given, [ours], await handler(context))
        if (given := path.get("response_id")) and (found := await _by_alias(context, given)):
            ours = path["response_id"] = found.id.response
            return _under(given, [ours, found.echo.get("id", ours)], await handler(context))
        return await handler(context)

    return translate


def _under(given: str, other_ids: list[str], reply: Reply) -> Reply:
    """If the reply is an object with one of `other_ids`, give it the id that the client used."""
    body = bytes(getattr(reply, "body", b""))
    for start in (b'{"id":%b' % dumps(id) for id in other_ids):
        if body.startswith(start):
            body = b'{"id":%b%b' % (dumps(given), body.removeprefix(start))
            return Reply(body, media_type="application/json")
    return reply
