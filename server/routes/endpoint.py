"""What every route shares: who is calling, and how a refusal or a reply is sent."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

import orjson
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from rejoinder.engine import (
    Caller,
    CheckpointUnreadable,
    InvalidAnswer,
    InvalidInput,
    WorkflowChanged,
)
from rejoinder.engine.host import VersionMissing, dumps

from ..gateway import bounded, error_response, read_body
from ..lifetime import Lifetime
from ..protocol.errors import ApiError, quote
from ..protocol.output import DONE
from ..protocol.parse import Page
from ..protocol.response import render_page
from ..stores import StoreUnavailable
from ..turns import quotas
from ..turns.follow import HANG_UP
from ..turns.replica import Replica, log


@dataclass(slots=True)
class Visit:
    """An authenticated request."""

    replica: Replica
    caller: Caller
    request: Request

    async def body(self) -> bytes:
        return await read_body(self.request, self.replica.settings.max_body_bytes)


Handler = Callable[[Visit], Awaitable[Response]]


class Endpoint:
    def __init__(self, lifetime: Lifetime, handler: Handler, *, public: bool = False) -> None:
        self._lifetime, self._handler, self.public = lifetime, handler, public
        self.__name__ = handler.__name__

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, replica = bounded(scope, receive, self._lifetime.settings.max_body_bytes), None
        try:
            replica = await self._lifetime.started()
            replica.clients += 1
            caller = Caller() if self.public else await replica.auth.caller(request)
            if replica.settings.tenant_requests_per_minute and not self.public:
                await quotas.count_request(replica, caller.tenant)
            response = await self._handler(Visit(replica, caller, request))
        except Exception as error:
            response = error_response(as_api_error(error))
        except BaseException:
            if replica is not None:
                replica.clients -= 1
            raise
        try:
            await response(scope, receive, send)
        finally:
            if replica is not None:
                replica.clients -= 1


def as_api_error(error: Exception) -> ApiError:
    match error:
        case ApiError():
            return error
        case InvalidAnswer(field=field):
            return ApiError(
                "invalid_answer", str(error), param=f"output.{field}" if field else "input"
            )
        case InvalidInput():
            return ApiError("invalid_request", str(error), param="input")
        case VersionMissing():
            return ApiError("unavailable", str(error))
        case WorkflowChanged():
            log.warning("%s", error, exc_info=error.__cause__)
            return ApiError("workflow_changed", str(error))
        case CheckpointUnreadable():
            log.error("A checkpoint cannot be read: %s", error)
            return ApiError("checkpoint_unreadable", f"The stored state cannot be read. {error}")
        case StoreUnavailable():
            log.warning("The store is unavailable: %s", error)
            return ApiError("unavailable", "The store is unavailable or full. Try again.")
    log.error("A request failed.", exc_info=error)
    return ApiError("server_error", "The server failed. Its log has the cause, under x-request-id.")


async def _no_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    what = f"{request.method[:10]} {quote(request.scope['path'])}"
    if error.status_code == 405:
        response = error_response(ApiError("method_not_allowed", f"{what} is not allowed."))
        response.headers.update(error.headers or {})
        return response
    hint = " This server speaks the Responses API: use POST /responses." if "chat" in what else ""
    return error_response(ApiError("not_found", f"There is no route {what}.{hint}"))


HANDLERS: Mapping[Any, Any] = {404: _no_route, 405: _no_route}


def json_response(body: object) -> Response:
    try:
        data = orjson.dumps(body)
    except orjson.JSONEncodeError:  # half a surrogate pair, in a name that the code chose
        data = dumps(body)
    return Response(data, media_type="application/json")


def unknown_cursor(after: str) -> ApiError:
    return ApiError("invalid_request", f"{quote(after)} is not in this list.", param="after")


def page_of(entries: list[dict[str, Any]], page: Page) -> Response:
    """One page of a list that is given oldest first."""
    if page.descending:
        entries = entries[::-1]
    if page.after is not None:
        at = next((n for n, entry in enumerate(entries) if entry["id"] == page.after), None)
        if at is None:
            raise unknown_cursor(page.after)
        entries = entries[at + 1 :]
    return json_response(render_page(entries[: page.limit], len(entries) > page.limit))


async def disconnected(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


class EventStream(Response):
    """Server-sent events, each batch in one write. It stops reading when the client has gone."""

    def __init__(
        self,
        replica: Replica,
        batches: AsyncIterator[bytes],
        on_drop: Callable[[], object] | None = None,
    ) -> None:
        self._replica, self._batches, self._on_drop = replica, batches, on_drop

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        replica = self._replica
        replica.streams += 1
        replica.metrics.open_streams.inc()
        tasks = [
            asyncio.create_task(self._send_all(send)),
            asyncio.create_task(disconnected(receive)),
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
        headers = [
            (b"content-type", b"text/event-stream; charset=utf-8"),
            (b"cache-control", b"no-cache, no-transform"),
            (b"x-accel-buffering", b"no"),
        ]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        async for batch in self._batches:
            if batch == HANG_UP:
                return  # with the body unfinished, the server breaks the connection
            more = not batch.endswith(DONE)
            await send({"type": "http.response.body", "body": batch, "more_body": more})
            if not more:
                return
        await send({"type": "http.response.body"})
