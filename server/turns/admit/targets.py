"""From each kind of target to its place."""

from __future__ import annotations

from rejoinder.engine import Caller
from rejoinder.engine.host import turn_of

from ...errors import ApiError, quote
from ...ledger.format.ids import Id
from ...ledger.format.pending import PendingRequest
from ...ledger.format.records import Response
from ...ledger.format.traces import of_type
from ...ledger.reader import Link
from ...ledger.steering import Queue
from .. import refusals
from ..history.rounds import NewInput, rounds
from ..place import Place
from ..replica import Replica
from ..request import (
    AfterResponse,
    ByHistory,
    Cause,
    InConversation,
    Lapsed,
    Resuming,
    Steered,
    TurnRequest,
    Withdrawing,
)
from .chats import locate_chat
from .locate import Locator
from .resuming import place_to_resume


async def locate(replica: Replica, request: TurnRequest) -> Place:
    place = await _place_of(replica, request)
    if place.outside or (seen := place.seen) is None or seen.broken:
        return place
    link = place.at if place.parent is seen else await replica.ledger.link(seen.tenant, seen.id)
    if link is not None and link.steering is not None:
        # These were sent while the response ran, and so before any of its requests was shown.
        queued, place.shown = Queue(link.steering).items(), ()
        place.input.items[:0] = queued
        place.input.messages[:0] = [item.message for item in queued if item.message]
    return place


async def _place_of(replica: Replica, request: TurnRequest) -> Place:
    locator = Locator(replica, request.caller)
    match request.target:
        case ByHistory(name):
            return await locate_chat(replica, locator, request, name)
        case AfterResponse(id):
            return await locator.by_previous(id, rounds(request.items))
        case InConversation(id):
            return await locator.by_conversation(id, rounds(request.items))
        case Withdrawing(call_id):
            place = await _pending_at(replica, locator, request.caller, call_id)
            place = place or await _stalled_at(replica, locator, request.caller, call_id)
            if place is None:
                raise ApiError("not_found", f"No request {quote(call_id)} is pending.")
            return place
        case Resuming(id):
            return await place_to_resume(replica, request.caller, id)
        case Steered(id):
            link = await _not_continued(replica, request.caller.tenant, id)
            return Place(request.cause, at=link, seen=link.response)
        case Lapsed(id, time_out):
            link = await _not_continued(replica, request.caller.tenant, id)
            return Place(request.cause, at=link, seen=link.response, time_out=time_out)


async def _not_continued(replica: Replica, tenant: str, id: Id) -> Link:
    link = await replica.ledger.link(tenant, id)
    if link is not None and link.successor is not None:
        raise refusals.already_continued(link)
    if link is None or not link.response.can_go_on:  # its checkpoint may be about to be removed
        raise ApiError("not_found", f"Response {id.response} has been deleted.")
    return link


def _may_withdraw(
    replica: Replica, caller: Caller, response: Response, request: PendingRequest
) -> bool:
    """Whoever may answer a request, or see its conversation, may withdraw it."""
    is_approver = request.to is not None and request.answerable_by(replica.answerer(caller))
    entitled = is_approver or response.visible_to(caller)
    return entitled and replica.access.may_use(caller, response.agent)


async def _pending_at(
    replica: Replica, locator: Locator, caller: Caller, call_id: str
) -> Place | None:
    """Where a request can be withdrawn. The inbox lists by the same lookup, so the two agree."""
    while found := await replica.ledger.open_request(caller.tenant, call_id):
        link, request = found
        if not _may_withdraw(replica, caller, link.response, request):
            break
        if link.successor is None:
            return Place(Cause.WITHDRAWAL, NewInput(), link, seen=link.response, withdraw=call_id)
        await locator.next_ended(link)  # another turn is running on its line
    return None


async def _stalled_at(
    replica: Replica, locator: Locator, caller: Caller, call_id: str
) -> Place | None:
    """Where to give up a turn that failed after this request was settled, if it is still stalled.

    The walk has two parts. It first finds the response that settled the request, which names the
    turn that it set going. It then goes on to the end of the line, while that turn stays stalled.
    If another of the turn's requests is settled on the way, only that one can give the turn up.
    """
    link = await replica.ledger.of_call(caller.tenant, call_id)
    stalled: set[str] | None = None
    while link is not None and (successor := link.successor) is not None:
        if stalled is None:
            request = link.response.request(call_id)
            if request is None or not _may_withdraw(replica, caller, link.response, request):
                return None
        if (link := await locator.next_ended(link)) is None:
            return None
        settled = (*successor.settles, *link.response.woken_by)
        if stalled is not None and settled:
            stalled -= set((await _turns_by_wait(replica, link.response)).values())
        elif call_id in settled:
            turn = (await _turns_by_wait(replica, link.response)).get(call_id)
            stalled = {turn} if turn else set(link.response.turns)  # A deleted one has no trace.
        if stalled is not None and not (stalled := stalled & set(link.response.stalled_turns)):
            return None
    if link is None or stalled is None or not link.response.can_go_on:
        return None
    return Place(Cause.WITHDRAWAL, at=link, seen=link.response, give_up=sorted(stalled))


async def _turns_by_wait(replica: Replica, response: Response) -> dict[str, str]:
    """For each wait that a response settled, the turn that had been waiting."""
    answers = of_type(await replica.ledger.trace(response), "answer")
    return {answer["call_id"]: turn_of(answer["address"]) for answer in answers}
