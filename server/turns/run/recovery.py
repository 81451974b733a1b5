"""Taking over a turn that has no living owner, and cancelling one from anywhere."""

from __future__ import annotations

from dataclasses import replace

from rejoinder.engine import (
    Checkpoint,
    CheckpointUnreadable,
    PublicError,
    Workflow,
    WorkflowChanged,
)
from rejoinder.engine.host import LaterFormat, rows_of

from ...errors import ApiError
from ...ledger.checkpoints import Base, at_last_commit
from ...ledger.format.records import Response
from ...ledger.format.traces import of_type
from ...ledger.reader import Link, Outdated, Unfinished
from ..replica import Replica, log
from .ending import interrupted
from .follow import ended, still_kept
from .replay import new_run
from .states import Phase
from .turn import Turn

_ATTEMPTS_WITH_PROGRESS = 10
"""A turn that finishes a step between crashes gets `max_attempts` this many times over."""


async def take_over(replica: Replica, unfinished: Unfinished) -> bool:
    """Go on with a turn from its last commit. False if only another replica can."""
    response, error = unfinished.response, None
    if response.logged and response.wire not in replica.wires:
        return False
    parent: Link | None = None
    try:
        parent = await replica.ledger.needed_parent(response)
        if unfinished.damage is not None:
            raise unfinished.damage
        base = await replica.checkpoints.base(response, parent)
        checkpoint = at_last_commit(base.checkpoint, unfinished)
    except LaterFormat:
        return False
    except Outdated:
        return True  # the next sweep reads it anew
    except CheckpointUnreadable as damage:
        # Its own response can still be ended; continuing that will say that it is damaged.
        base, checkpoint = Base(parent.response if parent else None), Checkpoint()
        response, error = replace(response, lost=True), damage
    failure = error or (None if unfinished.cancelled else _given_up(replica, unfinished))
    must_end = failure is not None or unfinished.cancelled
    workflow = _served(replica, response, checkpoint)
    if workflow is None and not must_end:
        return False
    if (replica.draining and not must_end) or response.id in replica.turns:
        return True
    if (fence := await replica.leases.claim(response, unfinished)) is None:
        return True

    run = new_run(
        replica, response, workflow or replica.stand_in, base, response.audience, checkpoint
    )
    traceparent = next((commit.get("traceparent") for commit in unfinished.commits), None)
    turn = Turn(replica, response, run, base, traceparent, Phase.CLAIMED)
    turn.recorder.recover(unfinished.commits, unfinished.lease.cursor)
    # The attempt is counted by the turn's first write. A store that applies claims but cannot
    # confirm them would otherwise use up all attempts with nothing having run.
    crashed = unfinished.lease.owner is not None
    fence.attempt += crashed
    about = {"response_id": response.id.response, "tenant": response.tenant}
    if failure is not None:
        log.error("A turn cannot be taken up again: %s", failure, extra=about)
    elif crashed and not must_end:
        replica.metrics.takeover(response.agent)
        turn.recorder.note("attempt", response.agent, "", fence.attempt)
        log.warning("Took over a turn whose process had died or frozen.", extra=about)
    turn.start(fence, verdict=interrupted(checkpoint, base.parent, failure) if must_end else None)
    return True


def _served(replica: Replica, response: Response, checkpoint: Checkpoint) -> Workflow | None:
    """The response's workflow, if this replica has it and those of all its open turns."""
    try:
        for row in rows_of(checkpoint).values():
            if row["kind"] == "turn" and row["status"] != "broken":
                replica.catalog.exactly(row["name"], row["version"], or_later="latest" in row)
        return replica.catalog.exactly(response.agent, response.version)
    except WorkflowChanged:
        return None


def _given_up(replica: Replica, unfinished: Unfinished) -> PublicError | None:
    lease, most = unfinished.lease, replica.settings.max_attempts
    deaths = max(lease.attempt, 1 + len(list(of_type(unfinished.trace(), "attempt"))))
    if lease.owner is None or (lease.attempt < most and deaths < most * _ATTEMPTS_WITH_PROGRESS):
        return None
    return PublicError(
        f"The process running this turn died {deaths} times (max_attempts), so it was given up. "
        "Its finished steps are kept."
    )


async def order_to_stop(replica: Replica, response: Response) -> None:
    """Set a flag that guards the owner's every write, and so every step; then tell the owner."""
    leases = replica.leases
    if not await leases.flag_cancel(response):
        return
    if (turn := replica.turns.get(response.id)) is not None:
        turn.cancel()
    elif unfinished := await replica.ledger.unfinished(response.tenant, response.id):
        owner = unfinished.lease.owner
        if owner is None or owner == replica.name or leases.is_orphan(unfinished.lease):
            await take_over(replica, unfinished)
        else:
            await leases.order_to_stop(owner, response)


async def cancel(replica: Replica, response: Response) -> Response:
    """Stop a response wherever it runs, and return it as it ended."""
    if not response.running:
        return response
    turn = replica.turns.get(response.id)
    await order_to_stop(replica, response)
    link = await ended(replica, response.tenant, response.id, replica.settings.lease_seconds + 5)
    if link is None and not response.store:  # only its turn has what it said
        said = turn.response if turn else response
        return replace(said, status="cancelled") if said.running else said
    if (response := still_kept(link, response.id)).running:
        raise ApiError(
            "unavailable", "The response is marked to be cancelled, but has not stopped yet."
        )
    return response
