"""/requests: the inbox of once-only requests that a caller may answer."""

from __future__ import annotations

import asyncio
import math
from collections.abc import AsyncIterator
from heapq import merge
from typing import Any

from starlette.responses import Response as Reply

from rejoinder.engine import CheckpointUnreadable

from ..ledger import fields
from ..ledger.reader import Batch, Ledger
from ..ledger.records import Response
from ..protocol.parse import Page, parse_page
from ..protocol.pauses import Waiting
from ..protocol.response import render_page
from ..stores import Hint, Store
from ..turns import outside
from ..turns.replica import log
from .endpoint import Visit, json_response, unknown_cursor

_BATCH = 100


def _is_for(visit: Visit, response: Response, request: Waiting) -> bool:
    replica, caller = visit.replica, visit.caller
    return (
        request.answerable_by(replica.answerer(caller))
        and (request.to is not None or response.visible_to(caller))
        and replica.auth.may_use(caller, response.agent)
    )


async def list_requests(visit: Visit) -> Reply:
    query = visit.request.query_params
    page = parse_page(query)
    wanted = {name: query[name] for name in ("agent", "kind") if query.get(name)}
    listed: list[dict[str, Any]] = []
    async for batch in _candidates(visit, page):
        ledger = Batch(visit.replica.store)
        entries = await asyncio.gather(*(_entry(visit, ledger, hint.member) for hint in batch))
        listed += [entry for entry in entries if entry and wanted.items() <= entry.items()]
        if len(listed) > page.limit:
            break
    return json_response(render_page(listed[: page.limit], len(listed) > page.limit))


async def _candidates(visit: Visit, page: Page) -> AsyncIterator[list[Hint]]:
    """The entries of the caller's inboxes past the cursor, in order, a batch at a time."""
    replica, caller = visit.replica, visit.caller
    indexes = [fields.inbox(caller.tenant, user=caller.user)]
    if caller.user is not None:
        indexes += [fields.inbox(caller.tenant, role=role) for role in caller.roles]
    sign = -1 if page.descending else 1
    last: tuple[float, str] | None = None
    if page.after is not None:
        # The cursor may have been answered since, so its time comes from where it was asked.
        link = await replica.ledger.of_call(caller.tenant, page.after)
        request = link.response.request(page.after) if link else None
        if link is None or request is None or not _is_for(visit, link.response, request):
            raise unknown_cursor(page.after)
        last = request.asked_at, page.after

    def order(hint: Hint) -> tuple[float, str]:
        return hint.score, hint.member

    while True:
        pages = [await _next_page(replica.store, index, last, sign) for index in indexes]
        batch = list(merge(*pages, key=order, reverse=page.descending))[:_BATCH]
        if not batch:
            return
        yield batch
        last = order(batch[-1])


async def _next_page(
    store: Store, index: str, last: tuple[float, str] | None, sign: int
) -> list[Hint]:
    """At least a batch of an index's entries past `last`, if it has so many."""
    edge = last[0] if last else -sign * math.inf
    low, high = (edge, math.inf) if sign > 0 else (-math.inf, edge)
    size = _BATCH + (await store.count(index, edge, edge) if last else 0)
    offset = 0 if sign > 0 else max(0, await store.count(index, low, high) - size)
    hints = (await store.hinted(index, low, high, limit=size, offset=offset))[::sign]
    if last is None:
        return hints
    return [
        h for h in hints if ((h.score, h.member) > last if sign > 0 else (h.score, h.member) < last)
    ]


async def _entry(visit: Visit, ledger: Ledger, call_id: str) -> dict[str, Any] | None:
    try:
        found = await ledger.open_request(visit.caller.tenant, call_id)
    except CheckpointUnreadable as error:  # one damaged conversation must not close the inbox
        log.error("A request cannot be listed: %s", error, extra={"call_id": call_id})
        return None
    if found is None:
        return None
    response, request = found[0].response, found[1]
    lapsed = request.deadline is not None and request.deadline <= visit.replica.store.now()
    if lapsed or not _is_for(visit, response, request):
        return None
    return {
        "id": call_id,
        "object": "request",
        "call_id": call_id,
        "agent": response.agent,
        **request.details(),
        "to": request.to,
        "created_at": int(request.asked_at),
        "expires_at": request.deadline and math.ceil(request.deadline),
        "response_id": response.id.response if response.visible_to(visit.caller) else None,
    }


async def withdraw(visit: Visit) -> Reply:
    call_id = visit.request.path_params["call_id"]
    await outside.withdraw(visit.replica, visit.caller, call_id)
    return json_response({"id": call_id, "object": "request.deleted", "deleted": True})
