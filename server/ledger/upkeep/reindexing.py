"""Building a chat's index entries from its record: after an upgrade, or after a restore."""

from __future__ import annotations

from ...stores import Expect, IndexEntry, Key, Store, Write
from .. import lists
from ..chats import Chats
from ..format import fields, indexes
from ..format.indexes import Listed
from ..format.sealing import seal
from ..reader import Batch, Ledger, Link


async def reindex(store: Store, key: Key, retention: float) -> bool:
    """False if the record is not a chat. It is safe beside running turns, and safe to repeat."""
    chat = await Chats(store).read(key, with_title=False)
    if chat is None or chat.conversation.deletions.closing:
        return False
    ledger, value = Batch(store), chat.conversation.value
    entries: list[IndexEntry] = []

    async def enter(listed: Listed, at: float) -> None:
        known = await store.score(fields.listing(listed.list_name, key.tenant), listed.member)
        at = max(at, known or 0)  # a turn may have moved it up since the record was read
        entries.extend(listed.entries(at, at + retention))

    active: float = value.created_at
    for id in await ledger.response_ids(key):
        if (link := await ledger.link(key.tenant, id)) is None:
            continue
        response = link.response
        active = max(active, response.created_at)
        if name := await lists.current_list(ledger, link):
            await enter(lists.run(name, response), response.listed_at)
        entries += await _awaited(ledger, link, retention)
        if link.successor and (made := await ledger.next(link)) and not made.response.deleted:
            for decision in lists.decisions(made.response, response, link.successor):
                await enter(decision, made.response.created_at)
        if response.parent is None:
            await _mark(store, key, fields.FIRST, id.own)
    if value.head is not None:
        await _mark(store, key, fields.LATEST, value.head)
    await enter(lists.chat(key, chat.agent, value.owner), active)
    await store.add_entries(entries)
    return True


async def _awaited(ledger: Ledger, link: Link, retention: float) -> list[IndexEntry]:
    """The entries by which a response's turn is taken over, and its open waits are found."""
    response = link.response
    if response.running:
        return [indexes.turn(response, response.listed_at)]
    entries: list[IndexEntry] = []
    for request in response.waiting if link.successor is None else ():
        if await ledger.open_request(response.tenant, request.id):
            entries += indexes.request(response, request, response.listed_at + retention)
    return entries


async def _mark(store: Store, key: Key, name: str, own: str) -> None:
    """Name a chat's first or latest response, unless a turn has done so."""
    expect = {name: Expect.ABSENT, fields.RESPONSE + own: Expect.PRESENT}
    await store.write(key, Write(expect, {name: seal(own)}))
