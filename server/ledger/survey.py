"""All the responses of a conversation at once, for the rare jobs that need them: erasing."""

from __future__ import annotations

from dataclasses import dataclass, field

from rejoinder.engine import CheckpointUnreadable

from ..stores import Key, Store
from . import fields
from .ids import Id
from .records import Response


@dataclass(slots=True)
class Survey:
    """The names of a record's fields, and its responses by their own part of the id."""

    names: set[str]
    responses: dict[str, Response] = field(default_factory=dict)
    stored: dict[str, bytes] = field(default_factory=dict)
    unreadable: list[str] = field(default_factory=list)


async def survey(store: Store, key: Key) -> Survey:
    found = Survey(set(await store.fields(key, "")))
    names = sorted(name for name in found.names if name.startswith(fields.RESPONSE))
    for name, data in zip(names, await store.read(key, names), strict=True):
        own = name.removeprefix(fields.RESPONSE)
        try:
            if data is not None:
                found.responses[own] = Response.load(key.tenant, Id(key.name, own), data)
                found.stored[own] = data
        except CheckpointUnreadable:
            found.unreadable.append(own)
    return found
