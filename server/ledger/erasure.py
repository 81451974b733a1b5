"""Deleting a response, a conversation or a tenant, with its entries in the indexes."""

from __future__ import annotations

from dataclasses import replace

from ..protocol.ids import Id
from ..stores import Expect, Key, Store, Write
from . import fields, hints
from .checkpoints import own_piece
from .records import Response


async def _responses(store: Store, key: Key) -> list[Response]:
    names = await store.fields(key, fields.RESPONSE)
    found = await store.read(key, names) if names else []
    ids = [Id(key.name, name.removeprefix(fields.RESPONSE)) for name in names]
    return [
        Response.load(key.tenant, id, data) for id, data in zip(ids, found, strict=True) if data
    ]


async def _unlist(store: Store, responses: list[Response]) -> None:
    entries: dict[str, set[str]] = {}
    for response in responses:
        listed = [hint for each in response.waiting for hint in hints.request(response, each, 0)]
        for hint in [hints.turn(response, 0), *listed]:
            entries.setdefault(hint.index, set()).add(hint.member)
    for index, members in entries.items():
        await store.unhint(index, list(members))


async def erase_conversation(store: Store, key: Key) -> None:
    """A turn that still runs in it loses its lease, and stops at its next write."""
    responses = await _responses(store, key)
    await store.erase(key, [response.id.own for response in responses if response.logged])
    await _unlist(store, responses)


async def erase_tenant(store: Store, tenant: str) -> int:
    """Returns how many records there were."""
    keys = [key async for key in store.keys(tenant)]
    for key in keys:
        await erase_conversation(store, key)
    for index in (fields.quota(tenant, "requests"), fields.quota(tenant, "turns")):
        while entries := await store.hinted(index, 0, float("inf"), limit=1000):
            await store.unhint(index, [entry.member for entry in entries])
        await store.unhint(fields.EXPIRY, [hints.member("quota", index)])
    return len(keys)


async def erase_response(store: Store, response: Response) -> bool:
    """Remove all that no other response needs. Returns whether the whole conversation went."""
    key, own = response.key, response.id.own
    husk = replace(response, deleted=True, output=[], options={}, usage=None, error=None)
    write = Write(
        expect={fields.RESPONSE + own: Expect.PRESENT},
        put={fields.RESPONSE + own: husk.dump()},
        delete=[fields.INPUT + own, fields.TRACE + own],
    )
    await store.write(key, write)
    await store.erase(key, [own], record=False)

    [explicit] = await store.read(key, [fields.CONVERSATION])
    others = [other for other in await _responses(store, key) if not other.deleted]
    if explicit is None and not others:
        await erase_conversation(store, key)
        return True
    if not response.in_conversation and not any(other.depth > response.depth for other in others):
        # Nothing descends from it, so its checkpoint can go too, unless a child is being admitted.
        piece, bare = own_piece(response), replace(husk, waiting=[], journal=None)
        leaf = Write(
            expect={fields.RESPONSE + own: Expect.PRESENT, fields.SUCCESSOR + own: Expect.ABSENT},
            put={fields.RESPONSE + own: bare.dump()},
            delete=[fields.MESSAGES + piece, fields.JOURNAL + piece],
        )
        if await store.write(key, leaf):
            await _unlist(store, [response])
    return False
