"""Waiting for a response and reading its events, whichever replica runs it."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import replace

from ...errors import ApiError
from ...ledger.format.ids import Id
from ...ledger.format.records import Response
from ...ledger.leases import PATIENCE
from ...ledger.reader import Link
from ...stores import StoreUnavailable
from ...stores.rope import Data
from ..output.timeline import Wire, finished_items, whole_stream
from ..replica import Replica
from .turn import Turn

Events = AsyncIterator[tuple[Data, int]]
"""Batches of events, each with the position that it reaches. An empty one marks a long silence."""

_NO_STORE = "The store is unavailable or full."
_LOOK_EVERY = 1.0
"""How often a silent stream checks that its response still runs."""


class GoesOn(ApiError):
    """The turn was admitted and goes on, but this connection cannot wait for it."""

    def __init__(self, id: Id, why: str) -> None:
        advice = "goes on when it can: retrieve it, or resume its stream."
        message = f"{why} Response {id.response} {advice}"
        super().__init__("unavailable", message, response_id=id.response)

    def headers(self) -> dict[str, str]:
        """The same request again could begin a second turn, so clients and gateways are told."""
        named = {"x-should-retry": "false", "x-response-id": str(self.response_id)}
        return super().headers() | named


class ReplicaLeaving(GoesOn):
    def __init__(self, id: Id) -> None:
        super().__init__(id, "This replica is shutting down.")


def still_kept(link: Link | None, id: Id) -> Response:
    """A response as it has been read again. It may have been deleted since the first look."""
    if link is None or link.response.deleted:
        raise ApiError("not_found", f"Response {id.response} was deleted, or was not to be stored.")
    return link.response


def _not_kept() -> ApiError:
    message = "This connection lost its turn, and with 'store': false there is no finding it again."
    return ApiError("server_error", message)


async def ended(replica: Replica, tenant: str, id: Id, seconds: float | None = None) -> Link | None:
    """The response once it has ended or `seconds` have passed; None if there is none."""
    loop, pause = asyncio.get_running_loop(), 0.005
    deadline = None if seconds is None else loop.time() + seconds
    while True:
        if (turn := replica.turns.get(id)) and not turn.settled.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    await turn.settled.wait()
        link = await replica.ledger.link(tenant, id)
        if link is None or not link.response.running or (deadline and loop.time() >= deadline):
            return link
        if replica.closing:
            raise ReplicaLeaving(id)
        await asyncio.sleep(pause)
        pause = min(pause * 1.5, 0.25)


async def result(replica: Replica, response: Response, turn: Turn | None) -> Response:
    """Wait for a turn to end, here or wherever it has gone."""
    if turn is not None:
        await turn.settled.wait()
        if turn.outage is not None:
            raise GoesOn(response.id, _NO_STORE)
        response = turn.response
    if not response.running:
        return response
    if not response.store and turn is not None:
        raise _not_kept()
    try:
        link = await ended(replica, response.tenant, response.id)
    except StoreUnavailable:
        raise GoesOn(response.id, _NO_STORE) from None
    return still_kept(link, response.id)


async def so_far(replica: Replica, response: Response) -> Response:
    """A response as it stands, with the items that a running one has finished."""
    if not response.running:
        return response
    if (unfinished := await replica.ledger.unfinished(response.tenant, response.id)) is None:
        return still_kept(await replica.ledger.link(response.tenant, response.id), response.id)
    if unfinished.lease.until < replica.store.now():
        await replica.leases.list_again(unfinished)
    status = "in_progress" if unfinished.lease.cursor["begun"] else "queued"
    return replace(response, output=finished_items(unfinished.commits)[0], status=status)


def _has_log(response: Response, wire: Wire) -> bool:
    return response.logged and response.store and response.wire == wire.name


async def check_resumable(replica: Replica, response: Response, wire: Wire, position: int) -> None:
    """Refuse, before the stream begins, to resume one whose positions are not kept."""
    has_log = _has_log(response, wire)
    if position == 0 or (has_log and (response.running or position >= response.events)):
        return
    if not has_log or not await replica.ledger.events(response, 0, limit=1):
        why = "has expired" if has_log else "was not kept, as it was not streamed"
        message = f"The event log of this response {why}. Leave out starting_after to get it whole."
        raise ApiError("invalid_request", message, param="starting_after")


async def events(
    replica: Replica, response: Response, turn: Turn | None, wire: Wire, position: int = 0
) -> Events:
    """A response's stream from this position on: from its turn while that is here, then the log."""
    try:
        if turn is not None and (feed := turn.feed) is not None:
            heartbeat = replica.settings.heartbeat_seconds
            while (data := await feed.take(heartbeat)) or not feed.closed:
                position = feed.position
                yield data, position
                if data.endswith(wire.end):
                    return
            if turn.outage is not None:
                raise GoesOn(response.id, _NO_STORE)
            if not response.store:
                raise _not_kept()
        async for batch in _from_store(replica, response, wire, position):
            yield batch
    except StoreUnavailable:
        raise GoesOn(response.id, _NO_STORE) from None
    finally:
        if turn is not None and turn.feed is not None:
            turn.feed.close()


async def _from_store(replica: Replica, response: Response, wire: Wire, position: int) -> Events:
    heartbeat, loop = replica.settings.heartbeat_seconds, asyncio.get_running_loop()
    heard = reached = loop.time()
    wait, has_log, first = min(_LOOK_EVERY, heartbeat), _has_log(response, wire), True
    while True:
        try:
            batches = []
            if has_log:
                patience = wait if response.running else 0
                batches = await replica.ledger.events(response, position, limit=16, wait=patience)
            if not batches and response.running:
                link = await ended(replica, response.tenant, response.id, 0 if has_log else wait)
                response = still_kept(link, response.id)
                if not response.running:
                    continue
            reached = loop.time()
        except StoreUnavailable:
            if loop.time() - reached > PATIENCE:
                raise
            await asyncio.sleep(0.25)
            yield b"", position
            continue
        for data, end in batches:
            data = wire.last(data, end - position) if first else data
            position, first, heard = end, False, loop.time()
            yield data, position
            if data.endswith(wire.end):
                return
        if not batches and not response.running:
            if 0 < position < response.events:
                raise ApiError("not_found", "The event log expired. Retrieve the response instead.")
            yield (whole_stream(response, wire) if position == 0 else wire.end), position
            return
        if replica.closing and response.running:
            raise ReplicaLeaving(response.id)
        if loop.time() - heard >= heartbeat:
            heard = loop.time()
            yield b"", position
