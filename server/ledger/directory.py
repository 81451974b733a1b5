"""Finding a response for a client that has no id of ours: by a name, or by all that was said.

A *name* needs no entry anywhere. The id of its conversation is derived from it, and that record's
`LATEST` field names its head.

A *history* has a small record, named by its digest, that leads to the response with which it ends.
It is written before that response's last write, so it is there when the client has the reply. One
that names a response which never ended is harmless: the reader finds nothing, and begins a new run.
"""

from __future__ import annotations

from dataclasses import dataclass
from hashlib import blake2b

from rejoinder.engine import Caller
from rejoinder.engine.host import dumps

from ..settings import Settings
from ..stores import Expect, Key, Store, Write
from . import fields, ids
from .encryption import blinded
from .ids import Id
from .records import Deletions, Response
from .sealing import seal, unseal_as
from .writes import guard


def named_conversation(caller: Caller, *name: str) -> str:
    """The id of the conversation that has this name for this caller, and for no other."""
    return blake2b(dumps([caller.tenant, caller.user, *name]), digest_size=12).hexdigest()


@dataclass(slots=True)
class Head:
    """Where a named conversation stands, with the bytes that guard a move."""

    key: Key
    stored: bytes | None
    deletions: Deletions

    @property
    def id(self) -> Id | None:
        return None if self.stored is None else Id(self.key.name, unseal_as(str, self.stored))

    def guards(self) -> dict[str, bytes | Expect]:
        """Two turns that were planned from one head are not both admitted."""
        return {fields.LATEST: guard(self.stored), fields.DELETIONS: guard(self.deletions.stored)}


async def read_head(store: Store, key: Key) -> Head:
    stored, deletions = await store.read(key, [fields.LATEST, fields.DELETIONS])
    return Head(key, stored, Deletions.load(deletions))


def _keys(store: Store, tenant: str, digest: str) -> list[Key]:
    """One for each encryption key. Only the first is written and read."""
    return [Key(tenant, f"history-{name}") for name in blinded(store, digest)]


async def file_history(store: Store, settings: Settings, response: Response) -> None:
    """Let its history lead to a response or, if another conversation has that too, nowhere."""
    if (digest := response.history) is None:
        return
    tenant, id, until = response.tenant, response.id, store.now() + settings.retention_seconds
    key, here = _keys(store, tenant, digest)[0], seal(id.response)
    write = Write({fields.ENDS_AT: Expect.ABSENT}, {fields.ENDS_AT: here}, proof=fields.ENDS_AT)
    write.keep_until = until
    if await store.write(key, write):
        return
    other = await find_history(store, tenant, digest)
    field = fields.ENDS_AT if other and other.conversation == id.conversation else fields.AMBIGUOUS
    await store.write(key, Write(put={field: here}, proof=field, keep_until=until))


async def find_history(store: Store, tenant: str, digest: str) -> Id | None:
    key = _keys(store, tenant, digest)[0]
    stored, ambiguous = await store.read(key, [fields.ENDS_AT, fields.AMBIGUOUS])
    return ids.of_response(unseal_as(str, stored)) if stored and not ambiguous else None


async def drop_history(store: Store, tenant: str, digest: str) -> None:
    """Other chats with the very same history lose the entry too, so they too begin a new run."""
    for key in _keys(store, tenant, digest):
        await store.erase(key)
