"""/requests"""

from __future__ import annotations

import math

from starlette.responses import Response as Reply

from rejoinder.engine import Caller

from ...http.endpoint import RequestContext, json_reply
from ...http.paging import first_page, parse_page
from ...ledger.items import Json
from ...ledger.pending import PendingRequest
from ...ledger.records import Response
from ...turns import inbox


async def list_requests(context: RequestContext) -> Reply:
    query, caller = context.request.query_params, context.caller
    page = parse_page(query)
    wanted = {name: query[name] for name in ("agent", "kind") if query.get(name)}
    found: list[Json] = []
    async for batch in inbox.listed(
        context.replica, caller, page.after, descending=page.descending
    ):
        entries = (_entry(caller, *each) for each in batch)
        found += [entry for entry in entries if wanted.items() <= entry.items()]
        if len(found) > page.limit:
            break
    return json_reply(first_page(found, page))


def _entry(caller: Caller, response: Response, request: PendingRequest) -> Json:
    return {
        "id": request.id,
        "object": "request",
        "call_id": request.id,
        "agent": response.agent,
        **request.details(),
        "to": request.to,
        "created_at": int(request.asked_at),
        "expires_at": request.deadline and math.ceil(request.deadline),
        "response_id": response.id.response if response.visible_to(caller) else None,
    }


async def withdraw(context: RequestContext) -> Reply:
    await inbox.withdraw(context.replica, context.caller, call_id := context.path("call_id"))
    return json_reply({"id": call_id, "object": "request.deleted", "deleted": True})
