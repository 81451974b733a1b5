"""An `Idempotency-Key` is bound to one request and one response, whichever way a race goes.

    free ──reserve──▶ names an id ──a copy of the request is admitted──▶ names a response
      │ ▲                 │                                                   ▲
      │ └─────release─────┤                                                   │
      └───────────────────┴──────────bind, if the request joins a response────┘

From the first arrow on, any other request under the key is refused. ledger/claims.py makes each
step safe against copies of the request on other replicas.
"""

from __future__ import annotations

from rejoinder.engine import Caller
from rejoinder.engine.host import dump_message

from ...errors import ApiError
from ...ledger.claims import Claim
from ...ledger.format.ids import Id
from ...ledger.format.records import Response
from ...ledger.format.sealing import digest
from ...ledger.leases import Conflict
from ..replica import Replica
from ..request import AfterResponse, ByHistory, InConversation, Resuming, TurnRequest


class KeyReused(ApiError):
    def __init__(self, what: str) -> None:
        super().__init__("idempotency_key_reused", f"This Idempotency-Key was used for {what}.")


class IdempotencyKey:
    """One request's use of its key, over all the times that it is planned."""

    def __init__(self, replica: Replica, request: TurnRequest, key: str, *, alias: bool) -> None:
        self._is_alias = alias
        self._ledger, self._tenant = replica.ledger, request.caller.tenant
        self._claim = Claim(
            replica.store, replica.settings, request.caller, key, alias=self._is_alias
        )
        self._request, self._to_be_stored = _digest(request), request.store
        if self._is_alias:
            self._request = digest(request.caller.user, self._request)
        self._reserved: Id | None = None
        """The id that this very request put into the claim."""

    @property
    def record(self) -> str:
        return self._claim.key.name

    async def response(self) -> Response | None:
        """The response that the key names. None if the request has yet to make or find one."""
        claim = self._claim
        await claim.read()
        if claim.id is None:
            return None
        if claim.request != self._request:
            raise self._used_for("another request")
        # A response that is not stored leaves no trace, so its claim alone must stop a second run.
        if not self._to_be_stored and claim.id != self._reserved:
            raise self._used_for("a response with 'store': false, which cannot be given again")
        if (link := await self._ledger.link(self._tenant, claim.id)) is None:
            await claim.check_revoked()
            return None
        if link.response.deleted:
            raise self._used_for("a response that has been deleted")
        return link.response

    def _used_for(self, what: str) -> ApiError:
        if self._is_alias:
            return ApiError("response_id_taken", f"This response id was given to {what}.")
        return KeyReused(what)

    def id_in(self, conversation: str | None) -> Id | None:
        """The id that all copies of the request take, if one fits a turn in this conversation."""
        claim = self._claim
        if claim.id is None or claim.revoked:
            return None
        fits = (
            not claim.continues if conversation is None else conversation == claim.id.conversation
        )
        return claim.id if fits else None

    async def reserve(self, id: Id, *, first_turn: bool) -> bool:
        """Returns whether the record of a first turn has been reserved for it."""
        if id != self._claim.id:
            # A response that is not stored has no copies: they are refused.
            if not await self._claim.name(
                self._request, id, reserve=first_turn and self._to_be_stored
            ):
                raise Conflict
            self._reserved = id
        return self._claim.reserved

    async def bind(self, response: Response) -> None:
        if response.id != self._claim.id and not await self._claim.name_existing(
            self._request, response
        ):
            raise Conflict

    async def release(self) -> None:
        """A refused request does not use up its key."""
        is_mine = self._reserved is not None and self._claim.id == self._reserved
        if is_mine and not await self._claim.release():
            raise Conflict


async def by_alias(replica: Replica, tenant: str, alias: str) -> Id | None:
    claim = Claim(replica.store, replica.settings, Caller(tenant), alias, alias=True)
    await claim.read()
    return claim.id


def _digest(request: TurnRequest) -> str:
    target = request.target
    previous = target.id if isinstance(target, AfterResponse | Resuming) else None
    conversation = target.id if isinstance(target, InConversation) else None
    items = [[item.id, item.message and dump_message(item.message)] for item in request.items]
    if isinstance(target, ByHistory) and target.name is not None:
        conversation = f"named {target.name}"
    return digest((request.model, previous, conversation), items, request.options, request.store)
