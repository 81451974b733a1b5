"""A WebSocket under the guards of an HTTP request, and within limits of its own.

Each message is authenticated by the headers of the handshake, and counts as a request. A socket
counts as one open stream. It is closed if it is idle, floods or stops reading; its turns go on.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack, suppress

from starlette.requests import Request
from starlette.types import Message, Receive, Scope, Send

from ..lifetime import Lifetime
from ..turns import limits
from ..turns.pacing.in_flight import FREE_BYTES, BytesInFlight
from ..turns.replica import Replica, log
from .auth import Auth
from .endpoint import RequestContext, as_api_error, enter
from .gateway import refuse_socket
from .uploads import too_large

MANY_FRAMES = "rejoinder.websocket.frames"
"""An ASGI extension of our own server, and its message: several text frames in one write."""

MESSAGES_A_SECOND, BURST = 50, 500
STALL_SECONDS = 30

_GOING_AWAY, _POLICY = 1001, 1008


class SocketEndpoint:
    def __init__(
        self, lifetime: Lifetime, auth: Auth, handler: Callable[[Socket], Awaitable[None]]
    ) -> None:
        self._lifetime, self._auth, self._handler = lifetime, auth, handler
        self.__name__ = handler.__name__

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await receive()
        handshake = Request({**scope, "type": "http", "method": "GET"}, _no_body)
        with ExitStack() as stack:
            try:
                replica = await self._lifetime.started()
                await enter(replica, self._auth, handshake)
                stack.enter_context(limits.stream_slot(replica))
            except Exception as error:
                return await refuse_socket(as_api_error(error), scope, receive, send)
            replica.metrics.open_streams.inc()
            stack.callback(replica.metrics.open_streams.dec)
            await send({"type": "websocket.accept"})
            socket = Socket(replica, self._auth, handshake, receive, send, self._lifetime.in_flight)
            await self._handler(socket)
            await socket.say_why()


async def _no_body() -> Message:
    return {"type": "http.request"}


class Socket:
    def __init__(
        self,
        replica: Replica,
        auth: Auth,
        handshake: Request,
        receive: Receive,
        send: Send,
        in_flight: BytesInFlight,
    ) -> None:
        self._in_flight = in_flight
        self.replica, self._auth, self._handshake = replica, auth, handshake
        self._receive, self._send = receive, send
        self._takes_many = MANY_FRAMES in (handshake.scope.get("extensions") or ())
        self._loop = asyncio.get_running_loop()
        self._idle_seconds = replica.settings.socket_idle_seconds
        self._stall_seconds = min(STALL_SECONDS, self._idle_seconds)
        self._allowance, self._heard = float(BURST), self._loop.time()
        self._busy = 0
        self._waiting: asyncio.Timeout | None = None
        self._ending: tuple[int, str] | None = None

    async def receive(self) -> bytes | None:
        """The next message, or None once the socket is to end."""
        await asyncio.sleep(0)  # messages that have come in together must not hold up the loop
        if self._ending is not None:
            return None
        try:
            async with asyncio.timeout(None) as self._waiting:
                self._set_deadline()
                message = await self._receive()
        except TimeoutError:
            self._waiting, seconds = None, f"{self._idle_seconds:g}"
            self._end(_GOING_AWAY, f"Idle for {seconds} seconds (socket_idle_seconds).")
            return None
        finally:
            self._waiting = None
        if message["type"] != "websocket.receive":
            return None
        now = self._loop.time()
        self._allowance = min(BURST, self._allowance + (now - self._heard) * MESSAGES_A_SECOND) - 1
        self._heard = now
        if self._allowance < 0:
            self._end(_POLICY, f"More than {MESSAGES_A_SECOND} messages a second.")
            return None
        return message.get("bytes") or (message.get("text") or "").encode()

    async def take_on(self, message: bytes, held: ExitStack) -> RequestContext:
        """Treat a message as a request. Until `held` is closed, the socket is not idle, a replica
        that drains waits for it, and its bytes count as in flight."""
        if len(message) > (limit := self.replica.settings.max_body_bytes):
            raise too_large(limit)
        self._count_busy(1)
        held.callback(self._count_busy, -1)
        context = await enter(self.replica, self._auth, self._handshake)
        if len(message) > FREE_BYTES:
            await self._in_flight.hold(held, len(message))
            held.callback(self._in_flight.release, held)
        return context

    async def send(self, texts: Sequence[bytes]) -> None:
        """Send each as a text frame. To a socket that is ending, nothing is sent."""
        if self._ending is not None or not texts:
            return
        try:
            async with asyncio.timeout(self._stall_seconds):
                if self._takes_many:
                    return await self._send({"type": MANY_FRAMES, "texts": texts})
                for text in texts:
                    await self._send({"type": "websocket.send", "text": text.decode()})
        except TimeoutError:
            self._end(_POLICY, f"Nothing was read for {self._stall_seconds:g} seconds.")
        except (OSError, RuntimeError):  # ASGI servers raise either once the socket has closed
            self._end(_GOING_AWAY, "The connection was lost.")

    async def say_why(self) -> None:
        if self._ending is not None:
            code, reason = self._ending
            log.info("A socket is closed: %s", reason)
            with suppress(OSError, RuntimeError):
                async with asyncio.timeout(1):
                    await self._send({"type": "websocket.close", "code": code, "reason": reason})

    def _count_busy(self, change: int) -> None:
        self._busy += change
        self.replica.clients += change
        self._set_deadline()

    def _end(self, code: int, reason: str) -> None:
        self._ending = self._ending or (code, reason)
        self._set_deadline()

    def _set_deadline(self) -> None:
        if self._waiting is not None and not self._waiting.expired():
            idle_at = None if self._busy else self._loop.time() + self._idle_seconds
            self._waiting.reschedule(0 if self._ending else idle_at)
