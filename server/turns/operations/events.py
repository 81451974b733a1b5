"""Posting an event: offering it to the waits that it is for, or else keeping it.

A post writes its event and then looks for waits again; a wait is listed and then looks for events
(listening.py). So at least one of the two sees the other. ledger/mailboxes.py has the states.
"""

from __future__ import annotations

import json
from dataclasses import dataclass
from itertools import islice

from rejoinder.engine import Caller

from ...errors import ApiError
from ...ledger.format import ids
from ...ledger.format.pending import mailbox_address
from ...ledger.format.sealing import digest
from ...ledger.janitor import remove
from ...ledger.mailboxes import Event, EventKey, Mailbox, kept_seconds
from ...stores import StoreUnavailable
from .. import refusals
from ..admit.idempotency import KeyReused
from ..replica import Replica, log
from ..run.takers import takers

ROLE = "events"
MOST_BYTES = 2**20

_MOST_TRIES = 100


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
    """Offer a kept event to the first wait that missed it, and that it fits. False if none did."""
    offers, _ = await takers(replica, mailbox, event)
    if offers and await mailbox.offer(event, dict(islice(offers.items(), 1))):
        await remove(replica.store, [mailbox.entry(event.id).counted(0)])
    return bool(offers)
