"""The once-only requests that a caller has answered or withdrawn, and what came of each."""

from __future__ import annotations

from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from typing import Any

from rejoinder.engine import Caller

from ...errors import unknown_cursor
from ...ledger import lists, paging
from ...ledger.failures import fate_of
from ...ledger.format import fields
from ...ledger.format.pending import PendingRequest
from ...ledger.format.records import Response
from ...ledger.reader import Batch, Ledger, Link
from ...stores import IndexEntry
from ..history.rounds import outcome_of
from ..replica import Replica, log
from .lists import Query, Unreadable, read
from .responses import answers_in


@dataclass(slots=True)
class Decision:
    request: PendingRequest
    outcome: str
    answer: Any
    at: float
    response: Response
    """The one that the decision made."""
    status: str
    """Of that response or, if it failed and was resumed, of the one that resumed it."""
    stalled: bool
    """It has failed, and can still be resumed."""


async def decided(replica: Replica, caller: Caller, query: Query) -> AsyncIterator[list[Decision]]:
    """By when they were settled. A key with no user gets the decisions of its whole tenant."""
    query, tenant = replace(query, user=caller.user), caller.tenant
    index, ledger = query.index(fields.SETTLED, tenant), Batch(replica.store)
    cursor = None if query.after is None else await _cursor(replica, tenant, index, query.after)

    async def look_up(_: str, entry: IndexEntry) -> Decision | None:
        call_id, id = lists.read_settled(entry.member)
        link = await ledger.link(tenant, id)
        if link is None or link.response.deleted or link.deletions.closing:
            return None
        wanted = query.matches(link.response.agent, link.response.maker)
        return await _decision(ledger, link, call_id, entry.score) if wanted else None

    async for batch in read(replica, tenant, {index: fields.SETTLED}, cursor, query, look_up):
        for each in batch:
            if isinstance(each, Unreadable):
                log.error("A request cannot be listed: %s", each.error, extra={"entry": each.id})
        yield [each for each in batch if isinstance(each, Decision)]


async def own_decision(
    replica: Replica, caller: Caller, made: Link, call_id: str
) -> Decision | None:
    """The decision that made this response, if `decided` would list it for this caller."""
    response = made.response
    if response.deleted or made.deletions.closing or caller.user not in (None, response.maker):
        return None
    return await _decision(replica.ledger, made, call_id, response.created_at)


async def _cursor(replica: Replica, tenant: str, index: str, after: str) -> paging.Cursor:
    link = await replica.ledger.of_call(tenant, after)
    while link is not None and (successor := link.successor) is not None:
        if after in successor.settles:
            member = lists.settled_member(after, successor.id)
            if (at := await replica.store.score(index, member)) is not None:
                return at, member
            break
        link = await replica.ledger.next(link)
    raise unknown_cursor(after)


async def _decision(ledger: Ledger, link: Link, call_id: str, at: float) -> Decision | None:
    response, parent = link.response, await ledger.parent(link.response)
    request = parent.response.request(call_id) if parent else None
    if parent is None or parent.successor is None or request is None:
        return None
    outcome, answer = outcome_of(parent.successor, call_id) or "withdrawn", None
    if outcome == "answered":
        answer = (await answers_in(ledger, link))(call_id)
    if any(item.response == response.id.own for item in link.deletions.items):
        response = replace(response, options={})  # its reason is hidden with its deleted answer
    return Decision(request, outcome, answer, at, response, *await _status(ledger, link))


async def _status(ledger: Ledger, link: Link) -> tuple[str, bool]:
    while link.response.status == "failed":
        resumed = (fate := await fate_of(ledger, link)).resumed_by
        if resumed is None or (later := await ledger.sibling(resumed, resumed.id.own)) is None:
            return "failed", fate.is_open
        link = later
    return link.response.status, False
