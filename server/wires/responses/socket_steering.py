"""`response.steer`: messages for the responses that one socket is following.

A stored response's messages are queued in the store (turns/operations/steering.py), and outlive the
socket. Those of one with `store: false` stay here, and join the history that the socket keeps for
it. Such a response always runs to its end: what an agent's tools returned is not in that history,
so an agent that stopped early would call them again.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from ...errors import ApiError, quote
from ...http.endpoint import RequestContext, as_api_error, off_the_loop
from ...http.fields import identifier
from ...ledger.format.items import Item, Json
from ...ledger.format.records import Response
from ...turns.admit.admission import Ticket
from ...turns.operations import steering
from ...turns.replica import Replica
from ...turns.stored import responses
from . import steer
from .unstored import Unstored

_FIELDS = frozenset({"type", "previous_response_id", "input"})
_CODES = {"invalid_request": "invalid_input", "not_found": "response_not_found"}


@dataclass(slots=True)
class Followed:
    """A response whose events the socket is sending, and the steers that it has accepted."""

    response: Response
    lane: str | None
    steers: list[Json] = field(default_factory=list)
    items: list[Item] = field(default_factory=list)
    """Their messages, if the response is not stored."""
    size: int = 0
    """The bytes in which those came."""


class Steering:
    def __init__(self, replica: Replica, unstored: Unstored) -> None:
        self._replica, self._unstored = replica, unstored
        self._followed: dict[str, Followed] = {}
        self.lock = asyncio.Lock()
        """Held until a steer has had its reply, so that the end of its response cannot miss it."""

    @asynccontextmanager
    async def following(self, response: Response, lane: str | None) -> AsyncIterator[Followed]:
        """The response can be steered until this block ends."""
        followed = self._followed[response.id.response] = Followed(response, lane)
        try:
            yield followed
        finally:
            async with self.lock:
                self._followed.pop(response.id.response, None)

    async def take(self, context: RequestContext, raw: Json, size: int) -> tuple[Json, str | None]:
        """The event that accepts or refuses a steer, and the lane of its response."""
        given = identifier(raw.get("previous_response_id"), "previous_response_id")
        submission = {"previous_response_id": given, "input": raw.get("input", "")}
        followed = self._followed.get(given)
        try:
            items = await off_the_loop(size, self._parse, raw)
            if followed is None or not followed.response.visible_to(context.caller):
                raise await self._not_followed(context, given)
            submission["id"] = id = await self._queue(followed, items, size)
            followed.steers.append(submission)
            event = steer.accepted(id, given)
        except ApiError as error:
            is_input = (error.param or "").startswith("input")
            code = "invalid_input" if is_input else _CODES.get(error.code, error.code)
            event = steer.failed(submission, code, error.message)
        return event, followed.lane if followed else None

    def _parse(self, raw: Json) -> list[Item]:
        if other := raw.keys() - _FIELDS:
            message = f"A steer takes 'previous_response_id' and 'input', not {quote(min(other))}."
            raise ApiError("invalid_request", message)
        return steer.parse_input(raw.get("input"), self._replica.settings)

    async def _queue(self, followed: Followed, items: list[Item], size: int) -> str:
        if followed.response.store:
            return await steering.steer(self._replica, followed.response, items)
        steering.check_room(self._replica, len(followed.steers), followed.size + size)
        followed.items += items
        followed.size += size
        return steering.new_id()

    async def _not_followed(self, context: RequestContext, given: str) -> ApiError:
        if given in self._unstored:
            return steering.has_ended("completed")
        response = (await responses.find(self._replica, context.caller, given)).response
        if not response.running:
            return steering.has_ended(response.status)
        message = f"Response {quote(given)} runs on another connection. Steer it over HTTP."
        return ApiError("not_found", message)

    async def after(
        self, ended: Response, followed: Followed, go_on: Callable[[], Awaitable[Ticket]]
    ) -> Ticket | list[Json]:
        """The successor to follow next, or else the events that say what became of each steer.

        `go_on` begins the successor of a response that is not stored.
        """
        steers = followed.steers
        if not steers and not ended.steered:
            return []
        if ended.broken:
            why = "The response failed or was cancelled."
            return [steer.failed(each, "response_not_active", why) for each in steers]
        try:
            ticket = await self._successor(ended, followed, go_on)
        except Exception as error:
            self._unstored.queue(ended, [], 0)
            await steering.take_back(self._replica, ended, [each["id"] for each in steers])
            why = as_api_error(error).message
            return [steer.failed(each, "successor_creation_failed", why) for each in steers]
        return ticket or [steer.pending(each["id"], ended) for each in steers]

    async def _successor(
        self, ended: Response, followed: Followed, go_on: Callable[[], Awaitable[Ticket]]
    ) -> Ticket | None:
        if ended.store:
            return await steering.successor(self._replica, ended.tenant, ended.id, stream=True)
        if not self._unstored.queue(ended, followed.items, followed.size):
            message = "This chain of unstored responses is too large to keep (max_body_bytes)."
            raise ApiError("request_too_large", message)
        return None if steering.required_calls(ended) else await go_on()
