"""The entries of the indexes: how each is written, and what it says when it is read back.

An index cannot change in one transaction with a record. So an entry is only a reason to look at
the record: it is written before its commit, and may outlive what it stands for.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from rejoinder.engine.host import dumps, loads

from ..stores import Hint, Key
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
    """A request's deadline has come."""

    key: Key
    call_id: str


def read_due(entry: Hint) -> TurnEntry | DeadlineEntry | None:
    """What an entry of an agent's `due` index stands for. None if a later release wrote it."""
    match loads(entry.member.encode()):
        case [str(tenant), str(name), *_] if id := ids.of_response(name):
            return TurnEntry(tenant, id)
        case [str(tenant), str(name), *_] if call := ids.of_call(name):
            return DeadlineEntry(Key(tenant, call.conversation), name)
    return None


@dataclass(frozen=True, slots=True)
class RequestExpiry:
    """A request has entries in other indexes, and its conversation may have expired."""

    tenant: str
    call_id: str
    agent: str
    owner: str | None
    to: str | None

    @classmethod
    def of(cls, response: Response, request: PendingRequest) -> RequestExpiry:
        return cls(response.tenant, request.id, response.agent, response.owner, request.to)

    def entry(self, when: float) -> Hint:
        member = _member("request", self.tenant, self.call_id, self.agent, self.owner, self.to)
        return Hint(fields.EXPIRY, member, when)

    def deadline_entry(self, when: float) -> Hint:
        return Hint(fields.due(self.agent), _member(self.tenant, self.call_id), when)

    def inbox_entries(self, asked_at: float) -> list[Hint]:
        names = [fields.inbox(self.tenant)]
        if self.to is not None or self.owner is not None:
            names.append(fields.inbox(self.tenant, user=self.owner, role=self.to))
        return [Hint(name, self.call_id, asked_at) for name in names]

    def all_entries(self) -> list[Hint]:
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


class Listed(NamedTuple):
    """Something is in one of the lists, and its conversation may have expired."""

    list_name: str
    tenant: str
    member: str
    agent: str | None
    user: str | None

    def entries(self, at: float = 0, expires: float = 0) -> list[Hint]:
        """Its place in each index of its list, and when to look whether it still needs them."""
        name, tenant, member, agent, user = self
        entries = [Hint(fields.listing(name, tenant), member, at)]
        if agent is not None:
            entries.append(Hint(fields.listing(name, tenant, agent), member, at))
        if user is not None:
            entries.append(Hint(fields.listing(name, tenant, None, user), member, at))
        entries.append(Hint(fields.EXPIRY, _member("listed", *self), expires))
        return entries

    @property
    def conversation(self) -> str:
        return self.member.partition("_")[2][:24]


def read_expiry(entry: Hint) -> Listed | RequestExpiry | IndexExpiry | ErasureExpiry | None:
    """What an entry of the `expiry` index stands for. None if a later release wrote it."""
    match loads(entry.member.encode()):
        case ["request", tenant, call_id, agent, owner, to, *_]:
            return RequestExpiry(tenant, call_id, agent, owner, to)
        case ["listed", name, tenant, member, agent, user, *_]:
            return Listed(name, tenant, member, agent, user)
        case ["quota" | "cancel", index, *_]:
            return IndexExpiry(index)
        case ["erase", tenant, name, *_]:
            return ErasureExpiry(Key(tenant, name))
    return None


def turn(response: Response, due: float) -> Hint:
    """That a turn is running, and when to look whether it still is."""
    return Hint(fields.due(response.agent), _member(response.tenant, response.id.response), due)


def counted_turn(tenant: str, id: Id, until: float) -> Hint:
    """That a turn counts against its tenant's limit, and until when."""
    return Hint(fields.quota(tenant, "turns"), id.own, until)


def request(response: Response, pending: PendingRequest, expires: float) -> list[Hint]:
    """Where a pending request is listed, when it times out, and when to clear both away."""
    expiry = RequestExpiry.of(response, pending)
    entries = [] if pending.repeatable else expiry.inbox_entries(pending.asked_at)
    if pending.deadline is not None:
        entries.append(expiry.deadline_entry(pending.deadline))
    return [*entries, expiry.entry(expires)] if entries else []


def quota_expiry(index: str, when: float) -> Hint:
    """When to clear a quota of what has lapsed."""
    return Hint(fields.EXPIRY, _member("quota", index), when)


def cancel_expiry(index: str, when: float) -> Hint:
    """When to clear a replica's orders to stop of those that have lapsed."""
    return Hint(fields.EXPIRY, _member("cancel", index), when)


def erasure(key: Key, when: float) -> Hint:
    """When to finish erasing what was deleted in a conversation, should that still be needed."""
    return Hint(fields.EXPIRY, _member("erase", *key), when)
