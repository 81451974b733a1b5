"""Getting a command to the right node: connections, redirections, retries and durability."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from contextlib import suppress
from enum import IntEnum
from time import monotonic
from typing import Any, TypeVar

from ..base import StoreUnavailable
from ..urls import Address, RedisURL
from .connection import Connection, ErrorReply, ReplyLost, Unreachable, connect, pack
from .topology import topology_of

T = TypeVar("T")

_RETRY_SECONDS = 2.0
# Redirections and reloads of the script that are followed at once, with no pause.
_MOST_DETOURS = 5
# Longer than the second between syncs of `appendfsync everysec`, and shorter than the silence
# after which a connection is given up.
_WAIT_MILLISECONDS = 2000
_PASSING = {"LOADING", "TRYAGAIN", "CLUSTERDOWN", "MASTERDOWN", "BUSY", "READONLY", "UNBLOCKED"}
_ASKING = pack("ASKING")


class Lane(IntEnum):
    """A process has at most one connection to a node for each of these."""

    MAIN = 0
    DURABLE = 1
    """Writes that are followed by WAIT, which would hold up the reads behind it."""
    CONTROL = 2
    """Questions about the topology."""


class Client:
    def __init__(self, url: RedisURL, script: bytes, wait_replicas: int, wait_aof: bool) -> None:
        self.topology = topology_of(url)
        self._url = url
        self._load_script = pack("SCRIPT", "LOAD", script)
        self._wait_replicas = wait_replicas
        self._wait_aof = wait_aof
        self.waits = wait_aof or wait_replicas > 0
        self._write_lane = Lane.DURABLE if self.waits else Lane.MAIN
        self._connections: dict[tuple[Address, Lane], Connection] = {}
        self._tasks: dict[Hashable, asyncio.Task[Any]] = {}
        self._open = False

    async def open(self) -> None:
        self._open = True
        await self._refresh()
        if seconds := self.topology.refresh_seconds:
            self.repeat(self._refresh, seconds)

    async def close(self) -> None:
        self._open = False
        tasks = list(self._tasks.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        for connection in self._connections.values():
            connection.close()
        self._connections.clear()
        await asyncio.sleep(0)  # A transport closes its socket in the loop's next pass.

    def repeat(self, chore: Callable[[], Coroutine[Any, Any, None]], seconds: float) -> None:
        """Do a chore now and then, until closed. An outage is for callers to report."""

        async def forever() -> None:
            while True:
                await asyncio.sleep(seconds)
                with suppress(StoreUnavailable):
                    await chore()

        self._tasks[forever] = asyncio.create_task(forever())

    async def call(
        self, target: str | Address, command: bytes, *, writes: bool = False, once: bool = False
    ) -> Any:
        """Run a command on a node, or on the node that holds a key.

        With `once`, the command is not sent again if it may have been run already.
        """
        lane = self._write_lane if writes else Lane.MAIN
        deadline = monotonic() + _RETRY_SECONDS
        pause = 0.005
        importing, detours = None, 0
        while True:
            try:
                node = importing or (
                    self.topology.locate(target) if isinstance(target, str) else target
                )
                connection = self._connections.get((node, lane))
                if connection is None or connection.closed:
                    connection = await self._connect(node, lane)
                if importing:
                    connection.send(_ASKING).cancel()
                reply = await connection.send(command)
                if type(reply) is not ErrorReply:
                    if lane is Lane.DURABLE:
                        await self._confirm(connection)
                    return reply
                detours += 1
                if detours > _MOST_DETOURS:
                    raise Unreachable(f"Redis at {node} keeps answering {reply.code}.")
                importing = await self._recover(connection, target, reply, importing)
            except Unreachable as failure:
                if (once and isinstance(failure, ReplyLost)) or monotonic() > deadline:
                    raise
                importing, detours = None, 0
                await asyncio.sleep(pause)
                pause = min(2 * pause, 0.2)
                with suppress(Unreachable):  # The master may be well, though no Sentinel is.
                    await self._refresh()

    async def _recover(
        self,
        connection: Connection,
        target: str | Address,
        error: ErrorReply,
        importing: Address | None,
    ) -> Address | None:
        """Prepare to send a refused command again. Returns the node importing its key, if any."""
        code = error.code
        if code == "NOSCRIPT":
            try:
                loaded = await connection.send(self._load_script)
            except ReplyLost as lost:
                raise Unreachable(str(lost)) from None
            if not isinstance(loaded, ErrorReply):
                return importing
            error = loaded
        elif code in ("MOVED", "ASK") and isinstance(target, str):
            host, _, port = error.reason.split()[2].rpartition(":")
            node = Address(host or connection.address.host, int(port))
            if code == "ASK":
                return node
            self.topology.moved(target, node)
            return None
        elif code == "READONLY":
            # A name may lead to the new master by now.
            connection.close("became a read-only replica")
        raise _refusal(connection.address, error)

    async def _confirm(self, connection: Connection) -> None:
        node, wanted = connection.address, self._wait_replicas
        command = ("WAITAOF", 1) if self._wait_aof else ("WAIT",)
        reply = await connection.barrier(pack(*command, wanted, _WAIT_MILLISECONDS))
        if isinstance(reply, ErrorReply):
            raise StoreUnavailable(f"Redis at {node} did not confirm a write: {reply.reason}.")
        on_disk, replicas = reply if self._wait_aof else (True, reply)
        if not on_disk:
            raise StoreUnavailable(f"Redis at {node} did not sync a write to disk in time.")
        if replicas < wanted:
            raise StoreUnavailable(
                f"A write to Redis at {node} reached {replicas} of {wanted} replicas in time."
            )

    async def _refresh(self) -> None:
        async def ask(node: Address, command: bytes) -> Any:
            connection = self._connections.get((node, Lane.CONTROL))
            if connection is None or connection.closed:
                connection = await self._connect(node, Lane.CONTROL)
            return await connection.send(command)

        async def refresh() -> None:
            deposed = await self.topology.refresh(ask)
            for (node, _), connection in self._connections.items():
                if node == deposed:
                    connection.close("is no longer the master")

        await self._shared("refresh", refresh)

    async def _connect(self, node: Address, lane: Lane) -> Connection:
        url = self._url

        async def establish() -> Connection:
            if url.mode == "sentinel" and lane is Lane.CONTROL:
                connection = await connect(node, "sentinel", url.sentinel_login, url.tls)
            elif url.mode == "cluster":
                connection = await connect(node, "cluster", url.login, url.tls)
            else:
                connection = await connect(node, "standalone", url.login, url.tls, url.db)
                if node not in self.topology.masters():
                    connection.close()
            self._connections[node, lane] = connection
            return connection

        return await self._shared((node, lane), establish)

    async def _shared(self, name: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Do `work` once for all who want it at the same time, whichever of them is cancelled."""
        if self._open:
            task = self._tasks.get(name)
            if task is None or task.done():
                task = self._tasks[name] = asyncio.create_task(work())
                task.add_done_callback(lambda done: done.cancelled() or done.exception())
            await asyncio.wait([task])
            if not task.cancelled():
                result: T = task.result()
                return result
        raise StoreUnavailable("The store is not open.")


def _refusal(node: Address, error: ErrorReply) -> StoreUnavailable:
    if error.code == "OOM":
        return StoreUnavailable(f"Redis at {node} is full; raise its maxmemory, or keep less.")
    kind = Unreachable if error.code in _PASSING else StoreUnavailable
    return kind(f"Redis at {node} refused a command: {error.reason}.")
