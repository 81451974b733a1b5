"""From the outcome of a run to its ended response."""

from __future__ import annotations

from dataclasses import replace

from rejoinder.engine import Caller, Checkpoint, CheckpointUnreadable, PublicError, WorkflowChanged
from rejoinder.engine.host import break_running, broken_turns, notice_of, open_requests, turn_of

from ...ledger.checkpoints import Base, checkpoint_bytes
from ...ledger.format.items import mend
from ...ledger.format.pending import PendingRequest
from ...ledger.format.records import OWN_BY_CALLS, Response, usage_row
from ...ledger.format.traces import of_type
from ...ledger.writes import Ending
from ..history import digests
from ..history.resent import reply_digest
from ..output.pauses import closing_items
from ..output.recorder import Recorder
from ..refusals import too_large
from ..replica import Replica
from .states import Cancelled, Ended, Failed

_NOT_STORED = (
    "The workflow paused, but with 'store': false there is nowhere to keep its "
    "checkpoint. Send the request again without it."
)


def still_waiting(parent: Response | None, checkpoint: Checkpoint) -> list[PendingRequest]:
    """The parent's requests that a paused turn of this checkpoint still waits on."""
    paused = {id for id, (_, status) in open_requests(checkpoint).items() if status == "paused"}
    return [request for request in parent.waiting if request.id in paused] if parent else []


def interrupted(
    checkpoint: Checkpoint, parent: Response | None, error: BaseException | None
) -> Failed | Cancelled:
    """How a turn ends at its last commit, when its code cannot or must not run."""
    broken = break_running(checkpoint)
    waiting = still_waiting(parent, broken)
    return Cancelled(broken, waiting) if error is None else Failed(broken, waiting, error)


def public_text(error: BaseException, response: Response) -> str:
    if isinstance(error, PublicError | WorkflowChanged | CheckpointUnreadable) or notice_of(error):
        return mend(str(error))[:2000] or "The workflow failed."
    return f"The workflow failed. The server's log has the cause, under {response.id.response}."


def conclude(
    replica: Replica, running: Response, recorder: Recorder, outcome: Ended, base: Base
) -> Ending:
    """Close the turn's timeline, and gather all that its last write stores."""
    response, timeline = running.copy(), recorder.timeline
    # A key with no user may act in a user's conversation. That user may not approve what it asked.
    response.waiting = [
        replace(each, asked_by=running.owner) if running.owner and not each.asked_by else each
        for each in outcome.waiting
    ]
    response.shown = []
    pieces = replica.checkpoints.pack(response, outcome.checkpoint, base)

    if error := _error(replica, response, outcome):
        response.status, response.error = "failed", public_text(error, response)
        recorder.note_failure(error)
    elif isinstance(outcome, Cancelled):
        response.status = "cancelled"
    else:
        response.status = "incomplete" if recorder.truncated or response.steered else "completed"
        response.completed_at = max(int(replica.store.now()), response.created_at)
    _note_woken(response, recorder, base.parent)
    if response.stalled:
        # Whoever cancels a turn means it to stop. Only a failure stalls one that was not before.
        was_stalled = base.parent.stalled_turns if base.parent else []
        broken = broken_turns(outcome.checkpoint)
        response.stalled = [
            n for n in response.stalled if n in broken and (error or n in was_stalled)
        ]

    timeline.cut_off()
    if response.waiting and not response.broken:
        reader, mcp = replica.answerer(response.audience), replica.settings.mcp_approvals
        if response.manner == OWN_BY_CALLS:
            reader = Caller(response.tenant, response.reader)
        for item in closing_items(response, reader, timeline.items, mcp_approvals=mcp):
            timeline.add(item)
            response.closing += 1
    response.output = timeline.items
    response.history = digests.of_ended(response)
    response.usage = usage_row(recorder.usage) if recorder.usage else None
    timeline.finish(response)
    events, response.events = timeline.take(), timeline.position
    said = reply_digest(response) if response.branch else None
    return Ending(response, base.parent, pieces, recorder.trace, events, recorder.asked, said)


def _note_woken(response: Response, recorder: Recorder, parent: Response | None) -> None:
    """Admission notes the paused calls that it sets going. A timer or an event may do so later."""
    if parent is None or not parent.waiting:
        return
    for answer in of_type(recorder.trace, "answer"):
        id, outcome = answer["call_id"], answer["outcome"]
        wait, turn = parent.request(id), turn_of(answer["address"])
        if wait and (outcome == "timed_out" or (outcome == "answered" and not wait.is_request)):
            response.woken_by = [*response.woken_by, id]
            response.stalled = list(dict.fromkeys([*response.stalled, turn]))
            response.turns = list(dict.fromkeys([*response.turns, turn]))


def _error(replica: Replica, response: Response, outcome: Ended) -> BaseException | None:
    if isinstance(outcome, Failed):
        return outcome.error
    if checkpoint_bytes(response) > (limit := replica.settings.max_checkpoint_bytes):
        return PublicError(too_large(limit))
    if not response.store and not all(request.is_client_tool for request in response.waiting):
        return PublicError(_NOT_STORED)
    return None
