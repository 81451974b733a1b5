"""Resuming a failure by its id, from beside its chat."""

from __future__ import annotations

from rejoinder.engine import Caller

from ...errors import ApiError
from ...ledger.failures import broken_calls, fate_of
from ...ledger.reader import Ledger, Link
from .. import refusals
from ..history.rounds import NOTHING
from ..place import Place
from ..replica import Replica
from ..request import Cause
from ..stored.responses import find, may_inspect


async def place_to_resume(replica: Replica, caller: Caller, given: str) -> Place:
    """Where a failure can be resumed. If it already has been, twins.py then joins that response."""
    link = await find(replica, caller, given, may_inspect)
    failed = link.response
    if failed.running:
        raise refusals.in_progress(failed, caller)
    if failed.status != "failed":
        message = f"Only a failed response can be resumed, and this one is {failed.status}."
        raise ApiError("invalid_request", message)
    fate = await fate_of(replica.ledger, link)
    at = fate.at
    if at.successor is not None and (fate.resumed_by is None or at.successor.sent != NOTHING):
        by = failed.id.sibling(at.successor.id).response
        message = f"This failure has been given up or overtaken by {by}, and cannot be resumed."
        raise ApiError("already_continued", message, response_id=by)
    if at.response.running:
        raise refusals.in_progress(at.response, caller)
    if not at.response.can_go_on:
        raise ApiError("not_found", "The response that had this failure last has been deleted.")
    return Place(Cause.OPERATOR, at=at, seen=failed, resume_only=broken_calls(failed))


async def next_response(ledger: Ledger, link: Link) -> str | None:
    """The id of the response in which steering, or a cause outside the chat, continued this one."""
    if link.response.status == "failed" and link.successor is not None:
        resumed = (await fate_of(ledger, link)).resumed_by
        if resumed is not None and resumed.from_outside:
            return resumed.id.response
    if link.successor is not None and (link.successor.outside or link.steering):
        return link.response.id.sibling(link.successor.id).response
    return None
