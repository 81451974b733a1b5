"""Finding a response for a client that has no id of ours: by a name, or by all that was said.

A *name* needs no entry anywhere. The id of its conversation is derived from it, and that record's
`LATEST` field names its head.

A *history* has a small record, named by its digest, that leads to the response with which it ends.
It is written before that response's last write, so it is there when the client has the reply. One
that names a response which never ended is harmless: the reader finds nothing, and begins a new run.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import blake2b

from rejoinder.engine import Caller
from rejoinder.engine.host import dumps

from ..settings import Settings
from ..stores import Expect, Key, Store, Write
from .encryption import blinded
from .format import fields, ids
from .format.ids import Id
from .format.records import Deletions, Response
from .format.sealing import seal, unseal_as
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
    """A history's record has a name for each encryption key. It is written under the first."""
    return [Key(tenant, f"history-{name}") for name in blinded(store, digest)]


async def file_history(store: Store, settings: Settings, response: Response) -> None:
    """Let its history lead to a response or, if another conversation has that too, nowhere."""
    if response.history is not None:
        key = _keys(store, response.tenant, response.history)[0]
        await _file(
            store, key, seal(response.id.response), store.now() + settings.retention_seconds
        )


async def _file(store: Store, key: Key, here: bytes, until: float) -> None:
    write = Write({fields.ENDS_AT: Expect.ABSENT}, {fields.ENDS_AT: here}, proof=fields.ENDS_AT)
    write.keep_until = until
    if await store.write(key, write):
        return
    [other] = await store.read(key, [fields.ENDS_AT])
    field = fields.ENDS_AT if _sole([here, other]) else fields.AMBIGUOUS
    await store.write(key, Write(put={field: here}, proof=field, keep_until=until))


async def find_history(store: Store, tenant: str, digest: str) -> Id | None:
    # The first key's record is read last, since `move_history` fills it before it erases another.
    keys = _keys(store, tenant, digest)[::-1]
    found = [await store.read(key, [fields.ENDS_AT, fields.AMBIGUOUS]) for key in keys]
    if any(ambiguous for _, ambiguous in found):
        return None
    return _sole([ends_at for ends_at, _ in found])


def _sole(stored: Iterable[bytes | None]) -> Id | None:
    """The last of these response ids, if all are of one conversation."""
    named = [id for each in stored if each and (id := ids.of_response(unseal_as(str, each)))]
    return named[-1] if len({id.conversation for id in named}) == 1 else None


async def move_history(store: Store, response: Response, retention: float) -> None:
    """Give the record of a response's history the name that it has under the first key."""
    if response.history is None:
        return
    first, *others = _keys(store, response.tenant, response.history)
    until = (response.completed_at or response.listed_at) + retention
    for key in others:
        ends_at, ambiguous = await store.read(key, [fields.ENDS_AT, fields.AMBIGUOUS])
        if ambiguous:
            await store.write(first, Write(put={fields.AMBIGUOUS: ambiguous}, keep_until=until))
        if ends_at:
            await _file(store, first, ends_at, until)
            await store.erase(key)


async def drop_history(store: Store, tenant: str, digest: str) -> None:
    """Other chats with the very same history lose the entry too, so they too begin a new run."""
    for key in _keys(store, tenant, digest):
        await store.erase(key)
