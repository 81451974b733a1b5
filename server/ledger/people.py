"""Erasing one user of a tenant. It goes by the records, and so needs no index to be whole."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..stores import IndexEntry, Key, Store, Write
from . import fields, indexes, paging
from .erasure import erase_conversation
from .indexes import Listed, RequestExpiry
from .janitor import remove
from .survey import survey

_LOOK_AFTER = 5
"""Seconds, in which the commit of an entry that has just been written arrives."""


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
        """Unlist the user's decisions, and have the janitor look at their other entries.

        Those are left by an interrupted erasure, or are of a chat that was begun during this one.
        """
        store, whose = self.store, (self.tenant, self.user)
        decisions: list[IndexEntry] = []
        others: list[IndexEntry] = []
        async for entries in paging.batches(store, [fields.EXPIRY], None, descending=False):
            for entry in entries:
                match indexes.read_expiry(entry):
                    case Listed(name, tenant, user=user) as listed if (tenant, user) == whose:
                        if name == fields.SETTLED:
                            decisions += listed.entries()
                        else:
                            others.append(entry)
                    case RequestExpiry(tenant, owner=user) if (tenant, user) == whose:
                        others.append(entry)
        await remove(store, decisions)
        await store.add_entries(
            [entry._replace(score=store.now() + _LOOK_AFTER) for entry in others]
        )
