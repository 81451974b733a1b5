"""Seeing each event through: waking the runs that it is offered to, and settling what became of it.

Both are safe to repeat, on any number of replicas at once. An event's own entry comes up until the
event is done, and each time lists the offers that are still open again. So no wake-up is lost.
"""

from __future__ import annotations

import asyncio
from enum import Enum, auto

from rejoinder.engine import CheckpointUnreadable
from rejoinder.engine.host import LaterFormat

from ..ledger.format import ids
from ..ledger.format.indexes import DeliveryEntry, EventEntry
from ..ledger.janitor import grace, remove
from ..ledger.mailboxes import LOOK_AFTER, Event, Mailbox, Offer, receipt
from ..ledger.reader import Batch, Ledger
from ..stores import IndexEntry
from ..turns.operations.events import offer_kept
from ..turns.replica import Replica, log
from ..turns.request import Cause
from ..turns.run.takers import holder
from .deadlines import wake

_WHILE_OFFERED, _WHILE_KEPT = 5, 3600
"""The most seconds between two looks at an event. A new wait finds a kept one by itself."""
_REMEMBERED_SECONDS = 30
"""How long a done event stays, so that a post that lost a write's reply does not store it again."""


async def deliver(replica: Replica, due: DeliveryEntry, entry: IndexEntry) -> None:
    """Wake the run that has an offer. The entry stays until that is settled, on any replica."""
    store, tenant, call_id = replica.store, due.tenant, due.call_id
    mailbox = Mailbox(store, replica.settings, tenant, due.address)

    async def is_offered() -> bool:
        return bool(await mailbox.offers([call_id]))

    if (offer := (await mailbox.offers([call_id])).get(call_id)) is None:
        await replica.janitor.drop(entry, is_offered)
        return
    link = await holder(replica.ledger, tenant, call_id)
    if link is None or await receipt(store, tenant, call_id):
        await remove(store, [entry])
    elif not link.response.running:
        await mailbox.event(offer.event)  # raises if it cannot be read, before a turn is made
        if link.response.request(call_id):
            await wake(replica, Cause.EVENT, link.response)
    elif turn := replica.turns.get(link.response.id):
        turn.look_for_event(call_id)


class _Fate(Enum):
    OPEN = auto()
    TAKEN = auto()
    LEFT = auto()


async def see_through(replica: Replica, due: EventEntry, entry: IndexEntry) -> None:
    """Move an event on to its next state, if it is ready for that, and say when to look again."""
    store, janitor = replica.store, replica.janitor
    mailbox = Mailbox(store, replica.settings, due.tenant, due.address)

    async def exists() -> bool:
        return await mailbox.event(due.id) is not None

    event = await mailbox.event(due.id)
    if event is None:
        if store.now() - entry.score > grace(replica.settings):
            # A post that was held up writes an entry that looks old, just before its event.
            await asyncio.sleep(LOOK_AFTER)
            if not await exists():
                await remove(store, [due.posted(0), due.counted(0)])
                await janitor.drop(entry, exists)
        return
    if event.offered_to:
        event = await _settle_offers(replica, mailbox, event)
    if event is not None and event.kept and mailbox.lapses_at(event) <= store.now():
        log.info("No run took an event in time.", extra={"event_id": f"evt_{event.id}"})
        event = await mailbox.finish(event, {})
    if event is None:
        return  # it has changed meanwhile, and its entry comes up again
    if event.done:
        return await _forget(replica, mailbox, event, entry)
    if event.kept and await offer_kept(replica, mailbox, event):
        return
    await _look_later(replica, mailbox, event)


async def _look_later(replica: Replica, mailbox: Mailbox, event: Event) -> None:
    store, due, now = replica.store, mailbox.entry(event.id), replica.store.now()
    if event.kept:
        again = min(now + _WHILE_KEPT, mailbox.lapses_at(event))
    else:
        again = now + min(max(now - event.posted_at, LOOK_AFTER), _WHILE_OFFERED)
    await store.add_entries([due.posted(event.posted_at), due.due(again)])
    if await mailbox.event(event.id) != event:  # that change asked for an earlier look
        await store.add_entries([due.due(now + LOOK_AFTER)])


async def _settle_offers(replica: Replica, mailbox: Mailbox, event: Event) -> Event | None:
    """Once no offer is open, the event is done, or else kept again. Returns it as it then is."""
    offers = await mailbox.offers(event.offered_to)
    offers = {call_id: offer for call_id, offer in offers.items() if offer.event == event.id}
    ledger = Batch(replica.store)  # made after the offers are read, as `_fate` requires
    fates = await asyncio.gather(
        *(_fate(replica, ledger, mailbox.tenant, *each) for each in offers.items())
    )
    if _Fate.OPEN in fates:
        still = {
            id: offers[id] for id, fate in zip(offers, fates, strict=True) if fate is _Fate.OPEN
        }
        await replica.store.add_entries(mailbox.deliveries(still))
        return event
    settle = mailbox.finish if _Fate.TAKEN in fates else mailbox.keep_again
    settled = await settle(event, offers)
    if settled is not None and settled.done:
        await remove(replica.store, mailbox.deliveries(offers))
    return settled


async def _fate(replica: Replica, ledger: Ledger, tenant: str, call_id: str, offer: Offer) -> _Fate:
    """What has become of an offer.

    A turn that claimed it before it was read is running still, or has left its receipt. That is why
    the receipt is read after the turn. A turn that claims it later changes the offer, and so the
    write that acts on this verdict fails.
    """
    call = ids.of_call(call_id)
    assert call is not None
    claimer = offer.claimed_by and call.sibling(offer.claimed_by)
    running = claimer and await ledger.is_running(tenant, claimer)
    try:
        may_take = bool(running or await holder(ledger, tenant, call_id))
    except LaterFormat:
        raise
    except CheckpointUnreadable:
        may_take = False  # no turn can begin there
    if taken := await receipt(replica.store, tenant, call_id):
        return _Fate.TAKEN if taken == offer.event else _Fate.LEFT
    if may_take:
        return _Fate.OPEN
    # A deleted conversation takes its receipts along, and an event must not be given twice.
    return _Fate.TAKEN if claimer and await _is_erased(replica, tenant, call_id) else _Fate.LEFT


async def _is_erased(replica: Replica, tenant: str, call_id: str) -> bool:
    """Read anew, since the deletion may have come just before the receipt was looked for."""
    try:
        return await replica.ledger.of_call(tenant, call_id) is None
    except LaterFormat:
        raise
    except CheckpointUnreadable:
        return False


async def _forget(replica: Replica, mailbox: Mailbox, event: Event, entry: IndexEntry) -> None:
    store, due = replica.store, mailbox.entry(event.id)
    await remove(store, [due.posted(0), due.counted(0)])
    lapses = mailbox.lapses_at(event)
    until = lapses if event.keyed else min(lapses, event.posted_at + _REMEMBERED_SECONDS)
    if until > store.now():
        await replica.janitor.postpone([entry], until)
    else:
        await mailbox.forget(event)  # the next look finds no event, and drops the entry
