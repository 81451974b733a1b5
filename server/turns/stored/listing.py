"""The items of a response or a conversation, as a client reads them back."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable
from typing import NamedTuple

from rejoinder.engine import Caller, CheckpointUnreadable
from rejoinder.engine.host import dumps

from ...errors import ApiError, quote
from ...ledger.chats import Chats
from ...ledger.format import ids
from ...ledger.format.items import Item, Json, from_listed
from ...ledger.format.records import Response
from ...ledger.reader import Link, Outdated, StoredConversation
from ...stores import Key
from ..refusals import no_conversation
from ..replica import Replica


async def find_conversation(replica: Replica, caller: Caller, given: str) -> StoredConversation:
    """Another user's conversation is one that does not exist."""
    name = ids.of_conversation(given)
    found = await Chats(replica.store).conversation(Key(caller.tenant, name)) if name else None
    if found is None or caller.user not in (None, found.value.owner):
        raise no_conversation(given)
    return found


async def input_items(replica: Replica, response: Response) -> list[Json]:
    """What a request added. An approver's answer is not for the chat to read."""
    if replica.access.enabled and response.from_outside and not response.made_by(response.reader):
        return []
    return await replica.ledger.input_items(response)


async def resolved(replica: Replica, caller: Caller, items: list[Item]) -> list[Item]:
    """The same items, with each reference replaced by the item that it names."""
    known: dict[str | None, Json] = {}
    room, found = replica.settings.max_body_bytes, []
    for item in items:
        if item.kind != "reference":
            found.append(item)
            continue
        if item.id not in known and (id := ids.of_item(item.id)):
            link = await replica.ledger.link(caller.tenant, id)
            if link is not None and link.response.visible_to(caller):
                both = await input_items(replica, link.response) + link.response.listed_output()
                deleted = link.deletions.ids
                known |= {each["id"]: each for each in both if each["id"] not in deleted}
        if item.id not in known:
            message = f"Item {quote(str(item.id))} was not found. It may have expired."
            raise ApiError("invalid_request", message, param="input")
        if (room := room - len(dumps(known[item.id]))) < 0:
            message = "The items that are referred to are larger than a request may be."
            raise ApiError("request_too_large", message, param="input")
        found.append(from_listed(known[item.id]))
    return found


class Group(NamedTuple):
    """The items that one response added to a conversation, or those that wait for the next."""

    items: list[Json]
    response: Response | None = None


class Listing:
    """Reads a conversation one response at a time, from either end or from an item within."""

    def __init__(self, replica: Replica, conversation: StoredConversation) -> None:
        self._replica, self._ledger = replica, replica.ledger
        self._key, self._conversation = conversation.key, conversation.value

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

    async def find(self, item_id: str) -> tuple[Json, Group]:
        if item_id not in self._conversation.removed:
            async for group in self._groups(True, item_id):
                for item in group.items:
                    if item["id"] == item_id:
                        return item, group
        raise ApiError("not_found", f"Item {quote(item_id)} was not found in this conversation.")

    async def head(self) -> Link | None:
        """None only before the first turn: a conversation never begins anew for lack of a head."""
        if self._conversation.head is None:
            return None
        if (link := await self._link(self._conversation.head)) is None:
            if self._conversation.adopted:
                raise Outdated("The conversation's last response has just been deleted.")
            if await self._ledger.conversation(self._key) is None:  # deleted since it was read
                raise no_conversation(f"conv_{self._key.name}")
            raise CheckpointUnreadable("The conversation's last response is missing.")
        return link

    async def last(self) -> Response | None:
        """The response that the next turn will continue: the head, or what others made of it."""
        link = await self.head()
        while link and link.successor and (link.successor.outside or link.response.held):
            if (following := await self._ledger.next(link)) is None:
                break
            link = following
        return link.response if link else None

    async def open_calls(self, added: Iterable[Item]) -> set[str | None]:
        """The calls that an added output may answer: those pending, and those `added` with it."""
        last = await self.last()
        calls = {item.call_id for item in added if item.kind == "call"}
        return calls | {request.id for request in (last.requests if last else ())}

    async def _link(self, own: str) -> Link | None:
        return await self._ledger.link(self._key.tenant, ids.Id(self._key.name, own))

    async def _groups(self, descending: bool, near: str | None) -> AsyncIterator[Group]:
        """Begins at the response that the item id `near` names, if it names one here."""
        last, id, start = await self.last(), ids.of_item(near), None
        if (
            last
            and id
            and id.conversation == self._key.name
            and (named := await self._link(id.own))
        ):
            start = named.response if await self._ledger.descends(last, named.response) else None
        if descending and start is None:
            yield Group(self._conversation.added)
        response = start or (last if descending or last is None else await self._child(None, last))
        while response is not None and last is not None:
            yield Group(await self._items(response), response)
            response = await (self._parent(response) if descending else self._child(response, last))
        if not descending:
            yield Group(self._conversation.added)

    async def _parent(self, response: Response) -> Response | None:
        link = await self._ledger.parent(response)
        return link.response if link else None

    async def _child(self, parent: Response | None, last: Response) -> Response | None:
        """The next response on the way to `last`: a first child, unless a line begins there."""
        depth = 0 if parent is None else parent.depth + 1
        if depth > last.depth:
            return None
        lines = await self._ledger.lines(last, depth)
        line = next((name for name, first in lines if first == depth), None)
        if parent is not None and line is None:
            link = await self._link(parent.id.own)
            link = link and await self._ledger.next(link)
        else:
            link = await self._ledger.line_start(last, str(line))
        if link is not None and link.response.depth != depth:
            raise CheckpointUnreadable("The responses of this conversation are linked in a cycle.")
        return link.response if link else None

    async def _items(self, response: Response) -> list[Json]:
        """Leaves out what it only repeats: what was said meanwhile, and calls still pending."""
        made = response.listed_output()[response.repeated :]
        if response.waiting and (parent := await self._parent(response)):
            shown = {item.get("call_id", item.get("id")) for item in parent.output}
            made = [item for item in made if item.get("call_id", item["id"]) not in shown]
        return await input_items(self._replica, response) + made
