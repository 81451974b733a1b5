"""One connection to one node, shared by any number of callers."""

from __future__ import annotations

import asyncio
import os
import ssl
from collections import deque
from collections.abc import Sequence
from time import monotonic
from typing import Any, cast

import hiredis

from ..base import StoreUnavailable
from ..text import encode
from ..urls import Address, Login, Mode

CONNECT_SECONDS = 2.0
# Silence is counted in ticks, not by the clock, so that a pause of this process is not blamed on
# Redis.
_TICK_SECONDS = 0.5
_SILENT_TICKS = 6
# Redis says nothing while it copies, logs and syncs a large write, so that earns extra ticks.
_BYTES_PER_TICK = 4 * 1024 * 1024
_BATCH, _CALM_PASSES, _GATHER_SECONDS = 24, 3, 0.008
_SCHEMES = {
    "standalone": "redis://",
    "sentinel": "redis+sentinel://",
    "cluster": "redis+cluster://",
}

Argument = str | bytes | int | float


class Unreachable(StoreUnavailable):
    """A fault that may pass. The command was not run."""


class ReplyLost(Unreachable):
    """The connection ended with the command under way. It may have been run."""


class ErrorReply(Exception):
    """An error from Redis. It is returned as a reply, not raised."""

    @property
    def code(self) -> str:
        return str(self).partition(" ")[0]

    @property
    def reason(self) -> str:
        """The message, without the arguments or the script position that Redis may add."""
        return str(self).partition(", with args")[0].partition(" script: ")[0].rstrip(".")


def pack(*arguments: Argument) -> bytes:
    try:
        packed: bytes = hiredis.pack_command(arguments)  # type: ignore[arg-type]
    except UnicodeEncodeError:
        return pack(*(encode(each) if isinstance(each, str) else each for each in arguments))
    return packed


def pairs(reply: Sequence[Any]) -> dict[bytes, Any]:
    return dict(zip(reply[::2], reply[1::2], strict=True))


class Connection(asyncio.Protocol):
    """Commands sent at about the same time leave in one write. Replies come in order.

    A caller owns only its future, so cancelling it disturbs nobody: its reply is read and dropped.
    """

    _transport: asyncio.Transport

    def __init__(self, address: Address) -> None:
        self.address = address
        self.closed = False
        self._loop = asyncio.get_running_loop()
        self._reader = hiredis.Reader(replyError=ErrorReply)
        self._outgoing: list[bytes] = []
        self._pending: deque[asyncio.Future[Any]] = deque()
        self._barrier: asyncio.Future[Any] | None = None
        self._watchdog: asyncio.TimerHandle | None = None
        self._silent_ticks = 0
        self._unsent = 0
        self._largest_write = 0

    def send(self, command: bytes) -> asyncio.Future[Any]:
        if self.closed:
            raise Unreachable(f"The connection to Redis at {self.address} was closed.")
        if not self._outgoing:
            self._loop.call_soon(self._gather, monotonic() + _GATHER_SECONDS)
        self._outgoing.append(command)
        reply = self._loop.create_future()
        self._pending.append(reply)
        return reply

    async def barrier(self, command: bytes) -> Any:
        """Run WAIT or WAITAOF for a write that has had its reply.

        Replies come in order, so a barrier that is still unanswered follows that write, and
        serves it too.
        """
        if self._barrier is None or self._barrier.done():
            if self.closed:
                raise ReplyLost(f"Redis at {self.address} went away before confirming a write.")
            self._barrier = self.send(command)
        return await asyncio.shield(self._barrier)

    def close(self, why: str = "was disconnected") -> None:
        if self.closed:
            return
        self.closed = True
        self._transport.abort()
        if self._watchdog:
            self._watchdog.cancel()
        self._outgoing.clear()
        while self._pending:
            reply = self._pending.popleft()
            if not reply.done():
                reply.set_exception(ReplyLost(f"Redis at {self.address} {why}."))
                reply.exception()  # A caller cancelled in this same pass will never look.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self.close("closed the connection")

    def data_received(self, data: bytes) -> None:
        self._silent_ticks = 0
        reader, pending = self._reader, self._pending
        reader.feed(data)
        try:
            while (value := reader.gets()) is not False:
                if not pending:
                    self.close(f"ended the connection: {value}")
                    return
                reply = pending.popleft()
                if not reply.done():
                    reply.set_result(value)
        except hiredis.ProtocolError:
            self.close("does not speak the Redis protocol")

    def _gather(self, deadline: float, seen: int = 0, calm: int = 0) -> None:
        """Under load, wait for the callers that are a few passes of the loop behind.

        Turns that share a write then go through each later stage together, with its code warm in
        the processor's caches, which is worth a sixth of their time. A lone caller never waits.
        """
        count = len(self._outgoing)
        calm = 0 if count > seen else calm + 1
        others = len(self._pending) > 1
        if others and count < _BATCH and calm < _CALM_PASSES and monotonic() < deadline:
            self._loop.call_soon(self._gather, deadline, count, calm)
        else:
            self._flush()

    def _flush(self) -> None:
        if self.closed or self._transport.is_closing():
            return
        data = b"".join(self._outgoing)
        if len(self._pending) == len(self._outgoing):  # All earlier writes are answered.
            self._largest_write = 0
        self._largest_write = max(self._largest_write, len(data))
        self._outgoing.clear()
        self._transport.write(data)
        if self._watchdog is None:
            self._silent_ticks = 0
            self._watchdog = self._loop.call_later(_TICK_SECONDS, self._tick)

    def _tick(self) -> None:
        self._watchdog = None
        if not self._pending:
            return
        # A large value that is still going out is progress too.
        unsent = self._transport.get_write_buffer_size()
        self._silent_ticks = 0 if unsent < self._unsent else self._silent_ticks + 1
        self._unsent = unsent
        if self._silent_ticks >= _SILENT_TICKS + self._largest_write // _BYTES_PER_TICK:
            self.close(f"did not answer for {self._silent_ticks * _TICK_SECONDS:g} seconds")
        else:
            self._watchdog = self._loop.call_later(_TICK_SECONDS, self._tick)


async def connect(
    address: Address, mode: Mode, login: Login, tls: ssl.SSLContext | None, db: int = 0
) -> Connection:
    """A connection, logged in, to a node that proved to be of the kind expected."""
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            _, connection = await asyncio.get_running_loop().create_connection(
                lambda: Connection(address), address.host, address.port, ssl=tls
            )
            try:
                await _greet(connection, mode, login, db)
            except BaseException:
                connection.close()
                raise
    except ssl.SSLCertVerificationError as error:
        raise StoreUnavailable(
            f"The certificate of Redis at {address} is not trusted "
            f"({error.verify_message.rstrip('.')}); "
            "check the host and ssl_ca_certs in the store URL."
        ) from None
    except (OSError, ReplyLost) as error:
        advice = "its TLS settings match the store URL" if tls else "does not require TLS (rediss)"
        raise Unreachable(
            f"Cannot reach Redis at {address} ({_cause(error)}); "
            f"check that it is running and {advice}."
        ) from None
    return connection


def _cause(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return f"no answer in {CONNECT_SECONDS:g} seconds"
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno).lower()
    return str(error).rstrip(".") or "it closed the connection"


async def _greet(connection: Connection, mode: Mode, login: Login, db: int) -> None:
    where = f"{'Sentinel' if mode == 'sentinel' else 'Redis'} at {connection.address}"
    credentials = ("AUTH", login.username or "default", login.password) if login != Login() else ()
    reply = await connection.send(pack("HELLO", 2, *credentials, "SETNAME", "rejoinder"))
    if isinstance(reply, ErrorReply):
        setting = "sentinel_password" if mode == "sentinel" else "the password"
        if reply.code == "NOAUTH":
            raise StoreUnavailable(f"{where} requires a password; give {setting} in the store URL.")
        if reply.code == "WRONGPASS":
            raise StoreUnavailable(f"{where} refused the login; check {setting} in the store URL.")
        if "unknown command" in reply.reason:
            raise StoreUnavailable(f"{where} lacks HELLO; use Redis or Valkey 7 or later.")
        raise Unreachable(f"{where} refused the connection: {reply.reason}.")

    hello = pairs(reply)
    version, actual = hello[b"version"].decode(), hello[b"mode"].decode()
    if int(version.partition(".")[0]) < 7:
        raise StoreUnavailable(f"{where} is version {version}; use Redis or Valkey 7 or later.")
    if actual != mode:
        raise StoreUnavailable(
            f"The server at {connection.address} runs in {actual} mode; "
            f"use a {_SCHEMES[actual]} store URL."
        )
    # A replica would serve stale reads. In a Cluster it redirects instead.
    if mode == "standalone" and hello[b"role"] != b"master":
        raise Unreachable(f"{where} is a read-only replica; the store must be the master.")
    if db and isinstance(reply := await connection.send(pack("SELECT", db)), ErrorReply):
        raise StoreUnavailable(f"{where} refused database {db}: {reply.reason}.")
