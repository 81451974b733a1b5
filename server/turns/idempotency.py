"""`Idempotency-Key`: a key is tied to a response's id before that response is written."""

from __future__ import annotations

from hashlib import blake2b

from rejoinder.engine import Caller
from rejoinder.engine.host import Refusal, dump_message, seal, unseal

from ..ledger import fields
from ..protocol import ids
from ..protocol.errors import ApiError
from ..protocol.history import digest
from ..protocol.parse import Create
from ..stores import Expect, Key, Write
from .admission import Application, Ticket, admit
from .lease import Conflict
from .locate import Locator, Place
from .replica import Replica

_KEPT_SECONDS = 24 * 3600


class _Begun(Exception):
    def __init__(self, ticket: Ticket) -> None:
        self.ticket = ticket


async def admit_once(
    replica: Replica, application: Application, caller: Caller, key: str
) -> Ticket:
    claim = _Claim(replica, caller, key, application.create)
    locator = Locator(replica, caller)

    async def locate() -> Place:
        await claim.look()
        return await locator.locate(application.create)

    application.reserve, application.claim = claim.reserve, claim.key.name
    try:
        return await admit(replica, application, locate)
    except _Begun as begun:
        return begun.ticket
    except (ApiError, Refusal) as error:
        if not (isinstance(error, ApiError) and error.code == "idempotency_key_reused"):
            try:
                await claim.look()  # its twin may be what was in the way
            except _Begun as begun:
                return begun.ticket
            await claim.give_up()
        raise


class _Claim:
    def __init__(self, replica: Replica, caller: Caller, key: str, create: Create) -> None:
        self._replica, self._tenant = replica, caller.tenant
        name = blake2b(repr((caller.user, key)).encode(), digest_size=16).hexdigest()
        self.key = Key(caller.tenant, f"idempotency-{name}")
        items = [[item.id, item.message and dump_message(item.message)] for item in create.items]
        named = create.model, create.previous_response_id, create.conversation
        self._digest = digest(named, items, create.options, create.store)
        self._to_be_kept = create.store
        self._stored: bytes | None = None
        self._written: bytes | None = None
        self._id: ids.Id | None = None

    async def look(self) -> None:
        """Raise `_Begun` if the key has made a response."""
        [self._stored] = await self._replica.store.read(self.key, [fields.CLAIM])
        self._id = None
        if self._stored is None:
            return
        request, response_id = unseal(self._stored)
        id = ids.of_response(response_id)
        link = await self._replica.ledger.link(self._tenant, id) if id else None
        same = request == self._digest
        if link is not None and not same:
            raise _reused("another request")
        # A response that is not stored leaves no trace, so its claim alone must stop a second run.
        if same and not self._to_be_kept and self._stored != self._written:
            raise _reused("a response with 'store': false, which cannot be given again")
        if link is None:  # the request that claimed it was refused, or is not yet admitted
            self._id = id if same else None
        elif link.response.deleted:
            raise _reused("a response that has been deleted")
        else:
            raise _Begun(Ticket(link.response))

    async def give_up(self) -> None:
        """A refused request frees its key, where a twin cannot have taken the same id."""
        if self._written is not None and not self._to_be_kept:
            await self._replica.store.write(
                self.key, Write({fields.CLAIM: self._written}, delete=[fields.CLAIM])
            )

    async def reserve(self, id: ids.Id, new_conversation: bool) -> ids.Id:
        """Twins take one id, so that the store admits only one of them."""
        if self._id is not None and (new_conversation or self._id.conversation == id.conversation):
            return self._id
        store, claim = self._replica.store, seal([self._digest, id.response])
        write = Write(
            expect={fields.CLAIM: self._stored or Expect.ABSENT},
            put={fields.CLAIM: claim},
            proof=fields.CLAIM,
            keep_until=store.now() + min(_KEPT_SECONDS, self._replica.settings.retention_seconds),
        )
        if not await store.write(self.key, write):
            raise Conflict
        self._written = claim
        return id


def _reused(what: str) -> ApiError:
    return ApiError("idempotency_key_reused", f"This Idempotency-Key was used for {what}.")
