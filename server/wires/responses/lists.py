"""GET /conversations and GET /responses"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from typing import TypeVar

from starlette.responses import Response as Reply

from ...http.endpoint import RequestContext, as_api_error, json_reply
from ...http.fields import choice
from ...http.paging import Page, first_page, parse_filters, parse_page
from ...ledger.chats import Chat
from ...ledger.format.items import Json
from ...ledger.reader import StoredConversation
from ...turns.stored import lists
from ...turns.stored.lists import Query, Run, Unreadable
from ...turns.stored.receipts import without_content
from .render import render_response

T = TypeVar("T")


def query_of(page: Page, filters: dict[str, str]) -> Query:
    agent, user = filters.get("agent"), filters.get("user")
    return Query(agent, user, page.after, page.descending, page.limit + 1)


async def page_from(
    batches: AsyncIterator[list[T]], page: Page, render: Callable[[T], Json | None]
) -> Reply:
    """`render` gives None for what is to be left out."""
    found: list[Json] = []
    async for batch in batches:
        found += filter(None, map(render, batch))
        if len(found) > page.limit:
            break
    return json_reply(first_page(found, page))


async def list_conversations(context: RequestContext) -> Reply:
    given = context.request.query_params
    page, filters = parse_page(given), parse_filters(given, "agent", "user")

    def render(each: tuple[Chat, float] | Unreadable) -> Json:
        if isinstance(each, Unreadable):
            return _unreadable(each, "conversation")
        return render_chat(*each)

    chats = lists.chats(context.replica, context.caller, query_of(page, filters))
    return await page_from(chats, page, render)


def render_conversation(conversation: StoredConversation) -> Json:
    return {
        "id": f"conv_{conversation.key.name}",
        "object": "conversation",
        "created_at": conversation.value.created_at,
        "metadata": conversation.value.metadata,
    }


def render_chat(chat: Chat, updated_at: float) -> Json:
    return render_conversation(chat.conversation) | {
        "title": chat.title,
        "agent": chat.agent,
        "user": chat.conversation.value.owner,
        "updated_at": int(updated_at),
        "last_response_id": chat.last.id.response if chat.last else None,
    }


async def list_responses(context: RequestContext) -> Reply:
    given, caller = context.request.query_params, context.caller
    page, filters = parse_page(given), parse_filters(given, "status", "agent", "user")
    if status := filters.get("status"):
        choice(status, "status", list(lists.STATUSES))

    def render(each: Run | Unreadable) -> Json:
        if isinstance(each, Unreadable):
            return _unreadable(each, "response") | {"listed_as": each.list_name}
        response = each.response
        shown = response if response.visible_to(caller) else without_content(response)
        return render_response(shown) | {
            "listed_as": each.status,
            "agent": response.agent,
            "user": response.owner,
            "updated_at": int(response.listed_at),
            "repeatable": each.repeatable,
        }

    runs = lists.runs(context.replica, caller, status, query_of(page, filters))
    return await page_from(runs, page, render)


def _unreadable(entry: Unreadable, kind: str) -> Json:
    why = as_api_error(entry.error).message
    return {"id": entry.id, "object": kind, "updated_at": int(entry.at), "unreadable": why}
