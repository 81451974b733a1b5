"""/conversations"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from starlette.responses import Response as Reply

from rejoinder.engine import Message

from ..ledger import fields
from ..ledger.erasure import erase_conversation
from ..ledger.records import Conversation, Response, dump
from ..protocol import ids
from ..protocol.errors import ApiError, quote
from ..protocol.fields import invalid
from ..protocol.history import position_of, unknown_call
from ..protocol.parse import Item, parse_items, parse_json, parse_metadata, parse_page
from ..protocol.response import render_page
from ..stores import Expect, Key, Write
from ..turns.listing import Group, Listing, resolved
from ..turns.locate import find_conversation, locked
from .bodies import parsed
from .endpoint import Visit, json_response, unknown_cursor

Json = dict[str, Any]

_MOST_TRIES = 100


def _render(name: str, conversation: Conversation) -> Reply:
    return json_response(
        {
            "id": f"conv_{name}",
            "object": "conversation",
            "created_at": conversation.created_at,
            "metadata": conversation.metadata,
        }
    )


async def _find(visit: Visit) -> tuple[str, Conversation, bytes]:
    given = visit.request.path_params["conversation_id"]
    return await find_conversation(visit.replica, visit.caller, given)


async def _save(visit: Visit, name: str, conversation: Conversation, was: bytes | None) -> bool:
    store, settings, data = visit.replica.store, visit.replica.settings, dump(conversation)
    if len(conversation.added) > settings.max_items or len(data) > settings.max_body_bytes:
        message = "More items wait for the next turn than one request may hold. Run a turn first."
        raise ApiError("request_too_large", message, param="items")
    write = Write(
        expect={fields.CONVERSATION: was or Expect.ABSENT},
        put={fields.CONVERSATION: data},
        keep_until=store.now() + settings.retention_seconds,
    )
    return await store.write(Key(visit.caller.tenant, name), write)


async def _change(
    visit: Visit, edit: Callable[[str, Conversation], Awaitable[Conversation]]
) -> tuple[str, Conversation]:
    """Edit the conversation in the path, and do so again if it has changed meanwhile."""
    for _ in range(_MOST_TRIES):
        name, conversation, stored = await _find(visit)
        if await _save(visit, name, changed := await edit(name, conversation), stored):
            return name, changed
    raise ApiError("unavailable", "Other requests keep changing this conversation. Try again.")


async def _read(visit: Visit) -> tuple[Json, list[Item]]:
    """The request's body, and the items in it."""
    settings = visit.replica.settings

    def parse(data: bytes) -> tuple[Json, list[Item]]:
        body = parse_json(data, max_depth=settings.max_depth)
        return body, parse_items(body.get("items"), param="items", max_items=settings.max_items)

    body, items = await parsed(visit, parse)
    return body, await resolved(visit.replica, visit.caller, items)


async def _with_items(
    visit: Visit, name: str, conversation: Conversation, items: list[Item]
) -> Conversation:
    last = await Listing(visit.replica, visit.caller.tenant, name, conversation).last()
    calls = {item.get("call_id") for item in conversation.added if item["type"] == "function_call"}
    calls |= {request.id for request in last.waiting} if last else set()
    taken, added = {item["id"] for item in conversation.added}, list(conversation.added)
    for item in items:
        if item.kind == "call":
            calls.add(item.call_id)
        elif item.kind == "output" and item.call_id not in calls:
            raise unknown_call(str(item.call_id), param="items")
        # A client may use a conversation only to keep its history, and resend that. The ids of
        # our replies must survive this, or they would no longer lead to their run.
        keeps = last is None and ids.of_item(item.id) and item.id not in taken
        id = item.id if keeps else ids.Id(name, ids.mint()).item(item.wire["type"], "i0")
        taken.add(id)
        added.append({"id": id, **item.wire})
    return replace(conversation, added=added)


async def create(visit: Visit) -> Reply:
    (body, items), name = await _read(visit), ids.mint()
    metadata = parse_metadata(body.get("metadata"))
    conversation = Conversation(int(visit.replica.store.now()), visit.caller.user, metadata)
    conversation = await _with_items(visit, name, conversation, items)
    await _save(visit, name, conversation, None)
    return _render(name, conversation)


async def retrieve(visit: Visit) -> Reply:
    name, conversation, _ = await _find(visit)
    return _render(name, conversation)


async def update(visit: Visit) -> Reply:
    body = await parsed(visit, partial(parse_json, max_depth=visit.replica.settings.max_depth))
    if "metadata" not in body:
        raise invalid("metadata", "an object, or null to clear it", None)
    metadata = parse_metadata(body["metadata"])

    async def edit(name: str, conversation: Conversation) -> Conversation:
        return replace(conversation, metadata=metadata)

    return _render(*await _change(visit, edit))


async def delete(visit: Visit) -> Reply:
    name, _, _ = await _find(visit)
    key = Key(visit.caller.tenant, name)
    await erase_conversation(visit.replica.store, key)
    visit.replica.checkpoints.forget(key)
    for id, turn in list(visit.replica.turns.items()):
        if id.conversation == name:
            turn.cancel()
    return json_response({"id": f"conv_{name}", "object": "conversation.deleted", "deleted": True})


async def list_items(visit: Visit) -> Reply:
    page = parse_page(visit.request.query_params)
    name, conversation, _ = await _find(visit)
    listing = Listing(visit.replica, visit.caller.tenant, name, conversation)
    items = await listing.page(page.after, page.limit + 1, page.descending)
    if items is None:
        raise unknown_cursor(str(page.after))
    return json_response(render_page(items[: page.limit], len(items) > page.limit))


async def add_items(visit: Visit) -> Reply:
    body, items = await _read(visit)
    if body.get("items") is None:
        raise invalid("items", "a list of items", None)
    _, changed = await _change(visit, lambda name, old: _with_items(visit, name, old, items))
    return json_response(render_page(changed.added[len(changed.added) - len(items) :], False))


async def _find_item(visit: Visit, name: str, conversation: Conversation) -> tuple[Json, Group]:
    item_id = visit.request.path_params["item_id"]
    found = await Listing(visit.replica, visit.caller.tenant, name, conversation).find(item_id)
    if found is None:
        raise ApiError("not_found", f"Item {quote(item_id)} was not found in this conversation.")
    return found


async def retrieve_item(visit: Visit) -> Reply:
    name, conversation, _ = await _find(visit)
    item, _ = await _find_item(visit, name, conversation)
    return json_response(item)


async def delete_item(visit: Visit) -> Reply:
    async def edit(name: str, conversation: Conversation) -> Conversation:
        item, (neighbours, response) = await _find_item(visit, name, conversation)
        changed = replace(conversation, removed=[*conversation.removed, item["id"]])
        if response is None:
            return changed
        if response.running:
            raise locked(response)
        position = position_of(item, neighbours, await _new_messages(visit, response))
        if position is not None:
            changed.hidden = [*changed.hidden, position]
        return changed

    return _render(*await _change(visit, edit))


async def _new_messages(visit: Visit, response: Response) -> Sequence[Message]:
    """What this response added to the transcript."""
    replica, own = visit.replica, response.parent
    parent = await replica.ledger.link(response.tenant, response.id.sibling(own)) if own else None
    checkpoint = await replica.checkpoints.load(response)
    return checkpoint.transcript[parent.response.length if parent else 0 :]
