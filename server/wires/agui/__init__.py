"""AG-UI.

A request is shown as a call of `request_info`, and as an interrupt that is bound to that call. When
it is answered, the run begins with the call's result. So the client's messages hold all that a
Responses client's would, and the same rules find its place.
"""

from __future__ import annotations

from functools import partial

from starlette.responses import Response as Reply

from ...errors import ApiError, unknown_call
from ...http.endpoint import Handler, RequestContext
from ...http.replies import begin_turn, serve_turn
from ...ledger.format.records import Response
from ...turns.admit.draft import empty_response
from ...turns.request import Cause, TurnRequest, Withdrawing
from ...turns.run import follow
from ...turns.stored.receipts import as_seen_by
from .events import WIRE, Envelope, as_one_run, run_error
from .parse import RunInput, parse_run

__all__ = ["ROUTES", "WIRE"]

_OF_A_RESUME = ("invalid_answer", "unknown_call_id", "already_continued")
"""A `resume` that is refused ends in `RUN_ERROR`. Any other refusal is an HTTP error."""


async def run(context: RequestContext) -> Reply:
    caller, settings = context.caller, context.replica.settings
    parse = partial(parse_run, agent=context.path("agent"), caller=caller, settings=settings)
    given = await context.parsed(parse)
    try:
        return await _serve(context, given)
    except ApiError as error:
        if error.code not in _OF_A_RESUME:
            raise
        return _whole(Envelope(given.thread, given.run).around(run_error(error)))


async def _serve(context: RequestContext, given: RunInput) -> Reply:
    """Each withdrawal is a turn of its own. Answers go first, as a withdrawal may end their run."""
    envelope = Envelope(given.thread, given.run, given.answers)
    ended: list[Response] = []
    for call_id in given.cancelled:
        await _insist_known(context, call_id)
    if given.cancelled and given.answers:
        ended.append(await _run_through(context, given.request))
    for call_id in given.cancelled:
        response = await _withdraw(context, call_id)
        if response is not None and all(response.depth > each.depth for each in ended):
            ended.append(response)
    if not given.cancelled or (given.has_message and not given.answers):
        return await serve_turn(context, given.request, None, envelope.dress)
    nothing = empty_response(given.request, context.replica.store.now())
    return _whole(envelope.around(as_one_run(ended or [nothing])))


async def _insist_known(context: RequestContext, call_id: str) -> None:
    link = await context.replica.ledger.of_call(context.caller.tenant, call_id)
    if link is None or not link.response.visible_to(context.caller):
        raise unknown_call(call_id, "resume")


async def _withdraw(context: RequestContext, call_id: str) -> Response | None:
    """What came of withdrawing an interrupt, now or in an attempt whose reply was lost.

    None if it ended otherwise. A client must be able to cancel that too, or it could never go on.
    """
    replica, caller = context.replica, context.caller
    if await replica.ledger.open_request(caller.tenant, call_id):
        request = TurnRequest(Cause.WITHDRAWAL, caller, Withdrawing(call_id))
        return await _run_through(context, request)
    earlier = await replica.ledger.withdrawal(caller.tenant, call_id)
    if earlier is None or earlier.deleted:
        return None
    return await follow.result(replica, earlier, None)


async def _run_through(context: RequestContext, request: TurnRequest) -> Response:
    request.stream = False
    ticket = await begin_turn(context, request)
    response = await follow.result(context.replica, ticket.response, ticket.turn)
    return as_seen_by(context.replica, context.caller, response)


def _whole(events: bytes) -> Reply:
    return Reply(events, media_type="text/event-stream")


ROUTES: list[tuple[str, str, Handler]] = [("POST", "/ag-ui/{agent}", run)]
