"""Events, from their posting until a run has taken them.

All events of one name and key share a record, their *mailbox*. An event is always in one state:

    kept ⇄ offered to some waits ──one of them took it──▶ done
      └───────────────a day has passed───────────────────▶

A wait has at most one *offer*, a field beside the event that changes in the same write. A turn
*claims* the offer before it takes the event, and its commit then leaves a *receipt* in its own
conversation. No write spans both records, and none has to: whoever withdraws an offer reads it,
sees that its wait has ended with no receipt, and then expects the offer to be unchanged.

A post offers its event to every free wait, even if older events are kept. So that those go first, a
wait trades its offer for an older event, in one write.
"""

from __future__ import annotations

import json
from collections.abc import AsyncGenerator, AsyncIterator, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from typing import Any

from rejoinder.engine import Caller
from rejoinder.engine.host import dumps

from ..settings import Settings
from ..stores import Expect, IndexEntry, Key, Store, Write
from . import paging
from .format import fields, ids, indexes
from .format.forms import UNSTORED, Form, dump, load
from .format.indexes import EventEntry
from .format.sealing import seal, unseal_as
from .writes import guard

_KEPT_SECONDS = 24 * 3600
_MAILBOX, _EVENT, _OFFER = "events-", "v:", "w:"

LOOK_AFTER = 1
"""Seconds after each change at which some replica looks whether an event needs another."""


@dataclass(slots=True)
class Event(Form):
    id: str = field(metadata=UNSTORED)
    posted_at: float
    data: str = "null"
    """As JSON text, which holds integers of any size."""
    keyed: bool = False
    """It came with an `Idempotency-Key`, and so is remembered for a day even when it is done."""
    user: str | None = None
    """Who posted it, so that erasing that user finds it."""
    offered_to: list[str] = field(default_factory=list)
    left_by: list[str] = field(default_factory=list)
    """The waits that were offered it and did not take it. They are not offered it again."""
    done: bool = False
    nonce: str | None = None
    """New in each write, which can then prove that it was applied, and not another like it."""
    stored: bytes | None = field(default=None, metadata=UNSTORED)

    @property
    def value(self) -> Any:
        return json.loads(self.data)

    @property
    def kept(self) -> bool:
        return not (self.offered_to or self.done)

    def finished(self) -> Event:
        """Its data goes. The rest stays a while, so that a repeated post finds it."""
        return replace(self, data="null", user=None, offered_to=[], left_by=[], done=True)


@dataclass(slots=True)
class Offer(Form):
    event: str
    agent: str
    claimed_by: str | None = None
    """The response that may be taking it."""
    nonce: str | None = None
    stored: bytes | None = field(default=None, metadata=UNSTORED)


def kept_seconds(settings: Settings) -> float:
    return min(_KEPT_SECONDS, settings.retention_seconds)


class Mailbox:
    def __init__(self, store: Store, settings: Settings, tenant: str, address: str) -> None:
        self._store, self._settings, self.tenant, self.address = store, settings, tenant, address
        self._key = Key(tenant, _MAILBOX + address)

    def entry(self, event_id: str) -> EventEntry:
        return EventEntry(self.tenant, self.address, event_id)

    def lapses_at(self, event: Event) -> float:
        return event.posted_at + kept_seconds(self._settings)

    # Reading.

    async def event(self, id: str) -> Event | None:
        return await _read_event(self._store, self._key, id)

    async def offers(self, call_ids: Sequence[str]) -> dict[str, Offer]:
        names = [_OFFER + id for id in call_ids]
        found = zip(
            call_ids, await self._store.read(self._key, names) if names else (), strict=True
        )
        return {id: load(Offer, data, stored=data) for id, data in found if data is not None}

    async def kept(self, skip: Container[str]) -> AsyncGenerator[Event]:
        """The kept events, oldest first. Those in `skip` are known not to be, and are not read."""
        async for id in self._members(fields.posted(self.tenant, self.address)):
            event = None if id in skip else await self.event(id)
            if event is not None and event.kept and self.lapses_at(event) >= self._store.now():
                yield event

    async def wait_ids(self) -> list[str]:
        """The waits that may be open, oldest first."""
        return [id async for id in self._members(fields.awaited(self.tenant, self.address))]

    async def _members(self, index: str) -> AsyncIterator[str]:
        async for batch in paging.batches(self._store, [index], None, descending=False):
            for entry in batch:
                yield entry.member

    # Writing. Each method gives False or None if what it was given is no longer as it was read.

    async def offer(self, event: Event, offers: Mapping[str, Offer]) -> Event | None:
        """Store a new or a kept event as offered to these waits or, with none, as kept."""
        write = Write({_OFFER + id: Expect.ABSENT for id in offers})
        write.put = {_OFFER + id: dump(offer) for id, offer in offers.items()}
        write.index_entries = self.deliveries(offers)
        return await self._change(replace(event, offered_to=list(offers)), write)

    async def trade(self, call_id: str, offer: Offer, newer: Event, older: Event) -> bool:
        """Offer a wait the kept event `older` in place of `newer`, which others may still take."""
        name, offers = _OFFER + call_id, {call_id: Offer(older.id, offer.agent)}
        write = Write({name: guard(offer.stored)}, {name: dump(offers[call_id])})
        write.index_entries = self.deliveries(offers)
        rest = replace(newer, offered_to=[id for id in newer.offered_to if id != call_id])
        if rest.kept:
            write.index_entries += [self.entry(rest.id).counted(self.lapses_at(rest))]
        self._add_change(rest, write)
        return await self._change(replace(older, offered_to=[call_id]), write) is not None

    async def keep_again(self, event: Event, offers: Mapping[str, Offer]) -> Event | None:
        left_by = [*event.left_by, *event.offered_to]
        write = _withdrawal(offers)
        write.index_entries = [self.entry(event.id).counted(self.lapses_at(event))]
        return await self._change(replace(event, offered_to=[], left_by=left_by), write)

    async def finish(self, event: Event, offers: Mapping[str, Offer]) -> Event | None:
        return await self._change(event.finished(), _withdrawal(offers))

    async def forget(self, event: Event) -> None:
        name = _EVENT + event.id
        await self._store.write(self._key, Write({name: guard(event.stored)}, delete=[name]))

    async def claim(self, call_id: str, offer: Offer, response: str) -> bool:
        name, claimed = _OFFER + call_id, replace(offer, claimed_by=response, nonce=ids.mint())
        write = Write({name: guard(offer.stored)}, {name: dump(claimed)}, proof=name)
        return await self._store.write(self._key, write)

    async def decline(self, call_id: str, offer: Offer) -> None:
        await self._store.write(self._key, _withdrawal({call_id: offer}))

    def deliveries(self, offers: Mapping[str, Offer]) -> list[IndexEntry]:
        now = self._store.now()
        return [
            indexes.delivery(self.tenant, offer.agent, call_id, self.address, now)
            for call_id, offer in offers.items()
        ]

    async def _change(self, event: Event, write: Write) -> Event | None:
        changed = self._add_change(event, write)
        return changed if await self._store.write(self._key, write) else None

    def _add_change(self, event: Event, write: Write) -> Event:
        """Have the write replace the event as it was read. Returns it as it will be stored."""
        event = replace(event, nonce=ids.mint())
        name, stored, now = _EVENT + event.id, dump(event), self._store.now()
        write.expect = {**write.expect, name: guard(event.stored)}
        write.put, write.proof = {**write.put, name: stored}, name
        write.keep_until = now + kept_seconds(self._settings) + self._settings.retention_seconds
        if not event.done:
            entry = self.entry(event.id)
            write.index_entries = [
                *write.index_entries,
                entry.posted(event.posted_at),
                entry.due(now + LOOK_AFTER),
            ]
        return replace(event, stored=stored)


def _withdrawal(offers: Mapping[str, Offer]) -> Write:
    expect = {_OFFER + id: guard(offer.stored) for id, offer in offers.items()}
    return Write(expect, delete=list(expect))


async def erase_kept_events(store: Store, key: Key, user: str) -> int:
    """If this record is a mailbox, end the events that a user posted and that no run is taking."""
    if not key.name.startswith(_MAILBOX):
        return 0
    erased, address = 0, key.name.removeprefix(_MAILBOX)
    for name in await store.fields(key, _EVENT):
        id = name.removeprefix(_EVENT)
        while (event := await _read_event(store, key, id)) and event.user == user and event.kept:
            write = Write({name: guard(event.stored)}, {name: dump(event.finished())})
            write.index_entries = [EventEntry(key.tenant, address, id).due(store.now())]
            erased += await store.write(key, write)
    return erased


async def _read_event(store: Store, key: Key, id: str) -> Event | None:
    [data] = await store.read(key, [_EVENT + id])
    return None if data is None else load(Event, data, id=id, stored=data)


async def receipt(store: Store, tenant: str, call_id: str) -> str | None:
    """The id of the event that a wait has taken."""
    call = ids.of_call(call_id)
    assert call is not None
    [data] = await store.read(Key(tenant, call.conversation), [fields.receipt(call_id)])
    return None if data is None else unseal_as(str, data)


class EventKey:
    """The record that binds an `Idempotency-Key` to one post. The event's id comes from the key."""

    def __init__(self, store: Store, settings: Settings, caller: Caller, key: str) -> None:
        self.event_id = blake2b(dumps([caller.user, key]), digest_size=12).hexdigest()
        self._store, self._kept = store, kept_seconds(settings)
        self._key = Key(caller.tenant, f"event-key-{self.event_id}")

    async def bind(self, post: str) -> None:
        """Does nothing if it is bound already."""
        write = Write({fields.CLAIM: Expect.ABSENT}, {fields.CLAIM: seal(post)}, proof=fields.CLAIM)
        write.keep_until = self._store.now() + self._kept
        await self._store.write(self._key, write)

    async def bound_to(self) -> str | None:
        [data] = await self._store.read(self._key, [fields.CLAIM])
        return None if data is None else unseal_as(str, data)
