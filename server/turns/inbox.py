"""The inbox: the once-only requests that a caller may answer. Each can also be withdrawn."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator

from rejoinder.engine import Caller, CheckpointUnreadable

from ..errors import unknown_cursor
from ..ledger import fields, paging
from ..ledger.pending import PendingRequest
from ..ledger.reader import Batch, Ledger
from ..ledger.records import Response
from . import follow
from .admission import admit
from .replica import Replica, log
from .request import Cause, TurnRequest, Withdrawing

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
    lapsed = request.deadline is not None and request.deadline <= replica.store.now()
    return (
        (response, request) if not lapsed and _is_for(replica, caller, response, request) else None
    )
