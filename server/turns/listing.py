"""The items of a response or a conversation, as a client reads them back."""

from __future__ import annotations

from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from rejoinder.engine import Caller, CheckpointUnreadable
from rejoinder.engine.host import dumps

from ..ledger import fields
from ..ledger.reader import Ledger, Link
from ..ledger.records import Conversation, Response
from ..protocol import ids
from ..protocol.errors import ApiError, quote
from ..protocol.output import render_item
from ..protocol.parse import Item, parse_items
from .replica import Replica

Json = dict[str, Any]


async def head_of(
    ledger: Ledger, tenant: str, name: str, conversation: Conversation
) -> Link | None:
    """None only before the first turn: a conversation never begins anew for want of its head."""
    if conversation.head is None:
        return None
    link = await ledger.link(tenant, ids.Id(name, conversation.head))
    if link is None:
        raise CheckpointUnreadable("The conversation's last response is missing.")
    return link


async def input_items(replica: Replica, response: Response) -> list[Json]:
    """What a request added. An approver's answer is not for the chat to read."""
    if replica.auth.enabled and response.by not in (None, [response.reader]):
        return []
    items = await replica.ledger.listed(response, fields.INPUT)
    return [{"id": response.id.item(item["type"], f"i{n}"), **item} for n, item in enumerate(items)]


def _output_items(response: Response) -> list[Json]:
    return [render_item(item, response.id, n) for n, item in enumerate(response.output)]


async def resolved(replica: Replica, caller: Caller, items: list[Item]) -> list[Item]:
    """The same items, with each `item_reference` replaced by the item that it names."""
    known: dict[str | None, Json] = {}
    room, found = replica.settings.max_body_bytes, []
    for item in items:
        if item.kind != "reference":
            found.append(item)
            continue
        if item.id not in known and (id := ids.of_item(item.id)):
            link = await replica.ledger.link(caller.tenant, id)
            if link is not None and link.response.visible_to(caller):
                both = await input_items(replica, link.response) + _output_items(link.response)
                known |= {each["id"]: each for each in both}
        if item.id not in known:
            message = f"Item {quote(str(item.id))} was not found. It may have expired."
            raise ApiError("invalid_request", message, param="input")
        if (room := room - len(dumps(known[item.id]))) < 0:
            message = "The items that are referred to are larger than a request may be."
            raise ApiError("request_too_large", message, param="input")
        found += parse_items([known[item.id]], param="input", max_items=replica.settings.max_items)
    return found


class Group(NamedTuple):
    """The items that one response added to a conversation, or those that wait for the next."""

    items: list[Json]
    response: Response | None = None


class Listing:
    """Reads a conversation one response at a time, from either end or from an item within."""

    def __init__(self, replica: Replica, tenant: str, name: str, conversation: Conversation):
        self._replica, self._tenant, self._name = replica, tenant, name
        self._conversation = conversation

    async def page(self, after: str | None, limit: int, descending: bool) -> list[Json] | None:
        """At most `limit` items past the cursor, or None if that is not in this conversation."""
        removed, found = set(self._conversation.removed), []
        async for group in self._groups(descending, after):
            for item in reversed(group.items) if descending else group.items:
                if after is not None:
                    after = None if item["id"] == after else after
                elif item["id"] not in removed:
                    found.append(item)
            if len(found) >= limit:
                break
        return found[:limit] if after is None else None

    async def find(self, item_id: str) -> tuple[Json, Group] | None:
        if item_id not in self._conversation.removed:
            async for group in self._groups(True, item_id):
                for item in group.items:
                    if item["id"] == item_id:
                        return item, group
        return None

    async def last(self) -> Response | None:
        """The response that the next turn will continue: the head, or what others made of it."""
        ledger = self._replica.ledger
        link = await head_of(ledger, self._tenant, self._name, self._conversation)
        while link and link.successor and (link.successor.outside or link.response.held):
            following = await ledger.link(self._tenant, ids.Id(self._name, link.successor.id))
            if following is None:
                break
            link = following
        return link.response if link else None

    async def _groups(self, descending: bool, near: str | None) -> AsyncIterator[Group]:
        """Begins at the response that the item id `near` names, if it names one here."""
        last, id = await self.last(), ids.of_item(near)
        named = await self._read(id.own) if id and id.conversation == self._name else None
        on_the_way = named and last and await self._replica.ledger.descends(last, named)
        start = named if on_the_way else None
        if descending and start is None:
            yield Group(self._conversation.added)
        response = start or (last if descending or last is None else await self._child(None, last))
        while response is not None and last is not None:
            yield Group(await self._items(response), response)
            response = await (
                self._read(response.parent) if descending else self._child(response, last)
            )
        if not descending:
            yield Group(self._conversation.added)

    async def _read(self, own: str | None) -> Response | None:
        link = own and await self._replica.ledger.link(self._tenant, ids.Id(self._name, own))
        return link.response if link else None

    async def _child(self, parent: Response | None, last: Response) -> Response | None:
        """The next response on the way to `last`: a first child, unless a line begins there."""
        depth = 0 if parent is None else parent.depth + 1
        if depth > last.depth:
            return None
        lines = await self._replica.ledger.lines(last, depth)
        line = next((name for name, first in lines if first == depth), None)
        if parent is not None and line is None:
            link = await self._replica.ledger.link(self._tenant, parent.id)
            return await self._read(link.successor.id) if link and link.successor else None
        # A line is named by the start of its first response's id.
        names = await self._replica.store.fields(last.key, f"{fields.RESPONSE}{line}")
        return await self._read(names[0].removeprefix(fields.RESPONSE)) if names else None

    async def _items(self, response: Response) -> list[Json]:
        """Leaves out what it only repeats: what was said meanwhile, and calls still pending."""
        made = _output_items(response)[response.repeated :]
        if response.waiting and (parent := await self._read(response.parent)):
            shown = {item.get("call_id", item.get("id")) for item in parent.output}
            made = [item for item in made if item.get("call_id", item["id"]) not in shown]
        return await input_items(self._replica, response) + made
