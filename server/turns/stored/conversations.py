"""Making, changing and deleting a conversation and its items."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from itertools import islice

from rejoinder.engine import Caller, Message, ToolCall, ToolResult

from ...errors import ApiError, unknown_call
from ...ledger import writes
from ...ledger.format import ids
from ...ledger.format.forms import dump
from ...ledger.format.items import Item, Json, from_listed, without_content
from ...ledger.format.records import NO_DELETIONS, Conversation, DeletedItem, Deletions, Response
from ...ledger.reader import StoredConversation
from ...ledger.upkeep.erasure import erase_conversation
from ...stores import Key
from .. import refusals
from ..replica import Replica
from ..run.erasing import try_to_erase
from .listing import Listing, find_conversation

_MOST_TRIES = 100

Edit = Callable[[StoredConversation], Awaitable[tuple[Conversation, Deletions | None]]]
"""Gives the conversation as it is to be, and its deletions if those change too."""


class Conversations:
    """Those of one caller. Each method returns the conversation as it has become."""

    def __init__(self, replica: Replica, caller: Caller) -> None:
        self._replica, self._caller = replica, caller

    async def create(self, metadata: dict[str, str], items: list[Item]) -> StoredConversation:
        empty = Conversation(int(self._replica.store.now()), self._caller.user, metadata)
        new = StoredConversation(Key(self._caller.tenant, ids.mint()), empty, None, NO_DELETIONS)
        new.value = await self._with_items(new, items)
        await self._save(new.key, new.value, None, None)
        return new

    async def make_sure_of(self, id: str) -> None:
        """Create a conversation whose id was derived from a name, unless it is there."""
        key = Key(self._caller.tenant, id.removeprefix("conv_"))
        if await self._replica.ledger.conversation(key) is None:
            empty = Conversation(int(self._replica.store.now()), self._caller.user)
            await self._save(key, empty, None, None)

    async def set_metadata(self, id: str, metadata: dict[str, str]) -> StoredConversation:
        async def edit(old: StoredConversation) -> tuple[Conversation, None]:
            return replace(old.value, metadata=metadata), None

        return await self._change(id, edit)

    async def add_items(self, id: str, items: list[Item]) -> StoredConversation:
        async def edit(old: StoredConversation) -> tuple[Conversation, None]:
            return await self._with_items(old, items), None

        return await self._change(id, edit)

    async def delete_item(self, id: str, item_id: str) -> StoredConversation:
        changed = await self._change(id, lambda old: self._without_item(old, item_id))
        await try_to_erase(self._replica, changed.key)
        return changed

    async def delete(self, id: str) -> None:
        replica = self._replica
        key = (await find_conversation(replica, self._caller, id)).key
        await erase_conversation(replica.store, key)
        replica.checkpoints.forget(key)
        for turn in list(replica.turns.values()):
            if turn.response.key == key:
                turn.cancel()

    async def _change(self, id: str, edit: Edit) -> StoredConversation:
        """Edit a conversation, and do so again if it has changed meanwhile."""
        for _ in range(_MOST_TRIES):
            old = await find_conversation(self._replica, self._caller, id)
            if old.deletions.closing:
                raise refusals.no_conversation(id)
            new, deletions = await edit(old)
            if await self._save(old.key, new, old, deletions):
                return replace(old, value=new)
        raise refusals.keeps_changing()

    async def _save(
        self,
        key: Key,
        new: Conversation,
        old: StoredConversation | None,
        deletions: Deletions | None,
    ) -> bool:
        store, settings = self._replica.store, self._replica.settings
        if len(new.added) > settings.max_items or len(dump(new)) > settings.max_body_bytes:
            message = (
                "More items wait for the next turn than one request may hold. Run a turn first."
            )
            raise ApiError("request_too_large", message, param="items")
        head = await Listing(self._replica, old).head() if old else None
        agent = head.response.agent if head else None
        return await writes.save_conversation(store, settings, key, new, old, deletions, agent)

    async def _with_items(self, old: StoredConversation, items: list[Item]) -> Conversation:
        added = list(old.value.added)
        waiting_calls = [from_listed(item) for item in added if item["type"] == "function_call"]
        calls = await Listing(self._replica, old).open_calls(waiting_calls)
        taken = {item["id"] for item in added}
        for item in items:
            if item.kind == "call":
                calls.add(item.call_id)
            elif item.kind == "output" and item.call_id not in calls:
                raise unknown_call(str(item.call_id), param="items")
            # A client may use a conversation only to keep its history, and resend that. The ids of
            # our replies must survive this, or they would no longer lead to their run.
            keeps = old.value.head is None and ids.of_item(item.id) and item.id not in taken
            fresh = ids.Id(old.key.name, ids.mint()).item(item.listed["type"], "i0")
            taken.add(id := item.id if keeps else fresh)
            added.append({"id": id, **item.listed})
        return replace(old.value, added=added)

    async def _without_item(
        self, old: StoredConversation, item_id: str
    ) -> tuple[Conversation, Deletions | None]:
        item, (neighbours, response) = await Listing(self._replica, old).find(item_id)
        new = replace(old.value, removed=[*old.value.removed, item_id])
        if response is None:  # no turn has taken it yet. It stays, empty, for a list's cursor.
            new.added = [without_content(each) if each is item else each for each in new.added]
            return new, None
        if response.running:
            raise refusals.locked(response)
        position = _position_of(item, neighbours, await self._new_messages(response, old))
        if position is not None and not new.adopted:  # whose head may move to another branch
            new.hidden = [*new.hidden, position]
        deleted = DeletedItem(item_id, response.id.own, response.line, response.depth, position)
        return new, replace(old.deletions, items=[*old.deletions.items, deleted])

    async def _new_messages(self, response: Response, old: StoredConversation) -> Sequence[Message]:
        """What this response added to the transcript, as it is stored."""
        replica = self._replica
        parent = await replica.ledger.parent(response)
        if old.deletions.items:
            replica.checkpoints.forget(old.key)  # another replica may have erased some since
        checkpoint = await replica.checkpoints.load(response)
        return checkpoint.transcript[parent.response.length if parent else 0 :]


def _position_of(item: Json, among: list[Json], messages: Sequence[Message]) -> int | None:
    """Where a listed item stands in the transcript, given all that its response added to both.

    An item that never joined it, as a request and its answer do not, has no position.
    """
    gists = [_listed_gist(each) for each in among[: among.index(item) + 1]]
    alike = [message.position for message in messages if gists[-1] in _gists(message)]
    return next(islice(alike, gists.count(gists[-1]) - 1, None), None)


def _listed_gist(item: Json) -> tuple[str, ...]:
    if item["type"] == "reasoning":
        return "assistant", "".join(part["text"] for part in item["summary"])
    message = from_listed(item).message
    assert message is not None
    return _gists(message)[-1]


def _gists(message: Message) -> list[tuple[str, ...]]:
    """What tells a message's items from others. A call's id does not: a client sees another."""
    only_calls = not message.text and any(isinstance(part, ToolCall) for part in message.content)
    gists: list[tuple[str, ...]] = [] if only_calls else [(message.role, message.text)]
    for part in message.content:
        if isinstance(part, ToolCall):
            gists.append(("call", part.name, part.arguments))
        elif isinstance(part, ToolResult):
            gists.append(("output", part.output))
    return gists
