"""Removing the index entries of what has been erased.

A readable record says which entries it has. Those of a damaged record, or of a whole tenant, are
found by a search of the `expiry` index, which has an entry for every group of the others.
"""

from __future__ import annotations

import math

from ...stores import IndexEntry, Key, Store
from .. import lists, paging
from ..format import fields, indexes
from ..format.records import Response
from ..janitor import remove
from ..survey import Survey

_PAGE = 1000


async def unlist_conversation(store: Store, key: Key, found: Survey) -> None:
    entries = [indexes.erasure(key, 0)]
    agents = {n.removeprefix(fields.AGENT) for n in found.names if n.startswith(fields.AGENT)}
    for agent in {None, *agents, *(response.agent for response in found.responses.values())}:
        entries += lists.chat(key, agent, found.owner).entries()
    queued = (name for name in found.names if name.startswith(fields.WEBHOOK))
    entries += [indexes.webhook(key, name.removeprefix(fields.WEBHOOK), 0) for name in queued]
    for response in found.responses.values():
        entries += list_entries(response, found)
        # An ended turn is still listed if its replica died before tidying up.
        entries.append(indexes.turn(response, 0))
        if response.running:
            entries.append(indexes.counted_turn(key.tenant, response.id, 0))
        for request in response.waiting:
            entries += indexes.request(response, request, 0)
    await remove(store, entries)


def list_entries(response: Response, found: Survey) -> list[IndexEntry]:
    parent = found.responses.get(response.parent or "")
    return [entry for listed in lists.all_of(response, parent) for entry in listed.entries()]


async def unlist_tenant(store: Store, tenant: str) -> None:
    await unlist_by_search(store, tenant)
    await _unlist_events_and_webhooks(store, tenant)
    for index in (fields.quota(tenant, kind) for kind in ("requests", "turns", "events")):
        while entries := await store.read_index(index, 0, math.inf, limit=_PAGE):
            await remove(store, entries)
        await remove(store, [indexes.quota_expiry(index, 0)])


async def unlist_by_search(store: Store, tenant: str, conversation: str = "") -> None:
    """Remove the entries of one conversation or, with none given, of the whole tenant."""
    found: list[IndexEntry] = []
    prefix = f"call_{conversation}"
    async for entries in paging.batches(store, [fields.EXPIRY], None, descending=False):
        for entry in entries:
            match indexes.read_expiry(entry):
                case indexes.RequestExpiry(whose, call_id) as request if whose == tenant:
                    if call_id.startswith(prefix):
                        found += request.all_entries()
                case indexes.Listed(_, whose) as listed if whose == tenant:
                    if conversation in ("", listed.conversation):
                        found += listed.entries()
    await remove(store, found)


async def _unlist_events_and_webhooks(store: Store, tenant: str) -> None:
    due = [fields.EVENTS, fields.WEBHOOKS]
    async for entries in paging.batches(store, due, None, descending=False):
        for entry in entries:
            match indexes.read_due(entry):
                case indexes.EventEntry(whose) as event if whose == tenant:
                    await remove(store, [event.posted(0)])
                    await remove(store, [entry])
                case indexes.WebhookEntry(key) if key.tenant == tenant:
                    await remove(store, [entry])
