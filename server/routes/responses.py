"""/responses"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any

from starlette.responses import Response as Reply

from ..ledger import fields
from ..ledger.erasure import erase_response
from ..ledger.reader import Link
from ..ledger.records import Response
from ..protocol import ids
from ..protocol.errors import ApiError, quote
from ..protocol.parse import parse_create, parse_page
from ..protocol.pauses import call_item
from ..turns import follow, listing, recovery, rules
from ..turns.admission import Application, Ticket, admit
from ..turns.idempotency import admit_once
from ..turns.locate import Locator
from ..turns.recorder import render_trace
from .endpoint import EventStream, Visit, disconnected, json_response, page_of


async def create(visit: Visit) -> Reply:
    replica, caller, settings = visit.replica, visit.caller, visit.replica.settings
    asked = parse_create(
        await visit.body(), max_depth=settings.max_depth, max_items=settings.max_items
    )
    headers = visit.request.headers
    application = Application(caller, asked, headers.get("traceparent"))
    if key := headers.get("idempotency-key"):
        ticket = await admit_once(replica, application, caller, key)
    else:
        locator = Locator(replica, caller)
        ticket = await admit(replica, application, lambda: locator.locate(asked))

    response, turn = ticket.response, ticket.turn
    tied = turn if settings.cancel_on_disconnect and not asked.background else None
    if asked.stream and not rules.sees_outcome(replica, caller, response):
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


def _reply(visit: Visit, response: Response, **more: Any) -> Reply:
    if not rules.sees_outcome(visit.replica, visit.caller, response):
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
        while not (await asyncio.wait([ending], timeout=visit.replica.settings.heartbeat_seconds))[
            0
        ]:
            yield follow.HEARTBEAT
        yield follow.rebuilt(_receipt(visit, ending.result()))
    except ApiError as error:
        yield follow.interruption(error, 0)
    finally:
        ending.cancel()


async def _find(visit: Visit, *, receipts: bool = False, operators: bool = False) -> Link:
    """The response in the path. One that the caller may not see is one that does not exist."""
    given, caller = visit.request.path_params["response_id"], visit.caller
    id = ids.of_response(given)
    link = await visit.replica.ledger.link(caller.tenant, id) if id else None
    if link is not None and not link.response.deleted and link.response.store:
        is_receipt = receipts and link.response.by == [caller.user]
        is_operator = operators and "operator" in caller.roles
        if link.response.visible_to(caller) or is_receipt or is_operator:
            return link
    raise ApiError("not_found", f"Response {quote(given)} was not found. It may have expired.")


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
    rules.check_streams(replica)
    if not rules.sees_outcome(replica, visit.caller, response):
        return EventStream(replica, _receipt_events(visit, Ticket(response)))
    await follow.check_resumable(replica, response, int(after))
    return EventStream(replica, follow.events(replica, response, None, max(int(after), -1)))


async def cancel(visit: Visit) -> Reply:
    return _reply(visit, await recovery.cancel(visit.replica, (await _find(visit)).response))


async def delete(visit: Visit) -> Reply:
    replica = visit.replica
    response = await recovery.cancel(replica, (await _find(visit)).response)
    await erase_response(replica.store, response)
    replica.checkpoints.forget(response.key)
    return json_response(
        {"id": response.id.response, "object": "response.deleted", "deleted": True}
    )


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
    return json_response({"object": "list", "data": render_trace(response, rows)})
