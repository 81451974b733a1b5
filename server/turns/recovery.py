"""Taking over a turn that has no living owner, and cancelling one from anywhere."""

from __future__ import annotations

from dataclasses import replace

from rejoinder.engine import CheckpointUnreadable, PublicError, Transcript, WorkflowChanged
from rejoinder.engine.checkpoint import Checkpoint, assemble, checked, rows_of
from rejoinder.engine.codec import seal
from rejoinder.engine.journal import apply_changes

from ..ledger import fields, hints
from ..ledger.checkpoints import read_messages
from ..ledger.reader import Unfinished
from ..ledger.records import Response, dump
from ..protocol.errors import ApiError
from ..stores import Expect, Hint, Write
from .ending import interrupted
from .follow import ended
from .lease import Fence
from .replica import Replica, log
from .runs import new_run
from .turn import Turn


async def take_over(replica: Replica, unfinished: Unfinished) -> bool:
    """Go on with a turn from its last commit. False if it is not this replica's to take."""
    response, lease, settings = unfinished.response, unfinished.lease, replica.settings
    link = response.parent and await replica.ledger.link(
        response.tenant, response.id.sibling(response.parent)
    )
    parent = link.response if link else None
    error: Exception | None = None
    try:
        explicit = response.in_conversation and await replica.ledger.conversation(
            response.tenant, response.id.conversation
        )
        base = await replica.checkpoints.load(parent, explicit[0].hidden if explicit else ())
        checkpoint = _at_last_commit(base, unfinished)
    except CheckpointUnreadable as unreadable:
        # Its own response can still be ended; continuing that will say what is damaged.
        base, checkpoint, error = Checkpoint(), Checkpoint(), unreadable
    try:
        workflow = replica.catalog.exactly(response.agent, response.version)
        for row in rows_of(checkpoint).values():
            if row["kind"] == "turn" and row["status"] != "broken":
                replica.catalog.exactly(row["name"], row["version"], or_later="latest" in row)
    except WorkflowChanged:
        if not unfinished.cancelled:
            return False
        workflow = next(iter(replica.catalog))  # ending a turn runs none of its code

    crashed = lease.owner is not None
    if crashed and lease.attempt >= settings.max_attempts and not unfinished.cancelled:
        error = PublicError(
            f"The process running this turn died {lease.attempt} times (max_attempts), so it was "
            "given up. Its finished steps are kept."
        )
    until = replica.store.now() + settings.lease_seconds
    mine = replace(lease, owner=replica.name, until=until, writes=lease.writes + 1)
    mine.attempt += crashed
    name, stored = fields.LEASE + response.id.own, dump(mine)
    write = Write({name: unfinished.stored_lease}, {name: stored}, proof=name)
    write.hints = [hints.turn(response, until)]
    if (
        replica.draining
        or response.id in replica.turns
        or not await replica.store.write(response.key, write)
    ):
        return True

    turn = Turn(
        replica,
        response,
        new_run(replica, response, workflow, checkpoint, response.audience),
        parent,
        base,
    )
    turn.recorder.recover(unfinished.commits, lease.cursor)
    if crashed:
        replica.metrics.takeover(response.agent)
        turn.recorder.note("attempt", response.agent, "", mine.attempt)
        about = {"response_id": response.id.response, "tenant": response.tenant}
        log.warning("Took over a turn whose lease had lapsed.", extra=about)
    doom = interrupted(checkpoint, parent, error) if error or unfinished.cancelled else None
    turn.start(Fence(replica, response, taken=(mine, stored)), doom=doom)
    return True


def _at_last_commit(base: Checkpoint, unfinished: Unfinished) -> Checkpoint:
    rows, messages = dict(rows_of(base)), list(base.transcript)
    for commit in unfinished.commits:
        apply_changes(rows, commit.get("journal", {}))
        messages += read_messages(commit.get("messages", ()), len(messages))
    return assemble(checked(rows), Transcript(messages))


async def cancel(replica: Replica, response: Response) -> Response:
    """Stop a response wherever it runs, and return it as it ended.

    The flag is among the guards of its owner's every write, so no step begins after it is set.
    """
    if not response.running:
        return response
    own, store = response.id.own, replica.store
    await store.write(
        response.key, Write({fields.LEASE + own: Expect.PRESENT}, {fields.CANCEL + own: seal(True)})
    )
    if (turn := replica.turns.get(response.id)) is not None:
        turn.cancel()
    elif unfinished := await replica.ledger.unfinished(response.tenant, response.id):
        owner, now = unfinished.lease.owner, store.now()
        if owner is None or unfinished.lease.until <= now:
            await take_over(replica, unfinished)
        else:
            index, lapses = fields.cancels(owner), now + replica.settings.lease_seconds
            clear = Hint(fields.EXPIRY, hints.member("cancel", index), lapses)
            await store.hint([Hint(index, response.id.response, lapses), clear])
    link = await ended(replica, response.tenant, response.id, replica.settings.lease_seconds + 5)
    if link is None:
        return replace(response, status="cancelled")  # it was not to be stored
    if link.response.running:
        raise ApiError(
            "unavailable", "The response is marked to be cancelled, but has not stopped yet."
        )
    return link.response
