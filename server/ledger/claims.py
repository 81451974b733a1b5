"""The record of an `Idempotency-Key`: a digest of its request, and the id of its response.

The key's record and the conversation's cannot change in one write. So the claim is written first,
and names an id that no response has yet. Every copy of the request then takes that id, and the
store admits only one response under it.

Such a claim may be changed only after its id has been *revoked* in the conversation. Otherwise a
copy that is still on its way could be admitted under an id that the key no longer names.

Such a copy must not bring back a response that has been deleted meanwhile, either. In a record that
lives on, the mark of the deletion stays. A first turn has no record to keep one, so its record is
*reserved* before the claim is written, and its admission expects that to be there still.
"""

from __future__ import annotations

from hashlib import blake2b

from rejoinder.engine import Caller, CheckpointUnreadable

from ..settings import Settings
from ..stores import Expect, Key, Store, Write
from .format import fields, ids
from .format.ids import Id
from .format.records import Response
from .format.sealing import seal, unseal
from .writes import guard

_KEPT_SECONDS = 24 * 3600
_FIELDS = (fields.CLAIM, fields.RESERVED)


class Claim:
    """A key's record as it was last read or written here. Each change expects it to be so still."""

    def __init__(
        self, store: Store, settings: Settings, caller: Caller, key: str, *, alias: bool = False
    ) -> None:
        """An `alias` is another id for its response: the tenant's, and kept as long as that."""
        scoped = (key,) if alias else (caller.user, key)
        name = blake2b(repr(scoped).encode(), digest_size=16).hexdigest()
        self.key = Key(caller.tenant, f"idempotency-{name}")
        self.request: str | None = None
        self.id: Id | None = None
        self.revoked = self.reserved = False
        self.continues = False
        """Its id is not for a new record, so a new run under it could revive a deleted one."""
        retention = settings.retention_seconds
        self._store, self._kept = store, retention if alias else min(_KEPT_SECONDS, retention)
        self._stored: bytes | None = None

    async def read(self) -> None:
        self._stored, reserved_for = await self._store.read(self.key, _FIELDS)
        self.request, self.id, self.revoked = None, None, False
        # Version 0.1.0 reserves nothing, and changes a claim without a look at the other field.
        self.reserved = self._stored is not None and reserved_for == self._stored
        self.continues = reserved_for == fields.FLAG
        if self._stored is not None:
            self.request, response_id = unseal(self._stored)
            if (id := ids.of_response(response_id)) is None:
                raise CheckpointUnreadable("The record of this Idempotency-Key is damaged.")
            self.id = id

    async def check_revoked(self) -> None:
        """Whoever revoked the id may have died before changing the claim."""
        assert self.id is not None
        names = [fields.DELETED + self.id.own, fields.RESERVED]
        mark, reservation = await self._store.read(self._record_of(self.id), names)
        self.revoked = mark is not None or (self.reserved and reservation is None)

    async def name(self, request: str, id: Id, *, reserve: bool = False) -> bool:
        """Make the key name a response. False if the key, or its id, was used meanwhile."""
        if not await self._revoke():
            return False
        until, claim = self._store.now() + self._kept, seal([request, id.response])
        put = {fields.CLAIM: claim, fields.RESERVED: fields.FLAG}
        if reserve:
            begin = Write(
                put={fields.RESERVED: fields.FLAG}, proof=fields.RESERVED, keep_until=until
            )
            await self._store.write(self._record_of(id), begin)
            put[fields.RESERVED] = claim
        write = Write(
            {fields.CLAIM: guard(self._stored)}, put, proof=fields.CLAIM, keep_until=until
        )
        if not await self._store.write(self.key, write):
            if reserve:
                await self._unreserve(id)
            return False
        self.request, self.id, self._stored = request, id, claim
        self.revoked, self.reserved, self.continues = False, reserve, not reserve
        return True

    async def name_existing(self, request: str, response: Response) -> bool:
        """The same, for a response that does not name this key, so that its deletion finds it."""
        own = response.id.own
        note = {f"{fields.JOINED}{own}:{self.key.name}": fields.FLAG}
        write = Write({fields.RESPONSE + own: Expect.PRESENT}, note, proof=next(iter(note)))
        return await self._store.write(response.key, write) and await self.name(
            request, response.id
        )

    async def release(self) -> bool:
        """Free the key. False if its id has been given to a response after all."""
        if not await self._revoke():
            return False
        write = Write({fields.CLAIM: guard(self._stored)}, delete=_FIELDS)
        await self._store.write(self.key, write)
        return True

    async def _revoke(self) -> bool:
        """Make sure that no response is ever admitted under the claimed id. False if one is."""
        if self.id is None:
            return True
        key, own = self._record_of(self.id), self.id.own
        # The mark must not bring back the record of a conversation that is being deleted, so it
        # expects some other field to be there still. With the record gone, nothing is admitted.
        while names := await self._store.fields(key, ""):
            if fields.RESPONSE + own in names:
                return False
            if names == [fields.RESERVED]:
                return await self._unreserve(self.id)
            expect = {fields.RESPONSE + own: Expect.ABSENT, min(names): Expect.PRESENT}
            write = Write(expect, {fields.DELETED + own: fields.FLAG}, proof=fields.DELETED + own)
            if await self._store.write(key, write):
                break
        return True

    async def _unreserve(self, id: Id) -> bool:
        write = Write({fields.RESPONSE + id.own: Expect.ABSENT}, delete=[fields.RESERVED])
        return await self._store.write(self._record_of(id), write)

    def _record_of(self, id: Id) -> Key:
        return Key(self.key.tenant, id.conversation)


async def drop(store: Store, tenant: str, name: str, id: Id) -> None:
    """Free the key of a deleted response, unless that has lapsed and been used for another."""
    key = Key(tenant, name)
    [claim] = await store.read(key, [fields.CLAIM])
    if claim is not None and id.response.encode() in claim:
        await store.write(key, Write({fields.CLAIM: claim}, delete=_FIELDS))
