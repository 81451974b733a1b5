"""What every route shares: who is calling, and how a refusal or a reply is sent."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import orjson
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response as Reply
from starlette.types import Receive, Scope, Send

from rejoinder.engine import (
    Caller,
    CheckpointUnreadable,
    InvalidAnswer,
    InvalidInput,
    WorkflowChanged,
)
from rejoinder.engine.host import LaterFormat, VersionMissing, dumps

from ..errors import ApiError, quote
from ..ledger.reader import Outdated
from ..lifetime import Lifetime
from ..stores import StoreUnavailable
from ..turns import limits
from ..turns.replica import LocalTurn, Replica, log
from .auth import Auth
from .gateway import error_response
from .uploads import bounded, read_body

T = TypeVar("T")

_LARGE_BODY = 1_000_000


@dataclass(slots=True)
class RequestContext:
    """An authenticated HTTP request, and the replica that serves it."""

    replica: Replica
    auth: Auth
    caller: Caller
    request: Request
    turn: LocalTurn | None = None
    """The turn that this request has begun here, if any."""

    def path(self, name: str) -> str:
        return str(self.request.path_params[name])

    async def parsed(self, parse: Callable[[bytes], T]) -> T:
        body = await read_body(self.request, self.replica.settings.max_body_bytes)
        return await off_the_loop(len(body), parse, body)


async def off_the_loop(size: int, parse: Callable[..., T], *given: object) -> T:
    """A large body is parsed in a thread, or streams would stall and leases go unrenewed."""
    return parse(*given) if size <= _LARGE_BODY else await run_in_threadpool(parse, *given)


async def enter(replica: Replica, auth: Auth, request: Request) -> RequestContext:
    """Find out who is calling, and count the request. Every wire comes in through here."""
    caller = await auth.caller(request)
    if replica.settings.tenant_requests_per_minute:
        await limits.count_request(replica, caller.tenant)
    return RequestContext(replica, auth, caller, request)


Handler = Callable[[RequestContext], Awaitable[Reply]]


class Endpoint:
    def __init__(
        self, lifetime: Lifetime, auth: Auth, handler: Handler, *, public: bool = False
    ) -> None:
        self._lifetime, self._auth, self._handler, self.public = lifetime, auth, handler, public
        self.__name__ = handler.__name__

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        in_flight, replica, context = self._lifetime.in_flight, None, None
        request = bounded(scope, receive, self._lifetime.settings.max_body_bytes, in_flight)
        try:
            try:
                replica = await self._lifetime.started()
                replica.clients += 1
                if self.public:
                    context = RequestContext(replica, self._auth, Caller(), request)
                else:
                    context = await enter(replica, self._auth, request)
                reply = await self._handler(context)
            except Exception as error:
                reply = error_response(as_api_error(error))
            finally:
                if context is not None and context.turn is not None:
                    # A streamed or background turn has its input in memory until it ends.
                    in_flight.release_when(id(scope), context.turn.settled)
                else:
                    in_flight.release(id(scope))
            await reply(scope, receive, send)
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
        case VersionMissing() | LaterFormat():  # another replica may be able to serve it
            return ApiError("unavailable", str(error))
        case Outdated():
            return ApiError("not_found", str(error))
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


async def _no_route(request: Request, error: Exception) -> Reply:
    assert isinstance(error, HTTPException)
    what = f"{request.method[:10]} {quote(request.scope['path'])}"
    if error.status_code == 405:
        reply = error_response(ApiError("method_not_allowed", f"{what} is not allowed."))
        reply.headers.update(error.headers or {})
        return reply
    return error_response(ApiError("not_found", f"There is no route {what}."))


HANDLERS: Mapping[Any, Any] = {404: _no_route, 405: _no_route}


def json_reply(body: object) -> Reply:
    try:
        data = orjson.dumps(body)
    except orjson.JSONEncodeError:  # half a surrogate pair, in a name that the code chose
        data = dumps(body)
    return Reply(data, media_type="application/json")
