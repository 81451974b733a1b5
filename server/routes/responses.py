"""/responses"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from starlette.responses import Response as Reply

from rejoinder.engine import CheckpointUnreadable

from ..ledger import fields
from ..ledger.erasure import erase_response, erase_unreadable
from ..ledger.reader import Link
from ..ledger.records import Response
from ..protocol import ids
from ..protocol.errors import ApiError, quote
from ..protocol.history import answers_in
from ..protocol.parse import Create, parse_create, parse_page
from ..protocol.pauses import call_item
from ..stores import Key
from ..turns import follow, listing, recovery, rules
from ..turns.admission import Application, Ticket, admit
from ..turns.idempotency import admit_once
from ..turns.locate import Locator
from ..turns.recorder import render_trace
from .bodies import parsed
from .endpoint import EventStream, Visit, disconnected, json_response, page_of


async def create(visit: Visit) -> Reply:
    replica, caller, settings = visit.replica, visit.caller, visit.replica.settings
    parse = partial(parse_create, max_depth=settings.max_depth, max_items=settings.max_items)
    asked = await parsed(visit, parse)
    with rules.stream_slot(replica) if asked.stream else nullcontext():
        ticket = await _admit(visit, asked)

    response, turn = ticket.response, ticket.turn
    tied = turn if settings.cancel_on_disconnect and not asked.background else None
    if asked.stream and not response.visible_to(caller):
        return EventStream(replica, _receipt_events(visit, ticket))
    if asked.stream:
        return EventStream(
            replica, follow.events(replica, response, turn), tied.cancel if tied else None
        )
    if asked.background:
        return _reply(visit, response if turn else await follow.so_far(replica, response))
    if tied is None:
        return _reply(visit, await follow.result(replica, response, turn))
    watcher = asyncio.create_task(disconnected(visit.request.receive))
    watcher.add_done_callback(lambda task: None if task.cancelled() else tied.cancel())
    try:
        return _reply(visit, await follow.result(replica, response, turn))
    finally:
        watcher.cancel()


async def _admit(visit: Visit, asked: Create) -> Ticket:
    replica, caller, headers = visit.replica, visit.caller, visit.request.headers
    application = Application(caller, asked, headers.get("traceparent"))
    if key := headers.get("idempotency-key"):
        return await admit_once(replica, application, caller, key)
    return await admit(replica, application, partial(Locator(replica, caller).locate, asked))


def _reply(visit: Visit, response: Response, **more: Any) -> Reply:
    if not response.visible_to(visit.caller):
        return json_response(_receipt(visit, response).render())
    return json_response(response.render() | more if more else response.render())


def _receipt(visit: Visit, response: Response) -> Response:
    """All that an approver sees of the turn that their answer began."""
    output = [{"type": "message", "agent": response.agent, "text": "Your answer was recorded."}]
    output += [
        call_item(request, mcp_approvals=visit.replica.settings.mcp_approvals)
        for request in response.waiting
        if request.to is not None and request.answerable_by(visit.caller)
    ]
    return replace(
        response,
        status="completed" if response.status == "incomplete" else response.status,
        output=[] if response.running else output,
        error=response.error and "The answer was recorded, and then the run failed. Send it again.",
        options={},
        usage=None,
        previous=None,
        in_conversation=False,
    )


async def _receipt_events(visit: Visit, ticket: Ticket) -> AsyncIterator[bytes]:
    ending = asyncio.ensure_future(follow.result(visit.replica, ticket.response, ticket.turn))
    try:
        while True:
            await asyncio.wait([ending], timeout=visit.replica.settings.heartbeat_seconds)
            if ending.done():
                break
            yield follow.HEARTBEAT
        yield follow.rebuilt(_receipt(visit, ending.result()))
    except ApiError as error:
        yield follow.interruption(error, 0)
    finally:
        ending.cancel()


async def _find(
    visit: Visit, *, receipts: bool = False, operators: bool = False, unstored: bool = False
) -> Link:
    """The response in the path. One that the caller may not see is one that does not exist."""
    given, caller = visit.request.path_params["response_id"], visit.caller
    id = ids.of_response(given)
    link = await visit.replica.ledger.link(caller.tenant, id) if id else None
    if link is not None and not link.response.deleted and (link.response.store or unstored):
        is_receipt = receipts and link.response.by == [caller.user]
        is_operator = operators and "operator" in caller.roles
        if link.response.visible_to(caller) or is_receipt or is_operator:
            return link
    raise _missing(given)


def _missing(given: str) -> ApiError:
    return ApiError("not_found", f"Response {quote(given)} was not found. It may have expired.")


async def retrieve(visit: Visit) -> Reply:
    replica, query = visit.replica, visit.request.query_params
    link = await _find(visit, receipts=True)
    response = link.response
    if query.get("stream", "").lower() not in ("true", "1"):
        more = {}
        if link.successor is not None and link.successor.outside:
            more["next_response_id"] = response.id.sibling(link.successor.id).response
        return _reply(visit, await follow.so_far(replica, response), **more)
    after = query.get("starting_after") or "-1"
    if not (after.isascii() and after.removeprefix("-").isdecimal() and len(after) < 16):
        message = f"starting_after is a sequence number, not {quote(after)}."
        raise ApiError("invalid_request", message, param="starting_after")
    with rules.stream_slot(replica):
        if not response.visible_to(visit.caller):
            return EventStream(replica, _receipt_events(visit, Ticket(response)))
        await follow.check_resumable(replica, response, int(after))
    return EventStream(replica, follow.events(replica, response, None, max(int(after), -1)))


async def cancel(visit: Visit) -> Reply:
    response = (await _find(visit, unstored=True)).response
    turn = visit.replica.turns.get(response.id)
    ended = await recovery.cancel(visit.replica, response)
    if turn is not None and not response.store:  # only its turn has what it said
        ended = await follow.result(visit.replica, response, turn)
    return _reply(visit, ended)


async def delete(visit: Visit) -> Reply:
    replica, tenant = visit.replica, visit.caller.tenant
    given = visit.request.path_params["response_id"]
    if (id := ids.of_response(given)) is None:
        raise _missing(given)
    try:
        response = await recovery.cancel(replica, (await _find(visit)).response)
        await erase_response(replica.store, response)
    except CheckpointUnreadable:
        if await _is_anothers(visit, id):
            raise _missing(given) from None
        await erase_unreadable(replica.store, tenant, id)
    replica.checkpoints.forget(Key(tenant, id.conversation))
    return json_response({"id": given, "object": "response.deleted", "deleted": True})


async def _is_anothers(visit: Visit, id: ids.Id) -> bool:
    """Where the damage has taken the owner's name too, anyone of the tenant may clear it away."""
    tenant = visit.caller.tenant
    data = await visit.replica.ledger.field(tenant, id.conversation, fields.RESPONSE + id.own)
    try:
        return data is None or not Response.load(tenant, id, data).visible_to(visit.caller)
    except CheckpointUnreadable:
        return False


async def input_items(visit: Visit) -> Reply:
    page = parse_page(visit.request.query_params)
    response = (await _find(visit)).response
    return page_of(await listing.input_items(visit.replica, response), page)


async def trace(visit: Visit) -> Reply:
    ledger, caller = visit.replica.ledger, visit.caller
    response = (await _find(visit, operators=True)).response
    if caller.user is not None and "operator" not in caller.roles:
        raise ApiError(
            "not_allowed", "A trace is for a key with no user, or with the role operator."
        )
    unfinished = response.running and await ledger.unfinished(response.tenant, response.id)
    if unfinished:
        rows = [row for commit in unfinished.commits for row in commit.get("trace", ())]
    else:
        rows = await ledger.listed(response, fields.TRACE)
    events = render_trace(response, rows)
    if answers := [event for event in events if event.get("outcome") == "answered"]:
        outputs, words = answers_in(await ledger.listed(response, fields.INPUT))
        for event in answers:
            event["answer"] = outputs.get(event["call_id"], words)
    return json_response({"object": "list", "data": events})
