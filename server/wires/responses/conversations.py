"""/conversations"""

from __future__ import annotations

from functools import partial

from starlette.responses import Response as Reply

from ...errors import unknown_cursor
from ...http.body import parse_json
from ...http.endpoint import RequestContext, json_reply
from ...http.fields import invalid
from ...http.paging import first_page, parse_page, render_page
from ...ledger.format.items import Item, Json
from ...ledger.reader import StoredConversation
from ...turns.stored.conversations import Conversations
from ...turns.stored.listing import Listing, find_conversation, resolved
from ...turns.stored.lists import describe
from .items import parse_items
from .lists import render_chat, render_conversation
from .options import parse_metadata

_ID = "conversation_id"


def _reply(conversation: StoredConversation) -> Reply:
    return json_reply(render_conversation(conversation))


def _mine(context: RequestContext) -> Conversations:
    return Conversations(context.replica, context.caller)


async def _find(context: RequestContext) -> StoredConversation:
    return await find_conversation(context.replica, context.caller, context.path(_ID))


async def _read(context: RequestContext) -> tuple[Json, list[Item]]:
    """The request's body, and the items in it."""
    settings = context.replica.settings

    def parse(data: bytes) -> tuple[Json, list[Item]]:
        body = parse_json(data, max_depth=settings.max_depth)
        return body, parse_items(body.get("items"), param="items", max_items=settings.max_items)

    body, items = await context.parsed(parse)
    return body, await resolved(context.replica, context.caller, items)


async def create(context: RequestContext) -> Reply:
    body, items = await _read(context)
    return _reply(await _mine(context).create(parse_metadata(body.get("metadata")), items))


async def retrieve(context: RequestContext) -> Reply:
    conversation = await _find(context)
    if context.request.query_params.get("include") == "summary":
        return json_reply(render_chat(*await describe(context.replica, conversation)))
    return _reply(conversation)


async def update(context: RequestContext) -> Reply:
    body = await context.parsed(partial(parse_json, max_depth=context.replica.settings.max_depth))
    if "metadata" not in body:
        raise invalid("metadata", "an object, or null to clear it", None)
    metadata = parse_metadata(body["metadata"])
    return _reply(await _mine(context).set_metadata(context.path(_ID), metadata))


async def delete(context: RequestContext) -> Reply:
    await _mine(context).delete(id := context.path(_ID))
    return json_reply({"id": id, "object": "conversation.deleted", "deleted": True})


async def list_items(context: RequestContext) -> Reply:
    page = parse_page(context.request.query_params)
    listing = Listing(context.replica, await _find(context))
    items = await listing.page(page.after, page.limit + 1, page.descending)
    if items is None:
        raise unknown_cursor(str(page.after))
    return json_reply(first_page(items, page))


async def add_items(context: RequestContext) -> Reply:
    body, items = await _read(context)
    if body.get("items") is None:
        raise invalid("items", "a list of items", None)
    added = (await _mine(context).add_items(context.path(_ID), items)).value.added
    return json_reply(render_page(added[len(added) - len(items) :], False))


async def retrieve_item(context: RequestContext) -> Reply:
    item, _ = await Listing(context.replica, await _find(context)).find(context.path("item_id"))
    return json_reply(item)


async def delete_item(context: RequestContext) -> Reply:
    return _reply(await _mine(context).delete_item(context.path(_ID), context.path("item_id")))
