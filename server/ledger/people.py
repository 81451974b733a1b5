"""Erasing one user of a tenant. It goes by the records, and so needs no index to be whole."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..stores import Key, Store, Write
from . import fields
from .erasure import erase_conversation, unlist_by_search
from .survey import survey


@dataclass(slots=True)
class UserErasure:
    """Give it every record of the tenant, and then `finish`. It is safe to stop and to repeat."""

    store: Store
    tenant: str
    user: str
    conversations: int = 0
    answers: int = 0
    """Those that the user gave in other people's conversations."""
    unreadable: list[str] = field(default_factory=list)
    """The records that may have something of the user's, but cannot be read here."""

    async def record(self, key: Key) -> None:
        found = await survey(self.store, key)
        if found.owner == self.user:
            await erase_conversation(self.store, key)
            self.conversations += 1
            return
        made = [own for own, response in found.responses.items() if response.made_by(self.user)]
        if inputs := sorted(found.names.intersection(fields.INPUT + own for own in made)):
            await self.store.write(key, Write(delete=inputs))
            self.answers += len(inputs)
        if found.unreadable or (fields.CONVERSATION in found.names and not found.conversation):
            self.unreadable.append(key.name)

    async def finish(self) -> None:
        """Remove the index entries that are left under the user's name."""
        await unlist_by_search(self.store, self.tenant, user=self.user)
