"""Posting an event: finding the waits that it is for, and checking that each can take it.

A post writes its event and then looks for waits again; a wait is listed and then looks for events
(listening.py). So at least one of the two sees the other. ledger/mailboxes.py has the states.
"""

from __future__ import annotations

import asyncio
import json
from collections.abc import Collection
from dataclasses import dataclass

from rejoinder.engine import Caller, Checkpoint, InvalidAnswer, WorkflowChanged
from rejoinder.engine.host import LaterFormat, OpenEvent, Refusal, open_requests

from ..errors import ApiError
from ..ledger import ids
from ..ledger.checkpoints import Base, at_last_commit
from ..ledger.janitor import remove
from ..ledger.mailboxes import Event, EventKey, Mailbox, Offer, kept_seconds
from ..ledger.pending import mailbox_address
from ..ledger.reader import Ledger, Link, Outdated
from ..ledger.sealing import digest
from ..stores import StoreUnavailable
from . import refusals
from .idempotency import KeyReused
from .replay import new_run, replay_within_limit
from .replica import Replica, log

ROLE = "events"
MOST_BYTES = 2**20

_MOST_TRIES = 100
_REPLAYS_AT_ONCE = 64


@dataclass(frozen=True, slots=True)
class Post:
    name: str
    key: str
    data: str
    """As JSON text."""


async def post(replica: Replica, caller: Caller, sent: Post, idempotency_key: str | None) -> str:
    """Store an event for every run that waits for it, or for the first to come. Returns its id."""
    store, settings = replica.store, replica.settings
    mailbox = Mailbox(store, settings, caller.tenant, mailbox_address(sent.name, sent.key))
    key = EventKey(store, settings, caller, idempotency_key) if idempotency_key else None
    id = key.event_id if key else ids.mint()
    event = Event(id, store.now(), sent.data, keyed=key is not None, user=caller.user)
    said = digest(sent.name, sent.key, json.dumps(event.value, sort_keys=True))
    for attempt in range(_MOST_TRIES):
        if key is not None and await key.bound_to() not in (None, said):
            raise KeyReused("another event")
        if (key or attempt) and await mailbox.event(event.id):
            return event.id
        offers, misfit = await takers(replica, mailbox, event)
        if misfit is not None:
            if key and await mailbox.event(event.id):
                return event.id  # a copy of this post was taken, and its run has moved on
            param = f"data.{misfit.field}" if misfit.field else "data"
            raise ApiError("invalid_request", str(misfit), param=param)
        if not offers:
            await _count_as_kept(replica, mailbox, event)
        if key is not None:
            await key.bind(said)
            if await key.bound_to() != said:
                continue
        if stored := await mailbox.offer(event, offers):
            if not offers:
                replica.spawn(_offer_to_newcomers(replica, mailbox, stored))
            return event.id
    raise refusals.keeps_changing()


async def _count_as_kept(replica: Replica, mailbox: Mailbox, event: Event) -> None:
    limit, entry = replica.settings.tenant_kept_events, mailbox.entry(event.id)
    if not await replica.quotas.count_event(entry, kept_seconds(replica.settings), limit):
        raise ApiError(
            "rate_limit_exceeded",
            f"No run waits for this event, and this tenant has its limit of {limit:,} events "
            "that are kept for a later one (tenant_kept_events).",
        )


async def _offer_to_newcomers(replica: Replica, mailbox: Mailbox, event: Event) -> None:
    try:
        await offer_kept(replica, mailbox, event)
    except StoreUnavailable as error:  # the event's index entry has the same done again
        log.warning("A kept event will be offered later: %s", error)


async def offer_kept(replica: Replica, mailbox: Mailbox, event: Event) -> bool:
    """Offer a kept event to the waits that it has missed. Those that it does not fit go without."""
    offers, _ = await takers(replica, mailbox, event)
    if not offers or await mailbox.offer(event, offers) is None:
        return False
    await remove(replica.store, [mailbox.entry(event.id).counted(0)])
    return True


async def takers(
    replica: Replica, mailbox: Mailbox, event: Event
) -> tuple[dict[str, Offer], InvalidAnswer | None]:
    """An offer for each free wait that the event fits, and why it does not fit another."""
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
    return dict(sorted(offers.items())), next(iter(misfits), None)


async def _check_conversation(
    replica: Replica,
    tenant: str,
    call_ids: list[str],
    event: Event,
    offers: dict[str, Offer],
    misfits: list[InvalidAnswer],
) -> None:
    """One replay answers for all the waits of a response."""
    left, tries = set(call_ids), 0
    while left:
        call_id = min(left)
        try:
            if (link := await holder(replica.ledger, tenant, call_id)) is not None:
                verdicts = await _try_on(replica, link, left, event)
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
                    verdicts[id] = _misfit(wait, event)
    except WorkflowChanged:
        pass  # only its code knows the type, so the check is left to the replica that wakes it
    finally:
        await run.close()
    return verdicts


def _misfit(wait: OpenEvent, event: Event) -> InvalidAnswer | None:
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
    base = await replica.checkpoints.base(response, await ledger.parent(response))
    return base, at_last_commit(base.checkpoint, unfinished)
