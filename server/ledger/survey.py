"""All the responses of a conversation at once, for the rare jobs: erasing and resealing."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field

from rejoinder.engine import CheckpointUnreadable

from ..stores import Key, Store
from .format import fields
from .format.forms import load
from .format.ids import Id
from .format.records import Conversation, Response


@dataclass(slots=True)
class Survey:
    """The names of a record's fields, and its responses by their own part of the id."""

    names: set[str]
    responses: dict[str, Response] = field(default_factory=dict)
    stored: dict[str, bytes] = field(default_factory=dict)
    unreadable: list[str] = field(default_factory=list)
    conversation: Conversation | None = None

    @property
    def response_ids(self) -> list[str]:
        """Their own parts, readable or not. Each is also the name of that response's log."""
        return [*self.responses, *self.unreadable]

    @property
    def is_whole(self) -> bool:
        """Whether its responses could all be read, and its conversation if it has one."""
        lacks_conversation = fields.CONVERSATION in self.names and self.conversation is None
        return not (self.unreadable or lacks_conversation)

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
