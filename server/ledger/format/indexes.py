"""The entries of the indexes: how each is written, and what it says when it is read back.

An index cannot change in one transaction with a record. So an entry is only a reason to look at
the record: it is written before its commit, and may outlive what it stands for.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from rejoinder.engine.host import dumps, loads

from ...stores import IndexEntry, Key
from . import fields, ids
from .ids import Id
from .pending import PendingRequest
from .records import Response


def _member(*parts: str | None) -> str:
    return dumps(parts).decode(errors="replace")


@dataclass(frozen=True, slots=True)
class TurnEntry:
    """A turn is running, and its lease may have lapsed."""

    tenant: str
    id: Id


@dataclass(frozen=True, slots=True)
class DeadlineEntry:
    """The deadline of a request, a timer or a wait for an event has come."""

    key: Key
    call_id: str


@dataclass(frozen=True, slots=True)
class DeliveryEntry:
    """A wait has been offered an event, which it may not have taken yet."""

    tenant: str
    call_id: str
    address: str


@dataclass(frozen=True, slots=True)
class EventEntry:
    """An event has been posted, and may not be done."""

    tenant: str
    address: str
    id: str

    def due(self, when: float) -> IndexEntry:
        return IndexEntry(fields.EVENTS, _member(self.tenant, "event", self.address, self.id), when)

    def posted(self, at: float) -> IndexEntry:
        return IndexEntry(fields.posted(self.tenant, self.address), self.id, at)

    def counted(self, until: float) -> IndexEntry:
        """That it counts against its tenant's limit of kept events."""
        return IndexEntry(fields.quota(self.tenant, "events"), self.id, until)


@dataclass(frozen=True, slots=True)
class WebhookEntry:
    """A webhook may be waiting to be sent."""

    key: Key
    id: str


Due = TurnEntry | DeadlineEntry | DeliveryEntry | EventEntry | WebhookEntry


def read_due(entry: IndexEntry) -> Due | None:
    """What an entry of an index of what is due stands for. None if a later release wrote it."""
    match loads(entry.member.encode()):
        case [tenant, "delivery", call_id, address, *_]:
            return DeliveryEntry(tenant, call_id, address)
        case [tenant, "event", address, id, *_]:
            return EventEntry(tenant, address, id)
        case [tenant, "webhook", conversation, id, *_]:
            return WebhookEntry(Key(tenant, conversation), id)
        case [str(tenant), str(name), *_] if id := ids.of_response(name):
            return TurnEntry(tenant, id)
        case [str(tenant), str(name), *_] if call := ids.of_call(name):
            return DeadlineEntry(Key(tenant, call.conversation), name)
    return None


@dataclass(frozen=True, slots=True)
class RequestExpiry:
    """A wait has entries in other indexes, and its conversation may have expired."""

    tenant: str
    call_id: str
    agent: str
    owner: str | None
    to: str | None
    is_request: bool = True
    mailbox: str | None = None

    @classmethod
    def of(cls, response: Response, request: PendingRequest) -> RequestExpiry:
        if not request.is_request:
            tenant, agent = response.tenant, response.agent
            return cls(tenant, request.id, agent, None, None, False, request.mailbox)
        return cls(response.tenant, request.id, response.agent, response.owner, request.to)

    def entry(self, when: float) -> IndexEntry:
        if self.is_request:
            member = _member("request", self.tenant, self.call_id, self.agent, self.owner, self.to)
        else:
            member = _member("wait", self.tenant, self.call_id, self.agent, self.mailbox)
        return IndexEntry(fields.EXPIRY, member, when)

    def deadline_entry(self, when: float) -> IndexEntry:
        index = fields.due(self.agent) if self.is_request else fields.wake(self.agent)
        return IndexEntry(index, _member(self.tenant, self.call_id), when)

    def inbox_entries(self, asked_at: float) -> list[IndexEntry]:
        """Where those who can end it find it: a request's people, or an event's poster."""
        if self.mailbox is not None:
            return [IndexEntry(fields.awaited(self.tenant, self.mailbox), self.call_id, asked_at)]
        if not self.is_request:
            return []
        names = [fields.inbox(self.tenant)]
        if self.to is not None or self.owner is not None:
            names.append(fields.inbox(self.tenant, user=self.owner, role=self.to))
        return [IndexEntry(name, self.call_id, asked_at) for name in names]

    def all_entries(self) -> list[IndexEntry]:
        """Every entry that the request can have, for removing them."""
        return [*self.inbox_entries(0), self.deadline_entry(0), self.entry(0)]


@dataclass(frozen=True, slots=True)
class IndexExpiry:
    """An index has members that count only until their score."""

    index: str


@dataclass(frozen=True, slots=True)
class ErasureExpiry:
    """Something in a conversation has been deleted, and may not have been erased yet."""

    key: Key


@dataclass(frozen=True, slots=True)
class SteeringDue:
    """Messages are queued with a response, and nobody may have begun their turn."""

    tenant: str
    id: Id


class Listed(NamedTuple):
    """Something is in one of the lists, and its conversation may have expired."""

    list_name: str
    tenant: str
    member: str
    agent: str | None
    user: str | None

    def entries(self, at: float = 0, expires: float = 0) -> list[IndexEntry]:
        """Its place in each index of its list, and when to look whether it still needs them."""
        name, tenant, member, agent, user = self
        entries = [IndexEntry(fields.listing(name, tenant), member, at)]
        if agent is not None:
            entries.append(IndexEntry(fields.listing(name, tenant, agent), member, at))
        if user is not None:
            entries.append(IndexEntry(fields.listing(name, tenant, None, user), member, at))
        entries.append(IndexEntry(fields.EXPIRY, _member("listed", *self), expires))
        return entries

    @property
    def conversation(self) -> str:
        return self.member.partition("_")[2][:24]


def read_expiry(
    entry: IndexEntry,
) -> Listed | SteeringDue | RequestExpiry | IndexExpiry | ErasureExpiry | None:
    """What an entry of the `expiry` index stands for. None if a later release wrote it."""
    match loads(entry.member.encode()):
        case ["request", tenant, call_id, agent, owner, to, *_]:
            return RequestExpiry(tenant, call_id, agent, owner, to)
        case ["listed", name, tenant, member, agent, user, *_]:
            return Listed(name, tenant, member, agent, user)
        case ["wait", tenant, call_id, agent, mailbox, *_]:
            return RequestExpiry(tenant, call_id, agent, None, None, False, mailbox)
        case ["quota" | "cancel", index, *_]:
            return IndexExpiry(index)
        case ["steer", tenant, name, *_] if id := ids.of_response(name):
            return SteeringDue(tenant, id)
        case ["erase", tenant, name, *_]:
            return ErasureExpiry(Key(tenant, name))
    return None


def turn(response: Response, due: float) -> IndexEntry:
    """That a turn is running, and when to look whether it still is."""
    return IndexEntry(
        fields.due(response.agent), _member(response.tenant, response.id.response), due
    )


def counted_turn(tenant: str, id: Id, until: float) -> IndexEntry:
    """That a turn counts against its tenant's limit, and until when."""
    return IndexEntry(fields.quota(tenant, "turns"), id.own, until)


def request(response: Response, pending: PendingRequest, expires: float) -> list[IndexEntry]:
    """Where a pending request is listed, when it times out, and when to clear both away."""
    expiry = RequestExpiry.of(response, pending)
    entries = [] if pending.repeatable else expiry.inbox_entries(pending.asked_at)
    if pending.deadline is not None:
        entries.append(expiry.deadline_entry(pending.deadline))
    return [*entries, expiry.entry(expires)] if entries else []


def delivery(tenant: str, agent: str, call_id: str, address: str, when: float) -> IndexEntry:
    return IndexEntry(fields.wake(agent), _member(tenant, "delivery", call_id, address), when)


def webhook(key: Key, id: str, when: float) -> IndexEntry:
    return IndexEntry(fields.WEBHOOKS, _member(key.tenant, "webhook", key.name, id), when)


def quota_expiry(index: str, when: float) -> IndexEntry:
    """When to clear a quota of what has lapsed."""
    return IndexEntry(fields.EXPIRY, _member("quota", index), when)


def cancel_expiry(index: str, when: float) -> IndexEntry:
    """When to clear a replica's orders to stop of those that have lapsed."""
    return IndexEntry(fields.EXPIRY, _member("cancel", index), when)


def erasure(key: Key, when: float) -> IndexEntry:
    """When to finish erasing what was deleted in a conversation, should that still be needed."""
    return IndexEntry(fields.EXPIRY, _member("erase", *key), when)


def steering(response: Response, when: float) -> IndexEntry:
    """When to look whether the messages that are queued with a response have had their turn."""
    return IndexEntry(fields.EXPIRY, _member("steer", response.tenant, response.id.response), when)
