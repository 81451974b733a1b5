"""The one write that ends a turn: its response, its checkpoint and its last events together."""

from __future__ import annotations

from dataclasses import dataclass, replace

from rejoinder.engine import Checkpoint, CheckpointUnreadable, PublicError, WorkflowChanged
from rejoinder.engine.host import assemble, is_open, rows_of, seal

from ..ledger import fields, hints
from ..ledger.checkpoints import checkpoint_bytes
from ..ledger.events import seal_events
from ..ledger.records import Response
from ..protocol import ids
from ..protocol.output import mend
from ..protocol.pauses import Waiting, closing_items
from ..stores import Append, LogEntry, Write
from .recorder import Recorder
from .replica import Replica

_NOT_STORED = (
    "The workflow paused for an answer, but with 'store': false there is nowhere to keep its "
    "checkpoint. Send the request again without it."
)


@dataclass(slots=True)
class Outcome:
    checkpoint: Checkpoint
    waiting: list[Waiting]
    cancelled: bool = False
    error: BaseException | None = None


def too_large(limit: int) -> str:
    return (
        f"This conversation's checkpoint is larger than {limit:,} bytes (max_checkpoint_bytes). "
        "Begin a new conversation, or raise REJOINDER_MAX_CHECKPOINT_BYTES on the server."
    )


def still_waiting(parent: Response | None, checkpoint: Checkpoint) -> list[Waiting]:
    """The parent's requests that a paused turn of this checkpoint still waits on."""
    rows = rows_of(checkpoint)
    open_ids = {
        row["id"]
        for address, row in rows.items()
        if is_open(row) and rows[address.partition("/")[0]]["status"] == "paused"
    }
    return [request for request in parent.waiting if request.id in open_ids] if parent else []


def interrupted(
    checkpoint: Checkpoint, parent: Response | None, error: BaseException | None
) -> Outcome:
    """How a turn ends at its last commit, when its code cannot or must not run."""
    rows = {
        address: row | {"status": "broken"} if row.get("status") == "running" else row
        for address, row in rows_of(checkpoint).items()
    }
    broken = assemble(rows, checkpoint.transcript)
    return Outcome(broken, still_waiting(parent, broken), error is None, error)


def public_text(error: BaseException, response: Response) -> str:
    if isinstance(error, PublicError | WorkflowChanged | CheckpointUnreadable):
        return mend(str(error))[:2000] or "The workflow failed."
    return f"The workflow failed. The server's log has the cause, under {response.id.response}."


def conclude(
    replica: Replica,
    running: Response,
    recorder: Recorder,
    outcome: Outcome,
    parent: Response | None,
    base: Checkpoint,
) -> tuple[Response, Write, bytes]:
    """The ended response, the write that makes it so, and the events that may then be sent."""
    settings, output, now = replica.settings, recorder.output, replica.store.now()
    # A key with no user may act in a user's conversation. That user may not approve what it asked.
    waiting = [
        replace(each, asked_by=running.owner) if running.owner and not each.asked_by else each
        for each in outcome.waiting
    ]
    response, own, error = running.copy(), running.id.own, outcome.error
    response.waiting = waiting
    put = replica.checkpoints.pack(response, outcome.checkpoint, parent, base)
    if error is None and checkpoint_bytes(response) > settings.max_checkpoint_bytes:
        error = PublicError(too_large(settings.max_checkpoint_bytes))
    if error is None and not response.store and not all(r.is_client_tool for r in response.waiting):
        error = PublicError(_NOT_STORED)

    output.cut_off()
    if error is not None:
        response.status, response.error = "failed", public_text(error, response)
    elif outcome.cancelled:
        response.status = "cancelled"
    else:
        response.status = "incomplete" if recorder.truncated else "completed"
        response.completed_at = max(int(now), response.created_at)
    if response.waiting and not response.broken:
        reader, mcp = replica.answerer(response.audience), settings.mcp_approvals
        for item in closing_items(
            response.waiting,
            reader,
            response.model,
            output.items,
            misfit=response.misfit,
            mcp_approvals=mcp,
        ):
            output.add(item)
            response.closing += 1
    response.output, response.usage = output.items, recorder.usage_row()
    if response.logged:
        output.finish(response.render(), response.failure())
    events, response.events = output.take(), output.events

    if not response.store:
        calls = [fields.CALL + call.own for id in recorder.asked if (call := ids.of_call(id))]
        return response, Write(delete=[fields.RESPONSE + own, fields.INPUT + own, *calls]), events
    deadline = max((request.deadline or now for request in response.waiting), default=now)
    expires = max(now, deadline) + settings.retention_seconds
    write = Write(put=put, proof=fields.RESPONSE + own, keep_until=expires)
    if response.waiting:
        _list_requests(response, parent, write, put, expires)
    put[fields.RESPONSE + own] = response.dump()
    put[fields.TRACE + own] = seal(recorder.trace)
    if events:
        log_expires = min(expires, now + settings.event_log_seconds)
        write.append = Append(own, LogEntry(output.events, seal_events(events)), log_expires)
    return response, write, events


def _list_requests(
    response: Response, parent: Response | None, write: Write, put: dict[str, bytes], expires: float
) -> None:
    """Let each bare call id lead here, and put new requests into the indexes."""
    earlier = {request.id: request for request in parent.waiting} if parent else {}
    here, listed, entries = seal(response.id.own), [], []
    for request in response.waiting:
        before = earlier.get(request.id)
        tracked = before is None or (before.tracked and response.first_child)
        listed.append(replace(request, tracked=tracked))
        if before is None:
            entries += hints.request(response, request, expires)
        # From outside the chat the id stays where it was, so that the chat is told what it missed.
        if tracked and (before is None or response.by is None):
            put[fields.CALL + request.id[-24:]] = here
    response.waiting, write.hints = listed, entries
