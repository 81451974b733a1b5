"""All the responses of a conversation at once, for the rare jobs that need them: erasing."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field

from rejoinder.engine import CheckpointUnreadable

from ..stores import Key, Store
from . import fields
from .forms import load
from .ids import Id
from .records import Conversation, Response


@dataclass(slots=True)
class Survey:
    """The names of a record's fields, and its responses by their own part of the id."""

    names: set[str]
    responses: dict[str, Response] = field(default_factory=dict)
    stored: dict[str, bytes] = field(default_factory=dict)
    unreadable: list[str] = field(default_factory=list)
    conversation: Conversation | None = None

    @property
    def owner(self) -> str | None:
        """All that is in a record is one user's."""
        first = self.conversation or next(iter(self.responses.values()), None)
        return first.owner if first else None


async def survey(store: Store, key: Key) -> Survey:
    found = Survey(set(await store.fields(key, "")))
    names = sorted(name for name in found.names if name.startswith(fields.RESPONSE))
    conversation, *stored = await store.read(key, [fields.CONVERSATION, *names])
    with suppress(CheckpointUnreadable):
        found.conversation = load(Conversation, conversation) if conversation else None
    for name, data in zip(names, stored, strict=True):
        own = name.removeprefix(fields.RESPONSE)
        try:
            if data is not None:
                found.responses[own] = Response.load(key.tenant, Id(key.name, own), data)
                found.stored[own] = data
        except CheckpointUnreadable:
            found.unreadable.append(own)
    return found
