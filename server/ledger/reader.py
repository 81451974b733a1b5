"""Reading a conversation's record."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass
from typing import Any

from rejoinder.engine import CheckpointUnreadable

from ..protocol import ids
from ..protocol.ids import Id
from ..protocol.pauses import Waiting
from ..stores import Key, Store
from . import fields
from .records import Conversation, Lease, Response, Successor, load, load_plain


@dataclass(slots=True)
class Link:
    """A response, and what first continued it."""

    response: Response
    successor: Successor | None


@dataclass(slots=True)
class Unfinished:
    """All that a running turn has committed so far."""

    response: Response
    lease: Lease
    stored_lease: bytes
    commits: list[dict[str, Any]]
    cancelled: bool


class Ledger:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def field(self, tenant: str, conversation: str, name: str) -> bytes | None:
        return (await self._store.read(Key(tenant, conversation), [name]))[0]

    async def link(self, tenant: str, id: Id) -> Link | None:
        """The response with this id, even if it is deleted."""
        names = [fields.RESPONSE + id.own, fields.SUCCESSOR + id.own]
        response, successor = await self._store.read(Key(tenant, id.conversation), names)
        if response is None:
            return None
        next_one = None if successor is None else load(Successor, successor)
        return Link(Response.load(tenant, id, response), next_one)

    async def lines(self, response: Response, depth: int) -> list[list[Any]]:
        """The lines that lead to a response, from this depth on at least, however it cut them."""
        stretches = [response.lines]
        while (first := stretches[-1][0])[1] > depth:
            link = await self.link(response.tenant, response.id.sibling(first[2]))
            if link is None or link.response.depth != first[1] - 1:
                raise CheckpointUnreadable("An ancestor of this response is missing.")
            stretches.append(link.response.lines)
        return [line[:2] for stretch in reversed(stretches) for line in stretch]

    async def descends(self, response: Response, ancestor: Response) -> bool:
        """Whether the checkpoint of `response` grew out of that of `ancestor`, or is it."""
        if ancestor.key != response.key or ancestor.depth > response.depth:
            return False
        lines = await self.lines(response, ancestor.depth)
        line: str = next(name for name, first in reversed(lines) if first <= ancestor.depth)
        return bool(line == ancestor.lines[-1][0])

    async def of_call(self, tenant: str, call_id: str | None) -> Link | None:
        """The response that a bare call id leads to: where the chat last saw it pending."""
        call = ids.of_call(call_id)
        own = call and await self.field(tenant, call.conversation, fields.CALL + call.own)
        if call is None or own is None:
            return None
        return await self.link(tenant, call.sibling(load_plain(str, own)))

    async def open_request(self, tenant: str, call_id: str) -> tuple[Link, Waiting] | None:
        """A request that is still pending, and the last ended response that it is pending in."""
        link = await self.of_call(tenant, call_id)
        while link is not None and (request := link.response.request(call_id)):
            successor = link.successor
            if successor is None:
                gone = link.response.deleted and not link.response.in_conversation
                return None if gone else (link, request)
            if call_id in successor.settles:
                return None
            following = await self.link(tenant, link.response.id.sibling(successor.id))
            if following is not None and following.response.running:
                return link, request
            link = following
        return None

    async def conversation(self, tenant: str, name: str) -> tuple[Conversation, bytes] | None:
        """A conversation, and its stored form, with which to guard a change to it."""
        data = await self.field(tenant, name, fields.CONVERSATION)
        return None if data is None else (load(Conversation, data), data)

    async def listed(self, response: Response, prefix: str) -> list[Any]:
        """A response's input items or its trace."""
        data = await self.field(response.tenant, response.id.conversation, prefix + response.id.own)
        return [] if data is None else load_plain(list, data)

    async def unfinished(self, tenant: str, id: Id) -> Unfinished | None:
        """None unless the response is running."""
        key = Key(tenant, id.conversation)
        names = [prefix + id.own for prefix in (fields.RESPONSE, fields.LEASE, fields.CANCEL)]
        response, stored, cancel = await self._store.read(key, names)
        if response is None or stored is None:
            return None
        lease = load(Lease, stored)
        commits = [fields.commit(id.own, number) for number in range(lease.commits)]
        still, *found = await self._store.read(key, [names[1], *commits])
        if still is None:
            return None
        if None in found:
            raise CheckpointUnreadable("A commit of this running response is missing.")
        trees = [load_plain(dict, data) for data in found if data is not None]
        running = Response.load(tenant, id, response)
        return Unfinished(running, lease, stored, trees, cancel is not None)


class Batch(Ledger):
    """Reads each response once, however many of a batch's requests are pending in it."""

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._links: dict[tuple[str, Id], asyncio.Task[Link | None]] = {}

    async def link(self, tenant: str, id: Id) -> Link | None:
        if (tenant, id) not in self._links:
            self._links[tenant, id] = asyncio.create_task(super().link(tenant, id))
        return await self._links[tenant, id]
