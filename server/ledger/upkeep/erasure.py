"""Erasing a response, a conversation or a tenant, with its logs, keys and index entries.

Nothing here depends on stored data being readable: what is damaged must be erasable too.
"""

from __future__ import annotations

import asyncio
import logging
from dataclasses import replace

from ...stores import Expect, IndexEntry, Key, Store, StoreUnavailable, Write
from .. import claims, directory
from ..checkpoints import own_piece
from ..format import fields, indexes
from ..format.ids import Id
from ..format.records import Deletions, Response
from ..janitor import remove
from ..survey import Survey, survey
from .unlisting import list_entries, unlist_by_search, unlist_conversation

_FINISH_AFTER = 30
"""Seconds after which any replica finishes an erasure whose own replica has died."""

log = logging.getLogger("rejoinder")


async def erase_conversation(store: Store, key: Key) -> None:
    """A turn that still runs in it loses its lease, and stops at its next write."""
    found = await _close_and_erase(store, key)
    if found.unreadable:
        await unlist_by_search(store, key.tenant, key.name)


async def erase_record(store: Store, key: Key) -> None:
    """For erasing a whole tenant. One `unlist_tenant` at the end finds the entries left over."""
    await _close_and_erase(store, key)


async def erase_response(store: Store, response: Response) -> None:
    """Remove an ended response, but for the checkpoint that its descendants are built on."""
    own, key = response.id.own, response.key
    # What lies outside the record goes first, so that an interrupted deletion can be sent again.
    joined = await store.fields(key, f"{fields.JOINED}{own}:")
    await _drop_claims(store, key, [response], joined)
    await store.erase(key, [own], record=False)
    emptied = replace(response, deleted=True, output=[], options={}, usage=None, error=None)
    write = Write(
        expect={fields.RESPONSE + own: Expect.PRESENT},
        put={fields.RESPONSE + own: emptied.dump(), fields.DELETED + own: fields.FLAG},
        delete=[fields.INPUT + own, fields.TRACE + own, fields.STEERING + own, *joined],
    )
    await store.write(key, write)
    await _prune(store, key)


async def erase_unreadable(store: Store, tenant: str, id: Id) -> None:
    """Remove a response whose own record, lease or commits cannot be read."""
    key = Key(tenant, id.conversation)
    prefixes = fields.RESPONSE, fields.INPUT, fields.TRACE, fields.LEASE, fields.CANCEL
    commits = await store.fields(key, f"{fields.COMMIT}{id.own}:")
    await store.write(key, Write(delete=[*(prefix + id.own for prefix in prefixes), *commits]))
    if await _prune(store, key):
        await unlist_by_search(store, tenant, id.conversation)
    await store.erase(key, [id.own], record=False)


async def _close_and_erase(store: Store, key: Key) -> Survey:
    """Close the record to new turns first, or the survey could miss one, and so leave its log."""
    finish_at = store.now() + _FINISH_AFTER
    close = Write(put={fields.DELETIONS: Deletions(closing=True).dump()}, proof=fields.DELETIONS)
    close.index_entries, close.keep_until = (
        [indexes.erasure(key, finish_at)],
        finish_at + _FINISH_AFTER,
    )
    try:
        await store.write(key, close)
    except StoreUnavailable as error:
        # A full Redis refuses this write, and erasing is how to free it. A store that is down
        # fails the next call too.
        log.warning("A conversation is erased without having been closed first: %s", error)
        return await _erase_unclosed(store, key)
    found = await survey(store, key)
    await _erase_surveyed(store, key, found)
    return found


async def _erase_unclosed(store: Store, key: Key) -> Survey:
    """Delete only the fields that were surveyed, so that a turn admitted since is found next."""
    first = found = await survey(store, key)
    while found.names:
        logs = found.response_ids
        await _drop_all_claims(store, key, found)
        await store.erase(key, logs, record=False)
        await store.write(key, Write(delete=sorted(found.names)))
        await store.erase(key, logs, record=False)  # a turn could append until it lost its lease
        await unlist_conversation(store, key, found)
        found = await survey(store, key)
    return first


async def _erase_surveyed(store: Store, key: Key, found: Survey) -> None:
    await _drop_all_claims(store, key, found)
    await store.erase(key, found.response_ids)
    await unlist_conversation(store, key, found)


async def _drop_all_claims(store: Store, key: Key, found: Survey) -> None:
    joined = sorted(name for name in found.names if name.startswith(fields.JOINED))
    await _drop_claims(store, key, list(found.responses.values()), joined)


async def _drop_claims(
    store: Store, key: Key, responses: list[Response], joined: list[str]
) -> None:
    """Remove what leads to these responses from outside their record.

    That is the keys of the requests that made or joined them, and the histories that end with them.
    """
    named = [(response.id.own, response.claim) for response in responses if response.claim]
    named += [(own, claim) for _, own, claim in (name.split(":") for name in joined)]
    await asyncio.gather(
        *(claims.drop(store, key.tenant, claim, Id(key.name, own)) for own, claim in named),
        *(directory.drop_history(store, key.tenant, r.history) for r in responses if r.history),
    )


async def _prune(store: Store, key: Key) -> bool:
    """Remove the deleted responses that nothing descends from. True if no record is left."""
    found = await survey(store, key)
    responses = found.responses
    if found.unreadable:
        return False  # nobody can tell what they descend from
    # A response counts as deleted only if the surveyed names have its mark. No child is admitted
    # after that mark, so they have all its children too. One deleted since may have a child unseen.
    wanted = [
        response
        for own, response in responses.items()
        if fields.DELETED + own not in found.names or response.in_conversation
    ]
    if not wanted and fields.CONVERSATION not in found.names:
        await _erase_surveyed(store, key, found)
        return True
    kept = {response.id.own for response in wanted}
    for response in wanted:
        if response.parent is not None and response.parent not in kept:
            if response.parent not in responses:
                return False  # its parent was damaged, so its further ancestors are unknown
            kept.add(response.parent)
            wanted.append(responses[response.parent])
    await _remove_others(store, key, found, kept)
    return False


async def _remove_others(store: Store, key: Key, found: Survey, kept: set[str]) -> None:
    gone = found.responses.keys() - kept
    if not gone:
        return
    named = [name for name in found.names if name.startswith(fields.OF_RESPONSE)]
    # A copy of a request with an Idempotency-Key may still be on its way, with the same id.
    marks = {fields.DELETED + own for own in gone if found.responses[own].claim}
    unwanted = [name for name in named if name.split(":")[1] in gone and name not in marks]
    shown = {request.id for own in kept for request in found.responses[own].waiting}
    entries: list[IndexEntry] = []
    for response in (found.responses[own] for own in sorted(gone)):
        unwanted += [fields.MESSAGES + own_piece(response), fields.JOURNAL + own_piece(response)]
        entries += list_entries(response, found)
        for request in response.waiting:
            entries += indexes.request(response, request, 0) if request.tracked else ()
            unwanted += () if request.id in shown else [fields.call(request.id)]
    await store.write(key, Write(delete=unwanted))
    await remove(store, entries)
