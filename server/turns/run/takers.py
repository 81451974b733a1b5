"""Which waits can take an event.

A wait's type is not stored, so each run that waits is replayed, with no effect, to check the data.
"""

from __future__ import annotations

import asyncio
from collections.abc import Collection

from rejoinder.engine import Checkpoint, InvalidAnswer, WorkflowChanged
from rejoinder.engine.host import LaterFormat, OpenEvent, Refusal, open_requests

from ...ledger.checkpoints import Base, at_last_commit
from ...ledger.format import ids
from ...ledger.mailboxes import Event, Mailbox, Offer
from ...ledger.reader import Ledger, Link, Outdated
from ..replica import Replica, log
from .replay import new_run, replay_within_limit

_MOST_TRIES = 100
_REPLAYS_AT_ONCE = 64


async def takers(
    replica: Replica, mailbox: Mailbox, event: Event
) -> tuple[dict[str, Offer], InvalidAnswer | None]:
    """An offer for each free wait that the event fits, oldest first, and one misfit if any."""
    listed = await mailbox.wait_ids()
    busy = {*await mailbox.offers(listed), *event.left_by}
    by_conversation: dict[str, list[str]] = {}
    for call_id in listed:
        if call_id not in busy and (call := ids.of_call(call_id)):
            by_conversation.setdefault(call.conversation, []).append(call_id)
    offers: dict[str, Offer] = {}
    misfits: list[InvalidAnswer] = []
    groups = iter(by_conversation.values())

    async def check() -> None:
        for call_ids in groups:
            await _check_conversation(replica, mailbox.tenant, call_ids, event, offers, misfits)

    await asyncio.gather(*(check() for _ in range(min(len(by_conversation), _REPLAYS_AT_ONCE))))
    return {id: offers[id] for id in listed if id in offers}, next(iter(misfits), None)


async def _check_conversation(
    replica: Replica,
    tenant: str,
    call_ids: list[str],
    event: Event,
    offers: dict[str, Offer],
    misfits: list[InvalidAnswer],
) -> None:
    """One replay answers for all the waits of a response."""
    left, tries, tried = set(call_ids), 0, set()
    while left:
        call_id = min(left)
        try:
            link = await holder(replica.ledger, tenant, call_id)
            if link is not None and (link.response.id, link.response.running) not in tried:
                verdicts = await _try_on(replica, link, left, event)
                tried.add((link.response.id, link.response.running))
                left -= verdicts.keys()
                for id, misfit in verdicts.items():
                    if misfit is None:
                        offers[id] = Offer(event.id, link.response.agent)
                    else:
                        misfits.append(misfit)
        except Outdated:
            if (tries := tries + 1) < _MOST_TRIES:
                continue
        except LaterFormat:
            raise
        except Refusal as error:  # one damaged conversation must not keep an event from the rest
            log.error("A wait for an event cannot be read: %s", error, extra={"call_id": call_id})
        left.discard(call_id)


async def holder(ledger: Ledger, tenant: str, call_id: str) -> Link | None:
    """The last response in which a wait is open or, if that is running, may still be."""
    link = await ledger.of_call(tenant, call_id)
    if link is None or link.response.running:
        return link
    if (found := await ledger.open_request(tenant, call_id)) is None:
        return None
    return await ledger.next(found[0]) if found[0].successor else found[0]


async def _try_on(
    replica: Replica, link: Link, call_ids: Collection[str], event: Event
) -> dict[str, InvalidAnswer | None]:
    """For each of these waits that is open in a response, why the event does not fit it."""
    response = link.response
    base, checkpoint = await _latest_checkpoint(replica, link)
    verdicts: dict[str, InvalidAnswer | None] = {
        id: None
        for id, (_, status) in open_requests(checkpoint).items()
        if id in call_ids and status != "broken"
    }
    workflow = replica.catalog.latest(response.agent)
    if not verdicts or workflow is None:
        return verdicts
    run = new_run(replica, response, workflow, base, response.audience, checkpoint)
    try:
        await replay_within_limit(replica, run.restore())
        for id in list(verdicts):
            if isinstance(wait := run.waits.get(id), OpenEvent):
                if (wait.waiting().deadline or event.posted_at) < event.posted_at:
                    del verdicts[id]
                else:
                    verdicts[id] = misfit_of(wait, event)
    except WorkflowChanged:
        pass  # only its code knows the type, so the check is left to the replica that wakes it
    finally:
        await run.close()
    return verdicts


def misfit_of(wait: OpenEvent, event: Event) -> InvalidAnswer | None:
    try:
        wait.read(event.value)
    except InvalidAnswer as misfit:
        return misfit
    return None


async def _latest_checkpoint(replica: Replica, link: Link) -> tuple[Base, Checkpoint]:
    response, ledger = link.response, replica.ledger
    if not response.running:
        base = await replica.checkpoints.base(response, link)
        return base, base.checkpoint
    if (unfinished := await ledger.unfinished(response.tenant, response.id)) is None:
        raise Outdated("The response has just ended.")
    base = await replica.checkpoints.base(response, await ledger.needed_parent(response))
    return base, at_last_commit(base.checkpoint, unfinished)
