"""One connection to one node, shared by any number of callers.

One batch of commands is under way at a time, and those that come meanwhile make up the next. A
caller owns only its future, so cancelling it disturbs nobody. When the connection ends, the callers
in the batch learn that their commands may have run, and those in the queue that theirs have not.
"""

from __future__ import annotations

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

from redis import exceptions
from redis.asyncio.connection import DefaultParser

from ..base import StoreUnavailable
from ..rope import Data, Rope, join
from .connections import (
    CONNECT_SECONDS,
    REFUSALS,
    ReplyLost,
    Unreachable,
    new_connection,
    not_reached,
    reason,
)
from .urls import Address, RedisURL

# Silence is counted in ticks, not by the clock, so that a pause of this process is not blamed on
# Redis.
_TICK_SECONDS = 0.5
_SILENT_TICKS = 6
# Redis says nothing while it copies, logs and syncs a large write, so that earns extra ticks.
_BYTES_PER_TICK = 4 * 2**20
# A batch is sent at this many commands, after this many passes of the loop with no new one, or
# after this long, whichever comes first.
_BATCH, _CALM_PASSES, _GATHER_SECONDS = 24, 3, 0.008

Exchange = Callable[[Sequence[Data]], Awaitable[list[Any]]]
"""Sends commands and returns their replies, among which a refusal stands as an exception."""

Runner = Callable[[Exchange, list[Data], str | None], Awaitable[list[Any]]]
"""Gets the replies to a batch, given its commands and one of their keys."""


class Pipeline:
    def __init__(self, url: RedisURL, node: Address, run: Runner) -> None:
        self.node = node
        self.closed = False
        self._url, self._run = url, run
        self._loop = asyncio.get_running_loop()
        self._connection = new_connection(url, node, parser_class=partial(_Parser, self._heard))
        self._commands: list[Data] = []
        self._key: str | None = None
        self._queued: list[asyncio.Future[Any]] = []
        self._sent: list[asyncio.Future[Any]] = []
        self._has_work = asyncio.Event()
        self._patience: int | None = None
        """For how many ticks Redis may be silent. None while it has not been asked anything."""
        self._silent_ticks = 0
        self._watchdog = self._loop.call_later(_TICK_SECONDS, self._tick)
        self.task = self._loop.create_task(self._serve(), context=contextvars.Context())

    def send(self, command: Data, key: str | None = None) -> asyncio.Future[Any]:
        if self.closed:
            raise Unreachable(f"The connection to Redis at {self.node} was closed.")
        if not self._commands:
            self._has_work.set()
        self._commands.append(command)
        self._key = key or self._key
        self._queued.append(reply := self._loop.create_future())
        return reply

    def close(self, why: str) -> None:
        if not self.closed:
            self._end(Unreachable(f"Redis at {self.node} {why}."))
            self.task.cancel()

    def _end(self, error: StoreUnavailable) -> None:
        self.closed = True
        self._watchdog.cancel()
        _fail(self._sent, ReplyLost(str(error)))
        _fail(self._queued, error)
        self._commands = []

    async def _serve(self) -> None:
        try:
            await self._connect()
            while True:
                await self._has_work.wait()
                await self._gather()
                # If Redis hung up while idle, find out before sending: then no command is in doubt.
                if await self._connection.can_read():
                    raise exceptions.ConnectionError("it spoke unasked")
                await self._send_batch()
        except StoreUnavailable as error:
            self._end(error)
        except (exceptions.RedisError, OSError) as error:
            self._end(Unreachable(f"Redis at {self.node} was disconnected: {reason(error)}."))
        finally:
            self._end(Unreachable(f"The connection to Redis at {self.node} was closed."))
            with suppress(exceptions.RedisError):
                await self._connection.disconnect(nowait=True)

    async def _connect(self) -> None:
        try:
            async with asyncio.timeout(self._connection.socket_connect_timeout or CONNECT_SECONDS):
                await self._connection.connect()  # type: ignore[no-untyped-call]
        except (exceptions.RedisError, OSError) as error:
            raise not_reached(self._url, self.node, error) from None

    async def _gather(self) -> None:
        """Under load, wait for the callers that are a few passes of the loop behind.

        Turns that share a write then go through each later stage together, with its code warm in
        the processor's caches, which is worth a sixth of their time. A lone caller never waits.
        """
        deadline, calm = monotonic() + _GATHER_SECONDS, 0
        while 1 < (seen := len(self._commands)) < _BATCH and calm < _CALM_PASSES:
            await asyncio.sleep(0)
            calm = 0 if len(self._commands) > seen else calm + 1
            if monotonic() > deadline:
                return

    async def _send_batch(self) -> None:
        commands, key, self._sent = self._commands, self._key, self._queued
        self._commands, self._key, self._queued = [], None, []
        self._has_work.clear()
        try:
            replies = await self._run(self._exchange, commands, key)
        except StoreUnavailable as unconfirmed:
            return _fail(self._sent, unconfirmed)
        for future, reply in zip(self._sent, replies, strict=True):
            if not future.done():
                future.set_result(reply)
        self._sent = []

    async def _exchange(self, commands: Sequence[Data]) -> list[Any]:
        connection, replies = self._connection, []
        data = join(commands)
        self._patience = _SILENT_TICKS + len(data) // _BYTES_PER_TICK
        for part in data.slices() if isinstance(data, Rope) else [data]:
            self._silent_ticks = 0
            await connection.send_packed_command(part, check_health=False)
        for _ in commands:
            try:
                replies.append(await connection.read_response(disconnect_on_error=False))
            except REFUSALS as refusal:
                replies.append(refusal.with_traceback(None))
        self._patience = None
        return replies

    def _heard(self) -> None:
        self._silent_ticks = 0

    def _tick(self) -> None:
        self._silent_ticks += 1
        if self._patience is not None and self._silent_ticks > self._patience:
            self.close(f"did not answer for {self._patience * _TICK_SECONDS:g} seconds")
        else:
            self._watchdog = self._loop.call_later(_TICK_SECONDS, self._tick)


class _Parser(DefaultParser):  # type: ignore[misc,valid-type]
    """Reports each arrival of bytes, lest a long reply on a slow link be taken for silence."""

    def __init__(self, on_bytes: Callable[[], None], socket_read_size: int) -> None:
        super().__init__(socket_read_size)
        self._on_bytes = on_bytes

    async def read_from_socket(self) -> bool:
        await super().read_from_socket()
        self._on_bytes()
        return True


def _fail(futures: list[asyncio.Future[Any]], error: StoreUnavailable) -> None:
    for future in futures:
        if not future.done():
            future.set_exception(type(error)(*error.args))
            future.exception()  # Or asyncio would log it, if its caller is being cancelled.
    futures.clear()
