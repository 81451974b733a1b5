"""Taking over a turn that has no living owner, and cancelling one from anywhere."""

from __future__ import annotations

from dataclasses import replace

from rejoinder.engine import (
    Checkpoint,
    CheckpointUnreadable,
    PublicError,
    Transcript,
    Workflow,
    WorkflowChanged,
)
from rejoinder.engine.host import apply_changes, assemble, checked, rows_of

from ..ledger import fields, hints
from ..ledger.checkpoints import read_messages
from ..ledger.reader import Unfinished
from ..ledger.records import Lease, Response, dump, load
from ..protocol.errors import ApiError
from ..protocol.ids import Id
from ..stores import Expect, Hint, Key, Write
from .ending import interrupted
from .follow import ended
from .lease import Fence
from .replica import Replica, log
from .runs import new_run
from .turn import Turn

_ATTEMPTS_WITH_PROGRESS = 10
"""A turn that finishes a step between crashes gets `max_attempts` this many times over."""


def is_orphan(replica: Replica, lease: Lease) -> bool:
    """Whether a turn that does not run in this process is free to be taken."""
    if lease.owner is None or lease.until <= replica.store.now():
        return True
    return not replica.store.shared and lease.owner != replica.name  # an earlier process's


async def read_unfinished(
    replica: Replica, tenant: str, id: Id
) -> tuple[Unfinished | None, CheckpointUnreadable | None]:
    """A running turn. If its commits are damaged, enough of it to end it, and the damage."""
    try:
        return await replica.ledger.unfinished(tenant, id), None
    except CheckpointUnreadable as damage:
        names = [fields.RESPONSE + id.own, fields.LEASE + id.own]
        response, stored = await replica.store.read(Key(tenant, id.conversation), names)
        if response is None or stored is None:
            return None, None
        running, lease = Response.load(tenant, id, response), load(Lease, stored)
        return Unfinished(running, lease, stored, [], False), damage


async def take_over(
    replica: Replica, unfinished: Unfinished, damage: CheckpointUnreadable | None = None
) -> bool:
    """Go on with a turn from its last commit. False if it is not this replica's to take."""
    response, lease, parent = unfinished.response, unfinished.lease, None
    try:
        parent = await _parent(replica, response)
        if damage is not None:
            raise damage
        explicit = response.in_conversation and await replica.ledger.conversation(
            response.tenant, response.id.conversation
        )
        base = await replica.checkpoints.load(parent, explicit[0].hidden if explicit else ())
        checkpoint = _at_last_commit(base, unfinished)
    except CheckpointUnreadable as unreadable:
        # Its own response can still be ended; continuing that will say that it is damaged.
        base, checkpoint, damage = Checkpoint(), Checkpoint(), unreadable
        response = replace(response, lost=True)
    error = damage or (None if unfinished.cancelled else _given_up(replica, unfinished))
    doomed = error is not None or unfinished.cancelled
    if (workflow := _served(replica, response, checkpoint)) is None:
        if not doomed:
            return False
        workflow = next(iter(replica.catalog))  # ending a turn runs none of its code

    crashed, until = lease.owner is not None, replica.store.now() + replica.settings.lease_seconds
    mine = replace(lease, owner=replica.name, until=until, writes=lease.writes + 1)
    name, stored = fields.LEASE + response.id.own, dump(mine)
    claim = Write({name: unfinished.stored_lease}, {name: stored}, proof=name)
    claim.hints = [hints.turn(response, until)]
    if (replica.draining and not doomed) or response.id in replica.turns:
        return True
    if not await replica.store.write(response.key, claim):
        return True

    run = new_run(replica, response, workflow, checkpoint, response.audience)
    traceparent = next((commit.get("traceparent") for commit in unfinished.commits), None)
    turn = Turn(replica, response, run, parent, base, traceparent)
    turn.recorder.recover(unfinished.commits, lease.cursor)
    # The attempt is counted by the turn's first write. A store that applies claims but cannot
    # confirm them would otherwise use up all attempts with nothing having run.
    fence = Fence(replica, response, taken=(mine, stored))
    fence.attempt += crashed
    about = {"response_id": response.id.response, "tenant": response.tenant}
    if error is not None:
        log.error("A turn cannot be taken up again: %s", error, extra=about)
    elif crashed and not doomed:
        replica.metrics.takeover(response.agent)
        turn.recorder.note("attempt", response.agent, "", fence.attempt)
        log.warning("Took over a turn whose process had died or frozen.", extra=about)
    doom = interrupted(checkpoint, parent, error) if doomed else None
    turn.start(fence, doom=doom)
    return True


async def _parent(replica: Replica, response: Response) -> Response | None:
    if response.parent is None:
        return None
    link = await replica.ledger.link(response.tenant, response.id.sibling(response.parent))
    if link is None:
        raise CheckpointUnreadable("The response that this one continues is missing.")
    return link.response


def _at_last_commit(base: Checkpoint, unfinished: Unfinished) -> Checkpoint:
    rows, messages = dict(rows_of(base)), list(base.transcript)
    for commit in unfinished.commits:
        apply_changes(rows, commit.get("journal", {}))
        messages += read_messages(commit.get("messages", ()), len(messages))
    return assemble(checked(rows), Transcript(messages))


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
    rows = (row for commit in unfinished.commits for row in commit.get("trace", ()))
    deaths = max(lease.attempt, 1 + sum(row[0] == "attempt" for row in rows))
    if lease.owner is None or (lease.attempt < most and deaths < most * _ATTEMPTS_WITH_PROGRESS):
        return None
    return PublicError(
        f"The process running this turn died {deaths} times (max_attempts), so it was given up. "
        "Its finished steps are kept."
    )


async def order_to_stop(replica: Replica, response: Response) -> None:
    """Set a flag that guards the owner's every write, and so every step; then tell the owner."""
    own, store = response.id.own, replica.store
    flag = Write({fields.LEASE + own: Expect.PRESENT}, {fields.CANCEL + own: fields.FLAG})
    flag.proof = fields.CANCEL + own  # whoever set it, it is set
    if not await store.write(response.key, flag):
        return
    if (turn := replica.turns.get(response.id)) is not None:
        turn.cancel()
    elif unfinished := await replica.ledger.unfinished(response.tenant, response.id):
        owner = unfinished.lease.owner
        if owner is None or owner == replica.name or is_orphan(replica, unfinished.lease):
            await take_over(replica, unfinished)
        else:
            index, lapses = fields.cancels(owner), store.now() + replica.settings.lease_seconds
            clear = hints.cancel_expiry(index, lapses)
            await store.hint([Hint(index, response.id.response, lapses), clear])


async def cancel(replica: Replica, response: Response) -> Response:
    """Stop a response wherever it runs, and return it as it ended."""
    if not response.running:
        return response
    await order_to_stop(replica, response)
    link = await ended(replica, response.tenant, response.id, replica.settings.lease_seconds + 5)
    if link is None:
        return replace(response, status="cancelled")  # it was not to be stored
    if link.response.running:
        raise ApiError(
            "unavailable", "The response is marked to be cancelled, but has not stopped yet."
        )
    return link.response
