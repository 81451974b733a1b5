"""Reading a conversation's record.

Every walk from response to response passes `check_step`, as `next` and `parent` do. It insists that
each step changes the depth by exactly one, so a walk ends whatever is stored, and a cycle is
reported as damage in its own conversation.
"""

from __future__ import annotations

import asyncio
from dataclasses import dataclass
from typing import Any

from rejoinder.engine import CheckpointUnreadable
from rejoinder.engine.host import LaterFormat

from ..stores import Key, Store
from .format import fields, ids
from .format.forms import load
from .format.ids import Id
from .format.items import Json, OutputItem, listed_input
from .format.pending import PendingRequest
from .format.records import Conversation, Deletions, Lease, Response, Successor
from .format.sealing import unseal_as, unseal_events

_YIELD_EVERY = 32
"""Steps of a walk. SQLite answers without waiting, so a long walk would hold up the event loop."""


class Outdated(CheckpointUnreadable):
    """Something was deleted while a response's parts were being read. Nothing is damaged."""


@dataclass(slots=True)
class Link:
    """A response, what first continued it, and what had been deleted, all as of one moment."""

    response: Response
    successor: Successor | None
    deletions: Deletions
    steering: bytes | None = None
    """What was sent to it while it ran, as stored."""

    @property
    def spent(self) -> bool:
        """It may have only one successor, and has it."""
        return self.response.held and self.successor is not None

    def said(self) -> list[OutputItem]:
        """The messages that its own run made, without its word of what is pending."""
        response, deleted = self.response, self.deletions.ids
        own = range(response.repeated, len(response.output) - response.closing)
        made = [response.output[n] for n in own if response.id.item("message", n) not in deleted]
        return [item for item in made if item["type"] == "message" and "text" in item]


@dataclass(slots=True)
class StoredConversation:
    """A conversation as it was read, with the bytes that guard a change to it."""

    key: Key
    value: Conversation
    stored: bytes | None
    """None if it is adopted, and has not been stored as a conversation yet."""
    deletions: Deletions


@dataclass(slots=True)
class Unfinished:
    """All that a running turn has committed so far."""

    response: Response
    lease: Lease
    stored_lease: bytes
    commits: list[dict[str, Any]]
    cancelled: bool
    damage: CheckpointUnreadable | None = None
    """Why its commits cannot be read. The rest is still enough to end it."""

    def trace(self) -> list[list[Any]]:
        return [row for commit in self.commits for row in commit.get("trace", ())]


class Ledger:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def field(self, key: Key, name: str) -> bytes | None:
        return (await self._store.read(key, [name]))[0]

    async def missing(self, response: Response, what: str) -> CheckpointUnreadable:
        """The error for a part that is not there. It is damage only if the response still is."""
        if await self.field(response.key, fields.RESPONSE + response.id.own) is None:
            return Outdated("The response has been deleted.")
        return CheckpointUnreadable(what)

    async def insist_no_deletion_since(self, link: Link) -> None:
        check_deletions(link.deletions, await self.field(link.response.key, fields.DELETIONS))

    # Responses, and the ways between them.

    async def link(self, tenant: str, id: Id) -> Link | None:
        """The response with this id, even if it is deleted."""
        names = [fields.RESPONSE + id.own, fields.SUCCESSOR + id.own, fields.DELETIONS]
        names.append(fields.STEERING + id.own)
        found = await self._store.read(Key(tenant, id.conversation), names)
        response, next_one, deletions, steering = found
        if response is None:
            return None
        successor = None if next_one is None else load(Successor, next_one)
        return Link(
            Response.load(tenant, id, response), successor, Deletions.load(deletions), steering
        )

    async def sibling(self, response: Response, own: str) -> Link | None:
        """Another response of the same conversation."""
        return await self.link(response.tenant, response.id.sibling(own))

    async def next(self, link: Link, successor: Successor | None = None) -> Link | None:
        """The given child of a response, or else its first. None if that is gone, or never was."""
        successor = successor or link.successor
        return await self._step(link.response, successor.id, 1) if successor else None

    async def parent(self, response: Response) -> Link | None:
        return await self._step(response, response.parent, -1) if response.parent else None

    async def needed_parent(self, response: Response) -> Link | None:
        """The same, for a running turn, whose commits mean nothing without what it continues."""
        if (link := await self.parent(response)) is None and response.parent is not None:
            raise await self.missing(response, "The response that this one continues is missing.")
        return link

    async def _step(self, start: Response, own: str, change: int) -> Link | None:
        if start.depth % _YIELD_EVERY == _YIELD_EVERY - 1:
            await asyncio.sleep(0)
        link = await self.sibling(start, own)
        if link is not None:
            check_step(start, link.response, change)
        return link

    async def later_child(self, parent: Response, sent: str) -> Successor | None:
        """The last child, other than its first, that this input made of a response."""
        stored = await self.field(parent.key, fields.branch(parent.id.own, sent))
        return load(Successor, stored) if stored else None

    async def child_that_said(self, parent: Response, sent: str, said: str) -> Link | None:
        """Of those later children, the one whose reply has the digest `said`.

        If the child broke, this is the response that resumed it and made the reply.
        """
        stored = await self.field(parent.key, f"{fields.branch(parent.id.own, sent)}:{said}")
        return await self.sibling(parent, unseal_as(str, stored)) if stored else None

    async def lines(self, response: Response, depth: int) -> list[list[Any]]:
        """The lines that lead to a response, from this depth on at least, however it cut them."""
        stretches = [response.lines]
        while (first := stretches[-1][0])[1] > depth:
            link = await self.sibling(response, first[2])
            if link is None or not link.response.lines[0][1] <= link.response.depth == first[1] - 1:
                raise await self.missing(response, "An ancestor of this response is missing.")
            stretches.append(link.response.lines)
            await asyncio.sleep(0)
        return [line[:2] for stretch in reversed(stretches) for line in stretch]

    async def line_start(self, response: Response, line: str) -> Link | None:
        """The first response on a line, which is named by the start of that response's id."""
        names = await self._store.fields(response.key, fields.RESPONSE + line)
        return (
            await self.sibling(response, names[0].removeprefix(fields.RESPONSE)) if names else None
        )

    async def descends(self, response: Response, ancestor: Response) -> bool:
        """Whether the checkpoint of `response` grew out of that of `ancestor`, or is it."""
        if ancestor.key != response.key or ancestor.depth > response.depth:
            return False
        return line_at(await self.lines(response, ancestor.depth), ancestor.depth) == ancestor.line

    async def hidden(self, response: Response, deletions: Deletions) -> list[int | None]:
        """For each deleted item, its position in this response's transcript, if it has one."""
        if not deletions.items:
            return []
        lines = await self.lines(response, min(item.depth for item in deletions.items))
        return [
            item.position
            if item.depth <= response.depth and line_at(lines, item.depth) == item.line
            else None
            for item in deletions.items
        ]

    # Requests.

    async def of_call(self, tenant: str, call_id: str | None) -> Link | None:
        """The response that a bare call id leads to: where the chat last saw it pending."""
        call = ids.of_call(call_id)
        own = call and await self.field(Key(tenant, call.conversation), fields.CALL + call.own)
        if call is None or own is None:
            return None
        return await self.link(tenant, call.sibling(unseal_as(str, own)))

    async def open_request(self, tenant: str, call_id: str) -> tuple[Link, PendingRequest] | None:
        """A request that is still pending, and the last ended response that it is pending in."""
        link = await self.of_call(tenant, call_id)
        while link is not None and (request := link.response.request(call_id)):
            if link.successor is None:
                return (link, request) if link.response.can_go_on else None
            if call_id in link.successor.settles:
                return None
            following = await self.next(link)
            if following is not None and following.response.running:
                return link, request
            link = following
        return None

    async def withdrawal(self, tenant: str, call_id: str) -> Response | None:
        """The response that a request's withdrawal began, if it was withdrawn."""
        link = await self.of_call(tenant, call_id)
        while link is not None and link.successor and link.response.request(call_id):
            following = await self.next(link)
            if link.successor.unanswered.get(call_id) == "withdrawn":
                return following.response if following else None
            link = following
        return None

    async def needs_entries(self, tenant: str, call_id: str) -> bool:
        """Whether a request is pending, or has been asked by a turn that has not yet ended."""
        link = await self.of_call(tenant, call_id)
        running = link is not None and link.response.running
        return running or await self.open_request(tenant, call_id) is not None

    # What else a record holds.

    async def conversation(self, key: Key) -> StoredConversation | None:
        data, deletions = await self._store.read(key, [fields.CONVERSATION, fields.DELETIONS])
        if data is None:
            return None
        return StoredConversation(key, load(Conversation, data), data, Deletions.load(deletions))

    async def is_conversation(self, key: Key) -> bool:
        """Whether a record has anything that could be listed as a chat."""
        if any(await self._store.read(key, [fields.CONVERSATION, fields.LATEST])):
            return True
        return bool(await self._store.fields(key, fields.RESPONSE))

    async def response_ids(self, key: Key) -> list[Id]:
        names = await self._store.fields(key, fields.RESPONSE)
        return [Id(key.name, name.removeprefix(fields.RESPONSE)) for name in names]

    async def stored_response(self, tenant: str, id: Id) -> Response | None:
        """A response by itself, which may be readable where its `link` is not."""
        data = await self.field(Key(tenant, id.conversation), fields.RESPONSE + id.own)
        return None if data is None else Response.load(tenant, id, data)

    async def input_items(self, response: Response) -> list[Json]:
        items = await self._list(response, fields.INPUT)
        return [listed_input(item, response.id, index) for index, item in enumerate(items)]

    async def trace(self, response: Response) -> list[list[Any]]:
        unfinished = response.running and await self.unfinished(response.tenant, response.id)
        return unfinished.trace() if unfinished else await self._list(response, fields.TRACE)

    async def _list(self, response: Response, prefix: str) -> list[Any]:
        data = await self.field(response.key, prefix + response.id.own)
        return [] if data is None else unseal_as(list, data)

    async def events(
        self, response: Response, after: int, *, limit: int, wait: float = 0
    ) -> list[tuple[bytes, int]]:
        """The next batches of a response's log, each with the number of events up to its end."""
        log = await self._store.read_log(
            response.key, response.id.own, after, limit=limit, wait=wait
        )
        return [(unseal_events(bytes(entry.data)), entry.position) for entry in log]

    async def is_running(self, tenant: str, id: Id) -> bool:
        return await self.field(Key(tenant, id.conversation), fields.LEASE + id.own) is not None

    async def has_begun(self, response: Response) -> bool:
        """Whether a running response has left the queue."""
        lease = await self.field(response.key, fields.LEASE + response.id.own)
        return lease is None or bool(load(Lease, lease).cursor["begun"])

    async def unfinished(
        self, tenant: str, id: Id, *, or_damaged: bool = False
    ) -> Unfinished | None:
        """None unless the response is running."""
        key = Key(tenant, id.conversation)
        names = [prefix + id.own for prefix in (fields.RESPONSE, fields.LEASE, fields.CANCEL)]
        response, stored, cancel = await self._store.read(key, names)
        if response is None or stored is None:
            return None
        running, lease = Response.load(tenant, id, response), load(Lease, stored)
        unfinished = Unfinished(running, lease, stored, [], cancel is not None)
        commits = [fields.commit(id.own, number) for number in range(lease.commits)]
        still, *found = await self._store.read(key, [names[1], *commits])
        if still is None:
            return None
        try:
            if None in found:
                raise CheckpointUnreadable("A commit of this running response is missing.")
            unfinished.commits = [unseal_as(dict, data) for data in found if data is not None]
        except CheckpointUnreadable as damage:
            if not or_damaged or isinstance(damage, LaterFormat):
                raise
            unfinished.damage = damage
        return unfinished


def check_deletions(as_of: Deletions, stored: bytes | None) -> None:
    """What was read `as_of` some deletions holds only while those are still the `stored` ones."""
    if stored != as_of.stored:
        raise Outdated("Something in the conversation has just been deleted.")


def check_step(start: Response, end: Response, change: int) -> None:
    """A step of a walk must change the depth by `change`: 1 to a child, or -1 to a parent."""
    if end.depth != start.depth + change:
        raise CheckpointUnreadable("The responses of this conversation are linked in a cycle.")


def line_at(lines: list[list[Any]], depth: int) -> str:
    """Of the lines that lead to a response, the one that its ancestor at this depth is on."""
    return str(next(name for name, first in reversed(lines) if first <= depth))


class Batch(Ledger):
    """Reads each response once, however many of a batch's requests are pending in it."""

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._links: dict[tuple[str, Id], asyncio.Task[Link | None]] = {}

    async def link(self, tenant: str, id: Id) -> Link | None:
        if (tenant, id) not in self._links:
            self._links[tenant, id] = asyncio.create_task(super().link(tenant, id))
        return await self._links[tenant, id]
