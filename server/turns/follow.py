"""Waiting for a response and reading its events, whichever replica runs it."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import replace

from rejoinder.engine import CheckpointUnreadable

from ..ledger import hints
from ..ledger.events import unseal_events
from ..ledger.reader import Link
from ..ledger.records import Response
from ..protocol.errors import ApiError
from ..protocol.ids import Id
from ..protocol.output import DONE, Output, error_frame, escape, finished_items, frames_after
from ..stores import StoreUnavailable
from .lease import PATIENCE
from .replica import Replica, log
from .turn import Turn

HEARTBEAT = b": keep-alive\n\n"
HANG_UP = b""
"""Tells the route to break the connection, as a crash would, so that the client resumes."""
_NO_STORE = "The store is unavailable or full."
_LOOK_EVERY = 1.0
"""How often a silent stream checks that its response still runs."""


class _Elsewhere(ApiError):
    """The turn was admitted and goes on, but this connection cannot wait for it."""

    def __init__(self, id: Id, why: str) -> None:
        advice = "goes on when it can: retrieve it, or resume its stream."
        message = f"{why} Response {id.response} {advice}"
        super().__init__("unavailable", message, response_id=id.response)

    def headers(self) -> dict[str, str]:
        """The same request again could begin a second turn, so clients and gateways are told."""
        named = {"x-should-retry": "false", "x-response-id": str(self.response_id)}
        return super().headers() | named


class _Leaving(_Elsewhere):
    def __init__(self, id: Id) -> None:
        super().__init__(id, "This replica is shutting down.")


def _gone(id: Id) -> ApiError:
    return ApiError("not_found", f"Response {id.response} was deleted, or was not to be stored.")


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
            raise _Leaving(id)
        await asyncio.sleep(pause)
        pause = min(pause * 1.5, 0.25)


async def result(replica: Replica, response: Response, turn: Turn | None) -> Response:
    """Wait for a turn to end, here or wherever it has gone."""
    if turn is not None:
        await turn.settled.wait()
        if turn.outage is not None:
            raise _Elsewhere(response.id, _NO_STORE)
        response = turn.response
    if not response.running:
        return response
    if not response.store and turn is not None:
        raise _not_kept()
    try:
        link = await ended(replica, response.tenant, response.id)
    except StoreUnavailable:
        raise _Elsewhere(response.id, _NO_STORE) from None
    if link is None or link.response.deleted:
        raise _gone(response.id)
    return link.response


async def so_far(replica: Replica, response: Response) -> Response:
    """A response as it stands, with the items that a running one has finished."""
    unfinished = response.running and await replica.ledger.unfinished(response.tenant, response.id)
    if not unfinished:
        link = response.running and await replica.ledger.link(response.tenant, response.id)
        return link.response if link else response
    lease = unfinished.lease
    if lease.until < replica.store.now():
        await replica.store.hint([hints.turn(response, lease.until)])  # in case a failover lost it
    items, _ = finished_items(
        commit["output"] for commit in unfinished.commits if "output" in commit
    )
    return replace(
        response, output=items, status="in_progress" if lease.cursor["begun"] else "queued"
    )


def rebuilt(response: Response) -> bytes:
    """The whole stream of an ended response, made anew."""
    output = Output(response.id, logged=True)
    status = "queued" if response.background else "in_progress"
    start = replace(response, status=status, output=[], usage=None, completed_at=None).render()
    output.create(start)
    output.begin(start)
    for item in response.output:
        output.add(item)
    output.finish(response.render(), response.failure())
    return output.take()


async def check_resumable(replica: Replica, response: Response, after: int) -> None:
    """Refuse, before the stream begins, to resume one whose sequence numbers are not kept."""
    if after < 0 or (response.logged and (response.running or after >= response.events - 1)):
        return
    if not response.logged or not await replica.store.read_log(
        response.key, response.id.own, 0, limit=1
    ):
        why = "has expired" if response.logged else "was not kept, as it was not streamed"
        message = f"The event log of this response {why}. Leave out starting_after to get it whole."
        raise ApiError("invalid_request", message, param="starting_after")


async def events(
    replica: Replica, response: Response, turn: Turn | None, after: int = -1
) -> AsyncIterator[bytes]:
    """A response's stream past sequence number `after`, with heartbeats while it is silent."""
    position, heartbeat = after + 1, replica.settings.heartbeat_seconds
    try:
        if turn is not None and (feed := turn.feed) is not None:
            while (data := await feed.take(heartbeat)) or not feed.closed:
                position = feed.position
                yield data or HEARTBEAT
                if data.endswith(DONE):
                    return
            if turn.outage is not None:
                raise _Elsewhere(response.id, _NO_STORE)
            if not response.store:
                raise _not_kept()
        async for data, reached in _from_store(replica, response, position):
            position = reached
            yield data
    except _Leaving:
        yield HANG_UP  # an event of ours would be in no replay, and nothing has gone wrong
    except (ApiError, StoreUnavailable) as trouble:
        error = trouble if isinstance(trouble, ApiError) else _Elsewhere(response.id, _NO_STORE)
        yield interruption(error, position)
    except CheckpointUnreadable as damage:
        log.error("A stream cannot be read: %s", damage)
        yield interruption(ApiError("checkpoint_unreadable", str(damage)), position)
    finally:
        if turn is not None and turn.feed is not None:
            turn.feed.close()


def interruption(error: ApiError, position: int) -> bytes:
    """Ends a connection but not the response, whose end only the log can say.

    It repeats the last sequence number, so that a client that resumes after it misses nothing.
    """
    fields = {"code": error.code, "type": error.type, "message": error.message, "param": None}
    return escape(error_frame(max(position - 1, 0), fields))


async def _from_store(
    replica: Replica, response: Response, position: int
) -> AsyncIterator[tuple[bytes, int]]:
    store, settings, loop = replica.store, replica.settings, asyncio.get_running_loop()
    heard = reached = loop.time()
    wait, first = min(_LOOK_EVERY, settings.heartbeat_seconds), True
    while True:
        try:
            entries, has_log = [], response.logged and response.store
            if has_log:
                entries = await store.read_log(
                    response.key, response.id.own, position, limit=16, wait=wait * response.running
                )
            if not entries and response.running:
                link = await ended(replica, response.tenant, response.id, 0 if has_log else wait)
                if link is None or link.response.deleted:
                    raise _gone(response.id)
                response = link.response
                if not response.running:
                    continue
            reached = loop.time()
        except StoreUnavailable:
            if loop.time() - reached > PATIENCE:
                raise
            await asyncio.sleep(0.25)
            yield HEARTBEAT, position
            continue
        for entry in entries:
            data = unseal_events(entry.data)
            if first:
                data = frames_after(data, entry.position, position - 1)
            position, first, heard = entry.position, False, loop.time()
            yield data, position
            if data.endswith(DONE):
                return
        if not entries and not response.running:
            if 0 < position < response.events:
                raise ApiError("not_found", "The event log expired. Retrieve the response instead.")
            yield (rebuilt(response) if position == 0 else DONE), position
            return
        if replica.closing and response.running:
            raise _Leaving(response.id)
        if loop.time() - heard >= settings.heartbeat_seconds:
            heard = loop.time()
            yield HEARTBEAT, position
