"""The lists of chats and of unfinished responses, for the callers who may read them.

Each is read from the narrowest index that its filters allow, and every entry is checked against
its record. So a page costs the same however much else is stored.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from rejoinder.engine import Caller, CheckpointUnreadable

from ...errors import ApiError, unknown_cursor
from ...ledger import lists, paging
from ...ledger.chats import Chat, Chats
from ...ledger.format import fields, ids
from ...ledger.format.records import Response
from ...ledger.reader import StoredConversation
from ...stores import IndexEntry, Key
from ..replica import Replica
from .responses import is_operator

T = TypeVar("T")

STATUSES = {
    "queued": fields.RUNNING,
    "in_progress": fields.RUNNING,
    "waiting": fields.WAITING,
    "failed": fields.FAILED,
}
"""The statuses that responses are listed under, and the list that holds each."""


@dataclass(frozen=True, slots=True)
class Query:
    agent: str | None
    user: str | None
    after: str | None
    descending: bool
    size: int
    """How many entries are wanted."""

    def index(self, list_name: str, tenant: str) -> str:
        return fields.listing(list_name, tenant, agent=self.agent, user=self.user)

    def matches(self, agent: str | None, user: str | None) -> bool:
        return self.agent in (None, agent) and self.user in (None, user)


@dataclass(slots=True)
class Unreadable:
    """It is listed, but it is damaged, or only another replica can read it."""

    id: str
    list_name: str
    at: float
    error: CheckpointUnreadable


@dataclass(slots=True)
class Run:
    response: Response
    status: str

    @property
    def repeatable(self) -> bool:
        """Whether its client could have its work done by sending the same message again."""
        response = self.response
        scheduled = "scheduled_at" in (response.options.get("metadata") or {})
        return not (response.held or response.from_outside or scheduled)


async def read(
    replica: Replica,
    tenant: str,
    indexes: Mapping[str, str],
    cursor: paging.Cursor | None,
    query: Query,
    look_up: Callable[[str, IndexEntry], Awaitable[T | None]],
) -> AsyncIterator[list[T | Unreadable]]:
    """Look up each entry of `indexes`, which maps each index to its list. Stale entries go."""

    async def one(entry: IndexEntry) -> T | Unreadable | None:
        name = indexes[entry.index]
        needed = partial(lists.is_needed, replica.ledger, name, tenant, entry.member)
        try:
            found = await look_up(name, entry)
            if found is None and not await needed():
                await replica.janitor.drop(entry, needed)
        except CheckpointUnreadable as error:  # one conversation must not close the list
            if await _was_deleted(needed):
                return None
            return Unreadable(entry.member, name, entry.score, error)
        return found

    async for entries in paging.batches(
        replica.store, list(indexes), cursor, descending=query.descending, first=query.size
    ):
        yield [each for each in await asyncio.gather(*map(one, entries)) if each is not None]


async def _was_deleted(needed: Callable[[], Awaitable[bool]]) -> bool:
    """A part may be missing only because its conversation was deleted while it was being read."""
    try:
        return not await needed()
    except CheckpointUnreadable:
        return False


async def chats(
    replica: Replica, caller: Caller, query: Query
) -> AsyncIterator[list[tuple[Chat, float] | Unreadable]]:
    """The chats, each with the time of its last activity. A user finds only their own."""
    wanted, tenant, reader = query, caller.tenant, Chats(replica.store)
    query = replace(query, user=caller.user or query.user)
    index, cursor = query.index(fields.CHATS, tenant), None
    if query.after is not None:
        named = ids.of_conversation(query.after)
        if not named or (at := await replica.store.score(index, query.after)) is None:
            raise unknown_cursor(query.after)
        cursor = at, query.after
    if wanted.user not in (None, query.user):
        return

    async def look_up(_: str, entry: IndexEntry) -> tuple[Chat, float] | None:
        chat = await reader.read(Key(tenant, entry.member.removeprefix("conv_")))
        if chat is None or chat.conversation.deletions.closing:
            return None
        matches = query.matches(chat.agent, chat.conversation.value.owner)
        return (chat, entry.score) if matches else None

    async for batch in read(replica, tenant, {index: fields.CHATS}, cursor, query, look_up):
        yield batch


async def describe(replica: Replica, conversation: StoredConversation) -> tuple[Chat, float]:
    """A conversation that has just been read, as it is listed."""
    key = conversation.key
    chat = await Chats(replica.store).read(key) or Chat(conversation, None, None)
    at = await replica.store.score(fields.listing(fields.CHATS, key.tenant), f"conv_{key.name}")
    return chat, at or (chat.last or chat.conversation.value).created_at


async def runs(
    replica: Replica, caller: Caller, status: str | None, query: Query
) -> AsyncIterator[list[Run | Unreadable]]:
    """The responses with this status, or with any listed one, by when they got it."""
    if not is_operator(caller):
        message = "This list is for a key with no user, or with the role operator."
        raise ApiError("not_allowed", message)
    ledger, tenant = replica.ledger, caller.tenant
    names = [STATUSES[status]] if status else STATUSES.values()
    indexes = {query.index(name, tenant): name for name in names}
    cursor = await _run_cursor(replica, tenant, indexes, query)

    async def look_up(name: str, entry: IndexEntry) -> Run | None:
        id = ids.of_response(entry.member)
        link = await ledger.link(tenant, id) if id else None
        if link is None or await lists.current_list(ledger, link) != name:
            return None
        response = link.response
        if name == fields.RUNNING:
            name = "in_progress" if await ledger.has_begun(response) else "queued"
            response = replace(response, status=name)
        wanted = status in (None, name) and query.matches(response.agent, response.owner)
        return Run(response, name) if wanted else None

    async for batch in read(replica, tenant, indexes, cursor, query, look_up):
        yield batch


async def _run_cursor(
    replica: Replica, tenant: str, indexes: Iterable[str], query: Query
) -> paging.Cursor | None:
    if query.after is None:
        return None
    if (id := ids.of_response(query.after)) is None:
        raise unknown_cursor(query.after)
    for index in indexes:
        if (at := await replica.store.score(index, query.after)) is not None:
            return at, query.after
    # The cursor's response has left the list, for instance because the reader has just resumed it.
    if (last := await replica.ledger.stored_response(tenant, id)) is None:
        raise unknown_cursor(query.after)
    # A completed response keeps only the second in which it began. So the next page covers that
    # whole second again: it may repeat an entry, but skips none.
    at = last.listed_at if lists.list_of(last) else last.created_at + query.descending
    return at, query.after
