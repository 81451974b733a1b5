"""Getting a command to the right node: redirections, and what may be sent again."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

from redis import exceptions

from ..base import StoreUnavailable
from ..rope import Data
from .connections import REFUSALS, ReplyLost, Unreachable, pack, reason
from .pipeline import Pipeline
from .replicas import Durability, Replicas
from .topology import topology_of
from .urls import Address, RedisURL

_RETRY_SECONDS = 2.0
_COUNT_SECONDS = 1.0
# Redirections and reloads of the script that are followed at once, with no pause.
_MOST_DETOURS = 5
_PASSING = {"LOADING", "TRYAGAIN", "CLUSTERDOWN", "MASTERDOWN", "BUSY", "READONLY", "UNBLOCKED"}
_ASKING = pack("ASKING")


class Router:
    def __init__(self, url: RedisURL, script: bytes, durability: Durability) -> None:
        self.topology = topology_of(url)
        self._url, self._durability = url, durability
        self._load_script = pack("SCRIPT", "LOAD", script)
        # Where writes must wait for longer than reads, they get a pipeline of their own.
        self._strict_writes = bool(durability.disk or durability.replicas)
        self._pipelines: dict[tuple[Address, bool], Pipeline] = {}
        self._replicas: dict[Address, Replicas] = {}
        self._chores: list[asyncio.Task[None]] = []
        self._refreshing: asyncio.Task[None] | None = None
        self._open = False

    async def open(self) -> None:
        self._open = True
        await self.topology.refresh()
        if seconds := self.topology.refresh_seconds:
            self.repeat(self._refresh, seconds)
        if self.topology.redirects:  # A lone master is never idle: every sweep reads from it.
            self.repeat(self._count_replicas, _COUNT_SECONDS)

    async def close(self) -> None:
        self._open = False
        tasks = [*self._chores, *filter(None, [self._refreshing])]
        for task in tasks:
            task.cancel()
        for pipeline in self._pipelines.values():
            pipeline.close("was disconnected")
            tasks.append(pipeline.task)
        await asyncio.gather(*tasks, return_exceptions=True)
        self._pipelines.clear()
        self._chores.clear()
        await self.topology.close()
        await asyncio.sleep(0)  # A transport closes its socket in the loop's next pass.

    def repeat(self, chore: Callable[[], Coroutine[Any, Any, None]], seconds: float) -> None:
        """Do a chore now and then, until closed. An outage is for callers to report."""

        async def forever() -> None:
            while True:
                await asyncio.sleep(seconds)
                with suppress(StoreUnavailable):
                    await chore()

        self._chores.append(asyncio.create_task(forever()))

    async def call(
        self, target: str | Address, command: Data, *, writes: bool = False, once: bool = False
    ) -> Any:
        """Run a command on a node, or on the node that holds a key.

        With `once`, the command is not sent again if it may have been run already.
        """
        strict = writes and self._strict_writes
        deadline = monotonic() + _RETRY_SECONDS
        pause, detours = 0.005, 0
        node = redirection = None
        while True:
            try:
                if isinstance(target, str):
                    key, node = target, node if redirection else self.topology.locate(target)
                else:
                    key, node = None, target
                assert node is not None
                pipeline = self._pipelines.get((node, strict))
                if pipeline is None or pipeline.closed:
                    pipeline = self._connect(node, strict)
                if type(redirection) is exceptions.AskError:
                    pipeline.send(_ASKING).cancel()
                reply = await pipeline.send(command, key)
                if not isinstance(reply, REFUSALS):
                    return reply
                detours += 1
                if detours > _MOST_DETOURS:
                    raise Unreachable(f"Redis at {node} keeps answering {reply.status_code}.")
                if isinstance(reply, exceptions.AskError) and key is not None:
                    redirection, node = reply, Address(reply.host or node.host, reply.port)
                    if isinstance(reply, exceptions.MovedError):
                        await self.topology.moved(reply)
                else:
                    await self._recover(pipeline, reply)
            except Unreachable as failure:
                if (once and isinstance(failure, ReplyLost)) or monotonic() > deadline:
                    raise
                redirection, detours = None, 0
                await asyncio.sleep(pause)
                pause = min(2 * pause, 0.2)
                with suppress(Unreachable):  # The master may be well, though no Sentinel is.
                    await self._refresh(node)

    async def _count_replicas(self) -> None:
        """Any command brings a master's count up to date. See replicas.py."""
        calls = (self.call(node, pack("TIME")) for node in self.topology.masters())
        await asyncio.gather(*calls, return_exceptions=True)  # Callers report a node that is down.

    async def _recover(self, pipeline: Pipeline, refusal: exceptions.RedisError) -> None:
        """Prepare to send a refused command again, or raise."""
        if isinstance(refusal, exceptions.NoScriptError):
            try:
                refusal = await pipeline.send(self._load_script)
            except ReplyLost as lost:
                raise Unreachable(str(lost)) from None
            if not isinstance(refusal, REFUSALS):
                return
        elif isinstance(refusal, exceptions.ReadOnlyError):
            pipeline.close("became a read-only replica")  # Its host name may have moved on.
        node = pipeline.node
        if isinstance(refusal, exceptions.OutOfMemoryError):
            raise StoreUnavailable(f"Redis at {node} is full; raise its maxmemory, or keep less.")
        kind = Unreachable if refusal.status_code in _PASSING else StoreUnavailable
        raise kind(f"Redis at {node} refused a command: {reason(refusal)}.")

    def _connect(self, node: Address, strict: bool) -> Pipeline:
        if not self._open:
            raise StoreUnavailable("The store is not open.")
        replicas = self._replicas.setdefault(node, Replicas(node, self.topology, self._durability))
        pipeline = Pipeline(self._url, node, partial(replicas.run, strict=strict))
        self._pipelines[node, strict] = pipeline
        return pipeline

    async def _refresh(self, suspect: Address | None = None) -> None:
        """Look at the topology, once for all who want that at the same time."""
        if not self._open:
            raise StoreUnavailable("The store is not open.")
        task = self._refreshing
        if task is None or task.done():
            task = self._refreshing = asyncio.create_task(self._leave_deposed(suspect))
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.wait([task], timeout=_RETRY_SECONDS)
        if task.done() and not task.cancelled():
            task.result()

    async def _leave_deposed(self, suspect: Address | None) -> None:
        before = {node for node, _ in self._pipelines}
        await self.topology.refresh(suspect)
        deposed = before.difference(self.topology.masters())
        for (node, _), pipeline in self._pipelines.items():
            if node in deposed:
                pipeline.close("is no longer the master")
