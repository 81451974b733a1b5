"""Bringing a turn to an HTTP client: as server-sent events, or whole once it has ended."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

from starlette.responses import Response as Reply
from starlette.types import Receive, Scope, Send

from rejoinder.engine import CheckpointUnreadable, InvalidAnswer, InvalidInput

from ..errors import ApiError
from ..ledger.format.records import Response
from ..stores.rope import LARGE, Rope
from ..turns import limits
from ..turns.admit.admission import Ticket, admit
from ..turns.admit.draft import empty_response
from ..turns.output.timeline import Wire
from ..turns.replica import Replica
from ..turns.request import ByHistory, TurnRequest
from ..turns.run import follow
from ..turns.stored.receipts import as_seen_by, events_for
from .endpoint import RequestContext, as_api_error

HEARTBEAT = b": keep-alive\n\n"

_HEEDED = {b"idempotency-key", b"traceparent", b"x-rejoinder-chat", b"x-rejoinder-task"}
_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
]


Dress = Callable[[Response, bytes], bytes]
"""Fits a batch of a response's events to one connection. The log is the same for all of them."""


def _headers(context: RequestContext) -> dict[str, str]:
    """Those that bear on a turn. Starlette's own lookup raises and catches for each absent one."""
    sent = reversed(context.request.scope["headers"])  # so that the first of a name counts
    return {name.decode(): value.decode("latin-1") for name, value in sent if name in _HEEDED}


async def begin_turn(context: RequestContext, request: TurnRequest) -> Ticket:
    """Admit a request, on the terms of the headers that every wire heeds."""
    replica, headers = context.replica, _headers(context)
    if headers.get("x-rejoinder-task"):  # a chat window asks for a title, and must answer nothing
        return Ticket(empty_response(request, replica.store.now()))
    if (name := headers.get("x-rejoinder-chat")) and request.target == ByHistory():
        request.target = ByHistory(name)
    request.traceparent = headers.get("traceparent")
    await replica.end_stage()
    await replica.intake.enter(replica.clients)
    try:
        ticket = await admit(replica, request)
    except (ApiError, InvalidAnswer, InvalidInput) as error:
        raise as_api_error(error).naming({"input": request.input_name}) from None
    context.turn = ticket.turn
    return ticket


async def serve_turn(
    context: RequestContext,
    request: TurnRequest,
    render: Callable[[Response], Reply] | None,
    dress: Dress | None = None,
) -> Reply:
    """Admit a request, and reply with its stream, or with what `render` makes of its response."""
    replica, caller = context.replica, context.caller
    request.idempotency_key = _headers(context).get("idempotency-key")
    with limits.stream_slot(replica) if request.stream else nullcontext():
        ticket = await begin_turn(context, request)

    response, turn = ticket.response, ticket.turn
    tied = replica.settings.cancel_on_disconnect and not request.background
    cancel = turn.cancel if turn and tied else None
    if request.stream:
        wire = replica.wires[request.wire]
        events = events_for(replica, caller, response, turn, wire)
        on_drop = cancel if response.visible_to(caller) else None
        return EventStream(replica, wire, events, on_drop, dress=dress and partial(dress, response))
    assert render is not None, "Only a wire that always streams has nothing to render."
    if request.background:
        response = response if turn else await follow.so_far(replica, response)
    elif cancel is None:
        response = await follow.result(replica, response, turn)
    else:
        watcher = asyncio.create_task(_disconnected(context.request.receive))
        watcher.add_done_callback(lambda task: None if task.cancelled() else cancel())
        try:
            response = await follow.result(replica, response, turn)
        finally:
            watcher.cancel()
    return render(as_seen_by(replica, caller, response))


async def _disconnected(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


class EventStream(Reply):
    """Server-sent events, each batch in one write. It stops reading when the client has gone."""

    def __init__(
        self,
        replica: Replica,
        wire: Wire,
        events: follow.Events,
        on_drop: Callable[[], object] | None = None,
        position: int = 0,
        dress: Callable[[bytes], bytes] | None = None,
    ) -> None:
        self._replica, self._wire, self._events = replica, wire, events
        self._on_drop, self._position, self._dress = on_drop, position, dress

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        replica = self._replica
        replica.streams += 1
        replica.metrics.open_streams.inc()
        tasks = [
            asyncio.create_task(self._send_all(send)),
            asyncio.create_task(_disconnected(receive)),
        ]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            if tasks[0].done():
                tasks[0].result()
            elif self._on_drop is not None:
                self._on_drop()
        finally:
            replica.streams -= 1
            replica.metrics.open_streams.dec()
            for task in tasks:
                task.cancel()

    async def _send_all(self, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": list(_HEADERS)})
        position, end, last = self._position, self._wire.end, b""
        try:
            async for batch, reached in self._events:
                position, more = reached, not batch.endswith(end)
                body = (self._dress(bytes(batch)) if self._dress else batch) or HEARTBEAT
                if len(body) > LARGE:
                    for part in Rope([body]).slices():
                        await send({"type": "http.response.body", "body": part, "more_body": True})
                    body = b""
                await send({"type": "http.response.body", "body": body, "more_body": more})
                if not more:
                    return
        except follow.ReplicaLeaving:
            # Nothing has gone wrong, and an event of ours would be in no replay. With the body
            # unfinished the server breaks the connection, as a crash would, and the client resumes.
            return
        except (ApiError, CheckpointUnreadable) as error:
            last = self._wire.interruption(as_api_error(error), position)
        await send({"type": "http.response.body", "body": last})
