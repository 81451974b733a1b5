"""An approver or an operator sees nothing of the chat that they set going, only a receipt."""

from __future__ import annotations

import asyncio
from dataclasses import replace

from rejoinder.engine import Caller

from ...ledger.format.records import Response
from ..output.pauses import as_call
from ..output.timeline import Wire, whole_stream
from ..replica import Replica
from ..run import follow
from ..run.turn import Turn

# What a receipt says, and its error if the run then fails.
_ANSWERED = (
    "Your answer was recorded.",
    "The answer was recorded, and then the run failed. Send it again.",
)
_RESUMED = "The run was resumed.", "The run was resumed, and failed again. Its trace has the cause."


def as_seen_by(replica: Replica, caller: Caller, response: Response) -> Response:
    """The response itself, or its receipt. Whatever a wire sends goes through here."""
    if response.visible_to(caller):
        return response
    text, error = _RESUMED if response.resumed else _ANSWERED
    output = [{"type": "message", "agent": response.agent, "text": text}]
    output += [
        as_call(request, mcp_approvals=replica.settings.mcp_approvals)
        for request in response.waiting
        if request.to is not None and request.answerable_by(caller)
    ]
    receipt = without_content(response)
    receipt.waiting = [r for r in response.waiting if r.to is not None and r.answerable_by(caller)]
    receipt.output, receipt.error = [] if response.running else output, response.error and error
    return receipt


def without_content(response: Response) -> Response:
    return replace(
        response,
        status="completed" if response.status == "incomplete" else response.status,
        output=[],
        error=response.error and "The run failed. Its trace has the cause.",
        options={},
        usage=None,
        previous=None,
        in_conversation=False,
    )


def events_for(
    replica: Replica,
    caller: Caller,
    response: Response,
    turn: Turn | None,
    wire: Wire,
    position: int = 0,
) -> follow.Events:
    """The response's own stream, or that of its receipt."""
    if response.visible_to(caller):
        return follow.events(replica, response, turn, wire, position)
    return _receipt_events(replica, caller, response, turn, wire)


async def _receipt_events(
    replica: Replica, caller: Caller, response: Response, turn: Turn | None, wire: Wire
) -> follow.Events:
    ending = asyncio.ensure_future(follow.result(replica, response, turn))
    try:
        while not (await asyncio.wait([ending], timeout=replica.settings.heartbeat_seconds))[0]:
            yield b"", 0
        yield whole_stream(as_seen_by(replica, caller, ending.result()), wire), 0
    finally:
        ending.cancel()
