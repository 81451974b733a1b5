"""Races between two replicas, each stopped at the one moment where it can go wrong."""

import itertools
from types import SimpleNamespace

import pytest

from rejoinder.engine import WorkflowChanged
from rejoinder.engine.host import seal
from rejoinder.server.background import events
from rejoinder.server.errors import ApiError
from rejoinder.server.ledger.checkpoints import Checkpoints
from rejoinder.server.ledger.format import fields
from rejoinder.server.ledger.format.ids import mint
from rejoinder.server.ledger.format.records import DeletedItem, Deletions
from rejoinder.server.ledger.mailboxes import Event, Mailbox, Offer
from rejoinder.server.ledger.reader import Batch, Ledger, Outdated
from rejoinder.server.ledger.upkeep import deleted_items, erasure
from rejoinder.server.settings import Settings
from rejoinder.server.stores import Write
from rejoinder.server.turns.admit import admission
from rejoinder.server.turns.admit.targets import locate
from rejoinder.server.turns.request import Cause, Lapsed, TurnRequest
from rejoinder.server.turns.run import listening

from .chats import chat, response_after


async def test_of_two_offers_of_one_event_to_one_wait_only_the_first_succeeds(store):
    mailbox = Mailbox(store, Settings(), "shop", mint())
    kept = await mailbox.offer(Event(mint(), store.now()), {})
    assert await mailbox.offer(kept, {"call": Offer(kept.id, "chat")})
    # A turn that believed this had succeeded would take the event with no claim stored.
    assert await mailbox.offer(kept, {"call": Offer(kept.id, "chat", mint(), mint())}) is None


async def test_a_parent_that_was_erased_with_its_child_is_not_taken_for_no_parent(store):
    _, child = await chat(store, Checkpoints(store), 2)
    await erasure.erase_conversation(store, child.key)
    with pytest.raises(Outdated):
        await Ledger(store).needed_parent(child)


def erase_before_read(moment, store, key, monkeypatch):
    monkeypatch.undo()
    read, reads = store.read, itertools.count()

    async def read_after_it(*args):
        if next(reads) == moment:
            await store.erase(key)
        return await read(*args)

    monkeypatch.setattr(store, "read", read_after_it)


async def test_erasing_an_item_stands_down_if_its_conversation_goes_at_any_read(store, monkeypatch):
    outcomes = set()
    for moment in range(12):
        first, _ = await chat(store, Checkpoints(store), 2)
        item = DeletedItem(first.id.item("message", "i0"), first.id.own, first.line, 0, 0)
        stored = Deletions([item]).dump()
        await store.write(first.key, Write(put={fields.DELETIONS: stored}))
        erase_before_read(moment, store, first.key, monkeypatch)
        outcomes.add(await deleted_items.erase_items(store, first.key, Deletions.load(stored)))
    assert outcomes == {deleted_items.Erased.NOT_YET, deleted_items.Erased.ALL}


async def test_a_taken_event_stays_taken_if_its_conversation_goes_at_any_read(store, monkeypatch):
    replica = SimpleNamespace(store=store, ledger=Ledger(store))
    for moment in range(12):
        [taker] = await chat(store, Checkpoints(store), 1)
        call_id, offer = f"call_{taker.key.name}{mint()}", Offer(mint(), "chat", taker.id.own)
        put = {fields.call(call_id): seal(taker.id.own), fields.receipt(call_id): seal(offer.event)}
        await store.write(taker.key, Write(put=put))
        erase_before_read(moment, store, taker.key, monkeypatch)
        fate = await events._fate(replica, Batch(store), "shop", call_id, offer)
        assert fate is events._Fate.TAKEN, moment


async def test_no_deadline_continues_a_response_between_its_deletion_and_its_pruning(store):
    _, last = await chat(store, Checkpoints(store), 2)
    last.deleted = True
    await store.write(last.key, Write(put={fields.RESPONSE + last.id.own: last.dump()}))
    request = TurnRequest(Cause.DEADLINE, last.audience, Lapsed(last.id, ()))

    with pytest.raises(ApiError, match="has been deleted"):
        await locate(SimpleNamespace(ledger=Ledger(store)), request)


@pytest.mark.parametrize("claimed_by", [None, mint()], ids=["free", "claimed"])
async def test_only_an_unclaimed_offer_is_traded_for_an_older_event(store, monkeypatch, claimed_by):
    monkeypatch.setattr(listening, "misfit_of", lambda *_: None)
    mailbox, now = Mailbox(store, Settings(), "shop", mint()), store.now()
    older, newer = Event(mint(), now - 1), Event(mint(), now)
    await mailbox.offer(newer, {"call": Offer(newer.id, "chat", claimed_by)})
    await mailbox.offer(older, {})
    listener = listening.Listener(SimpleNamespace(store=store), response_after(), None, None)

    found, _ = await listener._find(mailbox, None, SimpleNamespace(id="call"))

    assert found.id == (newer if claimed_by else older).id


@pytest.mark.parametrize(("erased", "error"), [(True, Outdated), (False, WorkflowChanged)])
async def test_a_replay_that_an_erasure_spoilt_is_planned_again(store, monkeypatch, erased, error):
    [paused] = await chat(store, Checkpoints(store), 1)
    request = TurnRequest(Cause.DEADLINE, paused.audience, Lapsed(paused.id, ()))

    async def replay(*_):
        if erased:
            item = DeletedItem("msg", paused.id.own, paused.line, 0, 0, erased=True)
            await store.write(paused.key, Write(put={fields.DELETIONS: Deletions([item]).dump()}))
        raise WorkflowChanged("It now says something else.")

    monkeypatch.setattr(admission, "_decide_and_act", replay)
    with pytest.raises(error):
        await admission._Planner(SimpleNamespace(ledger=Ledger(store)), request).plan()
