"""/requests"""

from __future__ import annotations

import math
from collections.abc import Iterator

from starlette.responses import Response as Reply

from rejoinder.engine import Caller

from ...http.endpoint import RequestContext, json_reply
from ...http.fields import choice
from ...http.paging import parse_filters, parse_page
from ...ledger.format.items import Json
from ...ledger.format.pending import PendingRequest
from ...ledger.format.records import Response
from ...turns.admit.draft import reason_given
from ...turns.operations import inbox
from ...turns.stored import settled
from .lists import page_from, query_of


async def list_requests(context: RequestContext) -> Reply:
    replica, caller, given = context.replica, context.caller, context.request.query_params
    page, filters = parse_page(given), parse_filters(given, "status", "agent", "kind", "q")
    status = choice(filters.get("status", "open"), "status", ("open", "settled"))
    exact = {name: filters[name] for name in ("agent", "kind") if name in filters}
    words = filters.get("q", "").casefold().split()

    def if_wanted(entry: Json) -> Json | None:
        text = _searched(entry) if words else ""
        return entry if exact.items() <= entry.items() and all(w in text for w in words) else None

    if status == "settled":
        decisions = settled.decided(replica, caller, query_of(page, filters))
        return await page_from(decisions, page, lambda each: if_wanted(_settled(caller, each)))
    pending = inbox.listed(replica, caller, page.after, descending=page.descending)
    return await page_from(pending, page, lambda each: if_wanted(_entry(caller, *each)))


def _searched(entry: Json) -> str:
    named = [entry[name] for name in ("id", "agent", "kind", "prompt", "asked_by", "request")]
    return " ".join(_values(named)).casefold()


def _values(tree: object) -> Iterator[str]:
    if isinstance(tree, dict | list):
        for each in tree.values() if isinstance(tree, dict) else tree:
            yield from _values(each)
    elif tree is not None:
        yield str(tree)


def _settled(caller: Caller, decision: settled.Decision) -> Json:
    response = decision.response
    return _entry(caller, response, decision.request) | {
        "status": "settled",
        "outcome": decision.outcome,
        "answer": decision.answer,
        "settled_by": response.maker,
        "settled_at": int(decision.at),
        "response_id": response.id.response,
        "response_status": decision.status,
        "stalled": decision.stalled,
        "reason": reason_given(response),
    }


def _entry(caller: Caller, response: Response, request: PendingRequest) -> Json:
    return {
        "id": request.id,
        "object": "request",
        "call_id": request.id,
        "agent": response.agent,
        **request.details(),
        "status": "open",
        "asked_by": request.asked_by,
        "to": request.to,
        "exclude": request.exclude,
        "created_at": int(request.asked_at),
        "expires_at": request.deadline and math.ceil(request.deadline),
        "response_id": response.id.response if response.visible_to(caller) else None,
    }


async def retrieve(context: RequestContext) -> Reply:
    """Of someone else's decision it tells only the outcome: never who made it, or the answer."""
    caller, id = context.caller, context.path("call_id")
    outcome, own = await inbox.outcome(context.replica, caller, id)
    reply = {"id": id, "object": "request", "status": "settled" if outcome else "open"}
    return json_reply(reply | {"outcome": outcome, "decision": own and _settled(caller, own)})


async def withdraw(context: RequestContext) -> Reply:
    await inbox.withdraw(context.replica, context.caller, call_id := context.path("call_id"))
    return json_reply({"id": call_id, "object": "request.deleted", "deleted": True})
