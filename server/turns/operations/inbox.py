"""The inbox: the once-only requests that a caller may answer. Each can also be withdrawn."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator

from rejoinder.engine import Caller, CheckpointUnreadable

from ...errors import ApiError, quote, unknown_cursor
from ...ledger import paging
from ...ledger.format import fields
from ...ledger.format.pending import PendingRequest
from ...ledger.format.records import Response
from ...ledger.reader import Batch, Ledger
from ..admit.admission import admit
from ..history.rounds import outcome_of
from ..replica import Replica, log
from ..request import Cause, TurnRequest, Withdrawing
from ..run import follow
from ..stored.settled import Decision, own_decision

Listed = tuple[Response, PendingRequest]


async def listed(
    replica: Replica, caller: Caller, after: str | None, *, descending: bool
) -> AsyncIterator[list[Listed]]:
    """The caller's requests past the one named `after`, by when they were asked, in batches."""
    indexes = [fields.inbox(caller.tenant, user=caller.user)]
    if caller.user is not None:
        indexes += [fields.inbox(caller.tenant, role=role) for role in sorted(caller.roles)]
    cursor = None if after is None else await _cursor(replica, caller, after)
    async for entries in paging.batches(replica.store, indexes, cursor, descending=descending):
        ledger = Batch(replica.store)
        found = await asyncio.gather(*(_open(replica, ledger, caller, e.member) for e in entries))
        yield [each for each in found if each is not None]


async def withdraw(replica: Replica, caller: Caller, call_id: str) -> None:
    """Returns once the workflow has been told."""
    ticket = await admit(replica, TurnRequest(Cause.WITHDRAWAL, caller, Withdrawing(call_id)))
    await follow.result(replica, ticket.response, ticket.turn)


async def outcome(
    replica: Replica, caller: Caller, call_id: str
) -> tuple[str | None, Decision | None]:
    """How a request of the caller's inbox was settled, or None while it is open.

    The decision comes with it if that is in the caller's own history.
    """
    link = await replica.ledger.of_call(caller.tenant, call_id)
    request = link.response.request(call_id) if link else None
    if link is None or request is None or not _is_for(replica, caller, link.response, request):
        raise ApiError("not_found", f"Request {quote(call_id)} was not found. It may have expired.")
    while link is not None and (successor := link.successor) is not None:
        link = await replica.ledger.next(link)
        if call_id in successor.settles:
            how = outcome_of(successor, call_id) or "withdrawn"
            if link is None or how == "timed_out":
                return how, None
            return how, await own_decision(replica, caller, link, call_id)
        if link and not link.response.running and not link.response.request(call_id):
            return "withdrawn", None  # by the workflow itself, as when the request lost a race
    return "timed_out" if _has_lapsed(replica, request) else None, None


def _has_lapsed(replica: Replica, request: PendingRequest) -> bool:
    return request.deadline is not None and request.deadline <= replica.store.now()


def _is_for(replica: Replica, caller: Caller, response: Response, request: PendingRequest) -> bool:
    return (
        request.answerable_by(replica.answerer(caller))
        and (request.to is not None or response.visible_to(caller))
        and replica.access.may_use(caller, response.agent)
    )


async def _cursor(replica: Replica, caller: Caller, after: str) -> paging.Cursor:
    """That request may have been answered since, so its time comes from where it was asked."""
    link = await replica.ledger.of_call(caller.tenant, after)
    request = link.response.request(after) if link else None
    if link is None or request is None or not _is_for(replica, caller, link.response, request):
        raise unknown_cursor(after)
    return request.asked_at, after


async def _open(replica: Replica, ledger: Ledger, caller: Caller, call_id: str) -> Listed | None:
    try:
        found = await ledger.open_request(caller.tenant, call_id)
    except CheckpointUnreadable as error:  # one damaged conversation must not close the inbox
        log.error("A request cannot be listed: %s", error, extra={"call_id": call_id})
        return None
    if found is None or found[0].deletions.closing:
        return None
    response, request = found[0].response, found[1]
    wanted = not _has_lapsed(replica, request) and _is_for(replica, caller, response, request)
    return (response, request) if wanted else None
