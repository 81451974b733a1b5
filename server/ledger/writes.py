"""The two writes that frame a turn: the one that admits it, and the one that ends it.

A turn with no steps makes both as one. leases.py applies them.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..settings import Settings
from ..stores import Append, Expect, Key, LogEntry, Store, Write
from ..stores.rope import Data
from . import lists, outbox
from .format import fields, indexes
from .format.forms import dump
from .format.items import Item
from .format.records import Conversation, Deletions, Response, Successor
from .format.sealing import seal, seal_events
from .reader import Link, StoredConversation


def guard(stored: bytes | None) -> bytes | Expect:
    """Expects a field to be as it was read."""
    return Expect.ABSENT if stored is None else stored


def admission(
    response: Response,
    items: Sequence[Item],
    successor: Successor,
    parent: Link | None,
    conversation: StoredConversation | None,
    *,
    sole: bool,
    retention: float,
    reserved: bool,
) -> Write:
    """Admits a turn, if all that it was planned from still holds.

    With `sole`, no other branch may have been made of the parent by the same input. With
    `reserved`, the record that its `Idempotency-Key` began must still be there.
    """
    own = response.id.own
    expect: dict[str, bytes | Expect] = {}
    put: dict[str, bytes] = {}
    if response.store and items:
        put[fields.INPUT + own] = seal([item.listed for item in items])
    if reserved:
        expect[fields.RESERVED] = Expect.PRESENT
    if conversation is not None:
        expect[fields.CONVERSATION] = guard(conversation.stored)
        expect[fields.DELETIONS] = guard(conversation.deletions.stored)
        put[fields.CONVERSATION] = dump(replace(conversation.value, head=own, added=[]))
    if parent is not None:
        before = parent.response.id.own
        expect[fields.RESPONSE + before] = Expect.PRESENT
        expect[fields.DELETIONS] = guard(parent.deletions.stored)
        if not parent.response.deleted:  # a conversation goes on past a deleted head
            expect[fields.DELETED + before] = Expect.ABSENT
        if response.first_child:
            expect[fields.SUCCESSOR + before] = Expect.ABSENT
            put[fields.SUCCESSOR + before] = dump(successor)
        elif response.store:
            branch = fields.branch(before, successor.sent)
            put[branch] = dump(successor)
            if sole:
                expect[branch] = Expect.ABSENT
    # These come last, so that nothing replaces them. Requests that share an Idempotency-Key share
    # an id, and the slower one may well have found that very response as its parent.
    expect[fields.RESPONSE + own] = Expect.ABSENT
    if response.claim is not None:
        expect[fields.DELETED + own] = Expect.ABSENT
    if not response.store:
        return Write(expect, put)
    if not response.from_outside:
        put[fields.LATEST] = here = seal(response.id.own)
        if response.parent is None:
            put[fields.FIRST] = here
    if parent is not None and parent.response.agent != response.agent:
        put[fields.AGENT + response.agent] = fields.FLAG
    now = response.listed_at
    entries = lists.chat(response.key, response.agent, response.owner).entries(now, now + retention)
    if parent is not None and successor.settles:
        for decision in lists.decisions(response, parent.response, successor):
            entries += decision.entries(now, now + retention)
    return Write(expect, put, index_entries=entries)


@dataclass(slots=True)
class Ending:
    """All that is stored when a turn ends."""

    response: Response
    parent: Response | None
    pieces: dict[str, bytes]
    """Its checkpoint, as `Checkpoints.pack` gave it."""
    trace: list[list[Any]]
    events: Data
    """The last events of its log."""
    asked: Collection[str]
    """The requests that it asked."""
    said: str | None
    """A digest of its reply, if a client that resends it must find this among other branches."""
    receipts: dict[str, str] = field(default_factory=dict)
    """By wait, the ids of the events that it has taken since its last commit."""

    @property
    def lists_again(self) -> bool:
        """Whether it lists a request whose index entries a failure may have had removed."""
        parent = self.parent
        waiting = (each for each in self.response.waiting if each.mailbox is not None)
        if any(parent is None or parent.request(each.id) is None for each in waiting):
            return True  # it was listed while the turn ran, so the janitor may be at it
        if parent is None or not parent.resumable:
            return False
        older = (request for request in self.response.waiting if request.id not in self.asked)
        return any(parent.request(request.id) is None for request in older)


def ending(end: Ending, settings: Settings, now: float) -> Write:
    """Stores the response, its checkpoint and its last events together."""
    response, own = end.response, end.response.id.own
    if not response.store:
        names = [fields.RESPONSE + own, fields.INPUT + own, *map(fields.call, end.asked)]
        return Write(delete=names)
    last_deadline = max((request.deadline or now for request in response.waiting), default=now)
    expires = max(now, last_deadline) + settings.retention_seconds
    put = end.pieces
    write = Write(put=put, proof=fields.RESPONSE + own, keep_until=expires)
    if response.waiting:
        _list_requests(response, end.parent, write, put, expires)
        if any(request.waits_for_ever for request in response.waiting):
            # It times out instead of expiring, and the record outlives that as any deadline.
            response.lapses_at, write.keep_until = expires, expires + settings.retention_seconds
    list_name = lists.list_of(response)
    response.since = now if list_name else None
    if list_name:
        write.index_entries = [
            *write.index_entries,
            *lists.run(list_name, response).entries(now, expires),
        ]
    put |= receipts(end.receipts)
    if settings.webhook_url is not None:
        webhooks, entries = outbox.queue(response, end.parent, now)
        put |= webhooks
        write.index_entries = [*write.index_entries, *entries]
    if end.said is not None:
        put[f"{response.branch}:{end.said}"] = seal(own)
    put[fields.RESPONSE + own] = response.dump()
    put[fields.TRACE + own] = seal(end.trace)
    if end.events:
        log_expires = min(expires, now + settings.event_log_seconds)
        write.append = Append(own, LogEntry(response.events, seal_events(end.events)), log_expires)
    return write


def receipts(taken: dict[str, str]) -> dict[str, bytes]:
    return {fields.receipt(call_id): seal(event_id) for call_id, event_id in taken.items()}


def _list_requests(
    response: Response, parent: Response | None, write: Write, put: dict[str, bytes], expires: float
) -> None:
    """Let each bare call id lead here, and put new requests into the indexes."""
    here, listed, entries = seal(response.id.own), [], []
    for request in response.waiting:
        before = parent.request(request.id) if parent else None
        tracked = before is None or (before.tracked and response.first_child)
        listed.append(replace(request, tracked=tracked))
        if before is None:
            entries += indexes.request(response, request, expires)
        # From outside the chat the id stays where it was, so that the chat is told what it missed.
        if tracked and (before is None or not response.from_outside):
            put[fields.call(request.id)] = here
    response.waiting, write.index_entries = listed, entries


async def note_spelling(store: Store, parent: Response, successor: Successor, sent: str) -> None:
    """A retry that was spelt otherwise may be the one that its client keeps and resends."""
    write = Write(
        expect={fields.RESPONSE + parent.id.own: Expect.PRESENT},
        put={fields.branch(parent.id.own, sent): dump(replace(successor, sent=sent))},
    )
    await store.write(parent.key, write)


async def keep(store: Store, response: Response, until: float) -> None:
    """Let a response's record expire no sooner than this."""
    write = Write({fields.RESPONSE + response.id.own: Expect.PRESENT}, keep_until=until)
    await store.write(response.key, write)


async def save_conversation(
    store: Store,
    settings: Settings,
    key: Key,
    conversation: Conversation,
    was: StoredConversation | None,
    deletions: Deletions | None = None,
    agent: str | None = None,
) -> bool:
    """False if it has changed since it `was` read. `agent` is that of its last turn."""
    put, now = {fields.CONVERSATION: dump(conversation)}, store.now()
    expect = {
        fields.CONVERSATION: guard(was.stored if was else None),
        fields.DELETIONS: guard(was.deletions.stored if was else None),
    }
    if was is not None and was.stored is None:  # or it could bring back a chat that was deleted
        expect[f"{fields.RESPONSE}{conversation.head}"] = Expect.PRESENT
    expires = now + settings.retention_seconds
    listed = lists.chat(key, agent, conversation.owner).entries(now, expires)
    write = Write(expect, put, keep_until=expires, index_entries=listed)
    if deletions is not None:
        put[fields.DELETIONS] = deletions.dump()
        write.index_entries = [*listed, indexes.erasure(key, now)]
    return await store.write(key, write)
