"""WebSocket mode.

Each `response.create` runs in a task of its own, in the order of its lane (`stream_id`), so that
the socket goes on reading meanwhile and a response can be steered. A turn's log is the same as over
HTTP, and each event of it goes out as one frame.
"""

from __future__ import annotations

import asyncio
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from orjson import dumps

from rejoinder.engine.host import dumps as dumps_any

from ...errors import ApiError
from ...http.endpoint import RequestContext, as_api_error, off_the_loop
from ...http.fields import boolean, choice, identifier, optional, unsupported
from ...http.replies import begin_turn
from ...http.sockets import Socket
from ...ledger.format.items import Json
from ...ledger.format.records import Response
from ...turns.admit.admission import Ticket
from ...turns.admit.draft import empty_response
from ...turns.request import AfterResponse
from ...turns.run import follow
from ...turns.stored.receipts import events_for
from ..parsing import parse_body
from ..sse import DONE
from .events import WIRE
from .parse import turn_request
from .socket_steering import Steering
from .unstored import Unstored

MOST_OPEN = 16
"""Requests that run or wait their turn on one socket."""

_EVENT_DATA = re.compile(rb"\ndata: (\{.*)")
_ERROR = b'{"type":"error"'


async def serve(socket: Socket) -> None:
    await _Session(socket).run()


class _Session:
    def __init__(self, socket: Socket) -> None:
        self._socket, self._replica = socket, socket.replica
        self._settings = socket.replica.settings
        self._unstored = Unstored(self._settings)
        self._lanes: defaultdict[str | None, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._open: dict[asyncio.Task[None], tuple[str | None, int]] = {}
        """The lane and the size of each request that has not ended."""
        self._steering = Steering(socket.replica, self._unstored)

    async def run(self) -> None:
        try:
            while (message := await self._socket.receive()) is not None:
                await self._take(message)
        finally:
            for task in self._open:
                task.cancel()
            await asyncio.gather(*self._open, return_exceptions=True)

    async def _take(self, message: bytes) -> None:
        lane, size = None, len(message)
        with ExitStack() as held:
            try:
                context = await self._socket.take_on(message, held)
                raw = await off_the_loop(size, parse_body, message, self._settings)
                lane = optional(_lane, raw.get("stream_id"), "stream_id")
                kinds = ("response.create", "response.steer")
                if choice(raw.get("type"), "type", kinds) == "response.steer":
                    async with self._steering.lock:
                        event, lane = await self._steering.take(context, raw, size)
                        return await self._send([dumps_any(event)], lane)
                self._check_room(size)
            except Exception as error:
                return await self._refuse(error, lane)
            task = asyncio.create_task(self._create(context, raw, size, lane))
            self._open[task] = lane, size
            task.add_done_callback(partial(self._closed, held.pop_all()))

    def _check_room(self, size: int) -> None:
        limit, held = self._settings.max_body_bytes, sum(size for _, size in self._open.values())
        if len(self._open) >= MOST_OPEN or held + size > limit:
            raise ApiError(
                "rate_limit_exceeded",
                f"A socket may have {MOST_OPEN} requests open, of {limit:,} bytes in all. "
                "Wait for one to end.",
            )

    def _closed(self, held: ExitStack, task: asyncio.Task[None]) -> None:
        held.close()
        lane, _ = self._open.pop(task)
        if all(lane != other for other, _ in self._open.values()):
            self._lanes.pop(lane, None)

    # response.create

    async def _create(
        self, context: RequestContext, raw: Json, size: int, lane: str | None
    ) -> None:
        async with self._lanes[lane]:
            try:
                await self._run_turn(context, raw, size, lane)
            except Exception as error:
                self._unstored.forget(raw.get("previous_response_id"))
                await self._refuse(error, lane)

    async def _run_turn(
        self, context: RequestContext, raw: Json, size: int, lane: str | None
    ) -> None:
        if raw.get("background"):
            raise unsupported("background", "background responses on a socket", "Leave it out.")
        request = await off_the_loop(size, turn_request, raw, context.caller, self._settings)
        request.stream = True
        size += self._unstored.resolve(request)
        if optional(boolean, raw.get("generate"), "generate") is False:
            ticket = Ticket(empty_response(request, self._replica.store.now()))
        else:
            ticket = await begin_turn(context, request)

        async def go_on() -> Ticket:
            """Continue `ended` on the same options, with nothing but its steers as new input."""
            nonlocal request, size
            request = replace(request, target=AfterResponse(ended.id.response), items=(), echo={})
            size = self._unstored.resolve(request)
            return await begin_turn(context, request)

        while True:
            async with self._steering.following(ticket.response, lane) as followed:
                ended, last = await self._relay(context, ticket, lane)
                if ended.broken:
                    self._unstored.forget(request.echo.get("previous_response_id"))
                elif not ended.store:
                    self._unstored.keep(request, ended, size)
                await self._send(last, lane)
            outcome = await self._steering.after(ended, followed, go_on)
            if not isinstance(outcome, Ticket):
                return await self._send([dumps_any(event) for event in outcome], lane)
            ticket = outcome

    async def _relay(
        self, context: RequestContext, ticket: Ticket, lane: str | None
    ) -> tuple[Response, list[bytes]]:
        """Send a turn's events, and return the ended response with the last batch unsent.

        The client may continue the response as soon as it has those, so it must be kept first.
        """
        replica, response, turn = self._replica, ticket.response, ticket.turn
        try:
            async for batch, _ in events_for(replica, context.caller, response, turn, WIRE):
                events = _EVENT_DATA.findall(bytes(batch))
                if batch.endswith(DONE):
                    events = [_with_status(event) for event in events]
                    break
                await self._send(events, lane)
        except asyncio.CancelledError:
            if turn and self._settings.cancel_on_disconnect and response.visible_to(context.caller):
                turn.cancel()
            raise
        return await follow.result(replica, response, turn), events

    # Sending.

    async def _refuse(self, error: Exception, lane: str | None) -> None:
        refusal = as_api_error(error)
        event = b'%b,"status":%d,%b' % (_ERROR, refusal.status, refusal.body()[1:])
        await self._send([event], lane)

    async def _send(self, events: Sequence[bytes], lane: str | None) -> None:
        if lane is not None:
            ending = b',"stream_id":%b}' % dumps(lane)
            events = [event[:-1] + ending for event in events]
        await self._socket.send(events)


def _lane(value: object, param: str) -> str:
    if len(lane := identifier(value, param)) > 256:
        raise ApiError("invalid_request", f"'{param}' is longer than 256 characters.", param=param)
    return lane


def _with_status(event: bytes) -> bytes:
    """On a socket every error has a status, that of a failed run too."""
    return (
        b'%b,"status":500%b' % (_ERROR, event[len(_ERROR) :]) if event.startswith(_ERROR) else event
    )
