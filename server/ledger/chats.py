"""Every record as a conversation, whether or not it was made through /conversations.

Such a conversation names its head. Any other chat has only the two marks that each admission
leaves: its first response, and the latest that its own client made. From those it is *adopted*: it
reads as a conversation whose head is wherever its client last spoke, and is stored as one as soon
as anything is changed or run through its id.

Version 0.1.0 leaves no marks, and a marked response may have been deleted. Then all are read.
"""

from __future__ import annotations

import asyncio
from collections.abc import Container
from contextlib import nullcontext
from dataclasses import dataclass

from ..stores import Key, Store
from .format import fields
from .format.forms import load
from .format.ids import Id
from .format.items import Json
from .format.records import Conversation, Deletions, Response
from .format.sealing import unseal_as
from .reader import Ledger, Link, StoredConversation, line_at

_TITLE_LENGTH = 80
_LARGE = 2**18
"""A first input of this many bytes, most often an image, is not read together with another."""


@dataclass(slots=True)
class Chat:
    conversation: StoredConversation
    last: Response | None
    """Its client's latest response, or what approvers and deadlines have since made of that."""
    title: str | None

    @property
    def agent(self) -> str | None:
        return self.last.agent if self.last else None


class Chats:
    def __init__(self, store: Store) -> None:
        self._store, self._ledger = store, Ledger(store)
        self._one_large = asyncio.Lock()

    async def conversation(self, key: Key) -> StoredConversation | None:
        made = await self._ledger.conversation(key)
        if made is not None and not made.value.adopted:
            return made
        chat = await self.read(key, with_title=False)
        return chat.conversation if chat else None

    async def read(self, key: Key, *, with_title: bool = True) -> Chat | None:
        names = fields.CONVERSATION, fields.DELETIONS, fields.LATEST, fields.FIRST
        stored, deletions, latest, first = await self._store.read(key, names)
        value = None if stored is None else load(Conversation, stored)
        marked = unseal_as(str, latest) if latest else value.head if value else None
        start = await self._latest(key, marked) if marked or value is None else None
        head = last = root = None
        if start is not None:
            head, last = await self._follow(start)
            root = await self._root(head, unseal_as(str, first) if first else None)
        if value is None:
            if root is None:
                return None
            value = Conversation(root.created_at, root.owner, adopted=True)
        if value.adopted:
            value.head = head.id.own if head else None
        conversation = StoredConversation(key, value, stored, Deletions.load(deletions))
        return Chat(conversation, last, await self._title(value, root) if with_title else None)

    async def _latest(self, key: Key, marked: str | None) -> Link | None:
        link = await self._ledger.link(key.tenant, Id(key.name, marked)) if marked else None
        if link is not None and link.response.can_go_on:
            return link
        ids = await self._ledger.response_ids(key)
        links = await asyncio.gather(*(self._ledger.link(key.tenant, id) for id in ids))
        kept = [each for each in links if each and each.response.store and each.response.can_go_on]
        return max(kept, key=_lateness, default=None)

    async def _follow(self, link: Link) -> tuple[Response, Response]:
        """Along a line to its end: the last response made from inside the chat, and the last."""
        head = last = link.response
        while (following := await self._ledger.next(link)) is not None:
            link = following
            if link.response.store and link.response.can_go_on:
                last = link.response
                head = head if last.from_outside else last
        return head, last

    async def _root(self, head: Response, marked: str | None) -> Response | None:
        if head.parent is None:
            return head
        link = await self._ledger.sibling(head, marked) if marked else None
        if link is None:
            line = line_at(await self._ledger.lines(head, 0), 0)
            link = await self._ledger.line_start(head, line)
        return link.response if link else None

    async def _title(self, value: Conversation, root: Response | None) -> str | None:
        """It is read from the first input each time, so it goes when that is deleted."""
        if title := value.metadata.get("title"):
            return title
        items = value.added
        if root is not None:
            async with self._one_large if root.running or root.size > _LARGE else nullcontext():
                items = await self._ledger.input_items(root)
        return title_of(items, set(value.removed))


def title_of(items: list[Json], removed: Container[str]) -> str | None:
    """The start of the first user's message among these."""
    return next(filter(None, (_words(i) for i in items if i["id"] not in removed)), None)


def _lateness(link: Link) -> tuple[bool, int, int, str]:
    response = link.response
    return not response.from_outside, response.created_at, response.depth, response.id.own


def _words(item: Json) -> str:
    if item.get("role") != "user":
        return ""
    text = " ".join(part.get("text", "")[: 10 * _TITLE_LENGTH] for part in item["content"][:8])
    text = " ".join(text.split())
    return text if len(text) <= _TITLE_LENGTH else f"{text[: _TITLE_LENGTH - 1]}…"
