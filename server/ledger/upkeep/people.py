"""Erasing one user of a tenant. It goes by the records, and so needs no index to be whole.

The user's own conversations go whole. An answer that they gave in another person's is deleted as
any item is (deleted_items.py), so a run that must still replay it keeps it until that run ends.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from rejoinder.engine import CheckpointUnreadable

from ...stores import Expect, IndexEntry, Key, Store, Write
from .. import paging
from ..format import fields, indexes
from ..format.indexes import Listed, RequestExpiry
from ..format.records import DeletedItem, Deletions, Response
from ..janitor import remove
from ..mailboxes import erase_kept_events
from ..reader import Ledger
from ..survey import survey
from ..writes import guard
from .deleted_items import Erased, erase_items
from .erasure import erase_conversation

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
    events: int = 0
    in_use: list[str] = field(default_factory=list)
    """The conversations in which an open turn still needs one of those answers."""
    unreadable: list[str] = field(default_factory=list)
    """The records that may have something of the user's, but cannot be read here."""

    async def record(self, key: Key) -> None:
        found = await survey(self.store, key)
        if found.owner == self.user:
            await erase_conversation(self.store, key)
            self.conversations += 1
            return
        whole = found.is_whole
        try:
            if made := [each for each in found.responses.values() if each.made_by(self.user)]:
                await self._erase_answers(key, made)
            events = await erase_kept_events(self.store, key, self.user)
            self.events += events  # not in one line, as other records are counted meanwhile
        except CheckpointUnreadable:
            whole = False
        if not whole:
            self.unreadable.append(key.name)

    async def _erase_answers(self, key: Key, made: list[Response]) -> None:
        store, ledger = self.store, Ledger(self.store)
        while True:
            deletions = Deletions.load(await ledger.field(key, fields.DELETIONS))
            known = deletions.ids
            new = [
                DeletedItem(item["id"], response.id.own, response.line, response.depth)
                for response in made
                for item in await ledger.input_items(response)
                if item["id"] not in known
            ]
            if deletions.closing:
                return
            if not new:
                break
            # If the erasing below is cut short or must wait, this entry has a server finish it.
            write = Write(index_entries=[indexes.erasure(key, store.now())])
            write.put = {fields.DELETIONS: replace(deletions, items=deletions.items + new).dump()}
            write.expect = {
                fields.DELETIONS: guard(deletions.stored),
                fields.RESPONSE + new[0].response: Expect.PRESENT,
            }
            if await store.write(key, write):
                self.answers += len(new)
        if deletions.unerased and await erase_items(store, key, deletions) is not Erased.ALL:
            self.in_use.append(key.name)

    async def finish(self) -> None:
        """Remove the index entries that still name the user, and purge the store.

        An entry of a chat or a request may be left from an interrupted erasure, but may also belong
        to a chat that began during this one. So those are only made due for the janitor's look.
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
        await store.purge()
