"""Deleting a response, a conversation or a tenant, with its entries in the indexes.

Nothing here depends on stored data being readable: what is damaged must be erasable too.
"""

from __future__ import annotations

import asyncio
import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from rejoinder.engine import CheckpointUnreadable

from ..protocol.ids import Id
from ..stores import Expect, Hint, Key, Store, Write
from . import fields, hints
from .checkpoints import own_piece
from .records import Response

_PAGE = 1000
_AT_ONCE = 32


@dataclass(slots=True)
class _Contents:
    """The names of a record's fields, and its responses by their own part of the id."""

    names: list[str]
    responses: dict[str, Response] = field(default_factory=dict)
    damaged: list[str] = field(default_factory=list)


async def _survey(store: Store, key: Key) -> _Contents:
    contents = _Contents(await store.fields(key, ""))
    names = [name for name in contents.names if name.startswith(fields.RESPONSE)]
    for name, data in zip(names, await store.read(key, names), strict=True):
        own = name.removeprefix(fields.RESPONSE)
        try:
            if data is not None:
                contents.responses[own] = Response.load(key.tenant, Id(key.name, own), data)
        except CheckpointUnreadable:
            contents.damaged.append(own)
    return contents


async def _unlist(store: Store, entries: Iterable[Hint]) -> None:
    members: dict[str, set[str]] = {}
    for entry in entries:
        members.setdefault(entry.index, set()).add(entry.member)
    # The entries of EXPIRY go last: they are what finds the others after an interruption.
    for index in sorted(members, key=lambda index: index == fields.EXPIRY):
        await store.unhint(index, list(members[index]))


async def _unlist_by_search(store: Store, tenant: str, conversation: str = "") -> None:
    """Remove the entries of requests that no readable response names."""
    found: list[Hint] = []
    offset = 0
    while page := await store.hinted(fields.EXPIRY, 0, math.inf, limit=_PAGE, offset=offset):
        offset += _PAGE
        for entry in page:
            found += hints.of_request_entry(entry, tenant, f"call_{conversation}")
    await _unlist(store, found)


async def _drop_claim(store: Store, response: Response) -> None:
    """Free its `Idempotency-Key`, unless that has lapsed and been used for another response."""
    if response.claim is not None:
        key = Key(response.tenant, response.claim)
        [claim] = await store.read(key, [fields.CLAIM])
        if claim is not None and response.id.response.encode() in claim:
            await store.write(key, Write({fields.CLAIM: claim}, delete=[fields.CLAIM]))


async def _erase_record(store: Store, key: Key, contents: _Contents) -> None:
    responses = contents.responses.values()
    await asyncio.gather(*(_drop_claim(store, each) for each in responses if each.claim))
    await store.erase(key, [*contents.responses, *contents.damaged])
    entries: list[Hint] = []
    for response in responses:
        # An ended turn is still listed if its replica died before tidying up.
        entries.append(hints.turn(response, 0))
        if response.running:
            entries.append(Hint(fields.quota(key.tenant, "turns"), response.id.own, 0))
        entries += [hint for each in response.waiting for hint in hints.request(response, each, 0)]
    await _unlist(store, entries)


async def erase_conversation(store: Store, key: Key) -> None:
    """A turn that still runs in it loses its lease, and stops at its next write."""
    contents = await _survey(store, key)
    await _erase_record(store, key, contents)
    if contents.damaged:
        await _unlist_by_search(store, key.tenant, key.name)


async def erase_tenant(store: Store, tenant: str) -> int:
    """Returns how many records there were."""

    async def erase(key: Key) -> None:
        await _erase_record(store, key, await _survey(store, key))

    keys = [key async for key in store.keys(tenant)]
    for start in range(0, len(keys), _AT_ONCE):
        await asyncio.gather(*map(erase, keys[start : start + _AT_ONCE]))
    await _unlist_by_search(store, tenant)
    for index in (fields.quota(tenant, "requests"), fields.quota(tenant, "turns")):
        while entries := await store.hinted(index, 0, math.inf, limit=_PAGE):
            await _unlist(store, entries)
        await _unlist(store, [hints.quota_expiry(index, 0)])
    return len(keys)


async def erase_response(store: Store, response: Response) -> None:
    """Remove an ended response, but for the checkpoint that its descendants are built on."""
    own = response.id.own
    husk = replace(response, deleted=True, output=[], options={}, usage=None, error=None)
    write = Write(
        expect={fields.RESPONSE + own: Expect.PRESENT},
        put={fields.RESPONSE + own: husk.dump(), fields.DELETED + own: fields.FLAG},
        delete=[fields.INPUT + own, fields.TRACE + own],
    )
    await _drop_claim(store, response)
    await store.write(response.key, write)
    await _prune(store, response.key)
    await store.erase(response.key, [own], record=False)


async def erase_unreadable(store: Store, tenant: str, id: Id) -> None:
    """Remove a response whose own record, lease or commits cannot be read."""
    key = Key(tenant, id.conversation)
    prefixes = fields.RESPONSE, fields.INPUT, fields.TRACE, fields.LEASE, fields.CANCEL
    commits = await store.fields(key, f"{fields.COMMIT}{id.own}:")
    await store.write(key, Write(delete=[*(prefix + id.own for prefix in prefixes), *commits]))
    if await _prune(store, key):
        await _unlist_by_search(store, tenant, id.conversation)
    await store.erase(key, [id.own], record=False)


async def _prune(store: Store, key: Key) -> bool:
    """Remove the deleted responses that nothing descends from. True if no record is left."""
    contents = await _survey(store, key)
    responses = contents.responses
    if contents.damaged:
        return False  # nobody can tell what they descend from
    # The names were read first, and at one moment. A response that was marked by then can have no
    # child that they lack; one that was deleted after them may.
    names = set(contents.names)
    wanted = [
        response
        for own, response in responses.items()
        if fields.DELETED + own not in names or response.in_conversation
    ]
    if not wanted and fields.CONVERSATION not in names:
        await _erase_record(store, key, contents)
        return True
    kept = {response.id.own for response in wanted}
    for response in wanted:
        if response.parent is not None and response.parent not in kept:
            if response.parent not in responses:
                return False  # it was damaged, and so the same holds
            kept.add(response.parent)
            wanted.append(responses[response.parent])
    await _remove(store, key, contents, kept)
    return False


async def _remove(store: Store, key: Key, contents: _Contents, kept: set[str]) -> None:
    gone = contents.responses.keys() - kept
    if not gone:
        return
    named = [name for name in contents.names if name.startswith(fields.OF_RESPONSE)]
    doomed = [name for name in named if name.split(":")[1] in gone]
    shown = {request.id for own in kept for request in contents.responses[own].waiting}
    entries: list[Hint] = []
    for response in (contents.responses[own] for own in gone):
        doomed += [fields.MESSAGES + own_piece(response), fields.JOURNAL + own_piece(response)]
        for request in response.waiting:
            entries += hints.request(response, request, 0) if request.tracked else ()
            doomed += () if request.id in shown else [fields.CALL + request.id[-24:]]
    await store.write(key, Write(delete=doomed))
    await _unlist(store, entries)
