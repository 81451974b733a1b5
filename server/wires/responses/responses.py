"""/responses"""

from __future__ import annotations

from functools import partial

from starlette.responses import Response as Reply

from ...errors import ApiError, quote
from ...http.body import parse_json
from ...http.endpoint import RequestContext, json_reply
from ...http.fields import boolean, optional
from ...http.paging import page_of, parse_page
from ...http.replies import EventStream, serve_turn
from ...ledger.format.records import Response
from ...ledger.reader import Link
from ...turns import limits
from ...turns.admit.resuming import next_response
from ...turns.request import Cause, Resuming, TurnRequest
from ...turns.run import follow, recovery
from ...turns.stored import listing, responses
from ...turns.stored.receipts import as_seen_by, events_for
from .events import WIRE
from .parse import parse_create
from .render import render_response


async def create(context: RequestContext) -> Reply:
    parse = partial(parse_create, caller=context.caller, settings=context.replica.settings)
    return await serve_turn(context, await context.parsed(parse), _reply)


def _reply(response: Response) -> Reply:
    return json_reply(render_response(response))


async def _find(context: RequestContext, may: responses.May = responses.may_read) -> Link:
    return await responses.find(context.replica, context.caller, context.path("response_id"), may)


async def retrieve(context: RequestContext) -> Reply:
    replica, caller = context.replica, context.caller
    link = await _find(context, responses.may_retrieve)
    response = link.response
    if context.request.query_params.get("stream", "").lower() in ("true", "1"):
        return await _stream(context, response)
    body = render_response(as_seen_by(replica, caller, await follow.so_far(replica, response)))
    if response.visible_to(caller) and (following := await next_response(replica.ledger, link)):
        body["next_response_id"] = following
    return json_reply(body)


async def _stream(context: RequestContext, response: Response) -> Reply:
    replica, caller = context.replica, context.caller
    after = context.request.query_params.get("starting_after") or "-1"
    if not (after.isascii() and after.removeprefix("-").isdecimal() and len(after) < 16):
        message = f"starting_after is a sequence number, not {quote(after)}."
        raise ApiError("invalid_request", message, param="starting_after")
    position = max(int(after) + 1, 0) if response.visible_to(caller) else 0
    with limits.stream_slot(replica):
        await follow.check_resumable(replica, response, WIRE, position)
    events = events_for(replica, caller, response, None, WIRE, position)
    return EventStream(replica, WIRE, events, position=position)


async def cancel(context: RequestContext) -> Reply:
    link = await _find(context, responses.may_cancel)
    return _reply(await recovery.cancel(context.replica, link.response))


async def resume(context: RequestContext) -> Reply:
    def parse(data: bytes) -> TurnRequest:
        body = parse_json(data, max_depth=context.replica.settings.max_depth) if data else {}
        request = TurnRequest(Cause.OPERATOR, context.caller, Resuming(context.path("response_id")))
        request.stream = bool(optional(boolean, body.get("stream"), "stream"))
        request.background = bool(optional(boolean, body.get("background"), "background"))
        return request

    return await serve_turn(context, await context.parsed(parse), _reply)


async def delete(context: RequestContext) -> Reply:
    given = context.path("response_id")
    await responses.delete(context.replica, context.caller, given)
    return json_reply({"id": given, "object": "response.deleted", "deleted": True})


async def input_items(context: RequestContext) -> Reply:
    page, link = parse_page(context.request.query_params), await _find(context)
    items, deleted = await listing.input_items(context.replica, link.response), link.deletions.ids
    return json_reply(page_of([item for item in items if item["id"] not in deleted], page))


async def trace(context: RequestContext) -> Reply:
    events = await responses.trace(context.replica, context.caller, context.path("response_id"))
    return json_reply({"object": "list", "data": events})
