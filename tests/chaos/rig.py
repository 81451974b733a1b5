"""Redis, three replicas and nginx, and the faults that befall them."""

from __future__ import annotations

import asyncio
import json
import random
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from tests.support.nginx import Nginx
from tests.support.processes import Server
from tests.support.redis import RedisServer

from .history import Execution, Freeze, History

FAULTS = ("kill", "freeze", "drain", "redis")
LEASE_SECONDS = 2


class Rig:
    def __init__(self, folder: Path, history: History, *, fenced: bool) -> None:
        self._history, self._executions = history, folder / "executions"
        self.redis = RedisServer(folder / "redis", "appendfsync always")
        env = {
            "EXECUTIONS": str(self._executions),
            "UNFENCED": "" if fenced else "1",
            "REJOINDER_LEASE_SECONDS": str(LEASE_SECONDS),
            # Short enough that some turns finish in it, and others are handed over.
            "REJOINDER_DRAIN_SECONDS": "0.3",
            "REJOINDER_LOG_LEVEL": "warning",
        }
        app = Path(__file__).with_name("app.py")
        self.replicas = [Server(app, store=self.redis.url, env=env) for _ in range(3)]
        self.nginx = Nginx(folder / "nginx", [replica.port for replica in self.replicas])
        self._healing: dict[Server, asyncio.Task[None]] = {}
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(self.redis)
            for replica in self.replicas:
                stack.enter_context(replica.start(wait=False))
            for replica in self.replicas:
                replica.wait_ready()
            stack.enter_context(self.nginx)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    async def inflict(self, fault: str, chance: random.Random) -> None:
        """Begin a fault. Two replicas may be out at once, but never all three."""
        victim, seconds = chance.choice(self.replicas), chance.uniform(0, 3)
        if fault == "redis":
            self.redis.kill()
            await asyncio.sleep(seconds)
            await asyncio.to_thread(self.redis.start)
        else:
            if victim in self._healing:
                await self._healing[victim]
            if len(out := [task for task in self._healing.values() if not task.done()]) > 1:
                await asyncio.wait(out, return_when=asyncio.FIRST_COMPLETED)
            self._healing[victim] = asyncio.create_task(self._harm(victim, fault, seconds))
        self._history.faults.append(fault)

    async def healed(self) -> None:
        await asyncio.gather(*self._healing.values())

    async def _harm(self, replica: Server, fault: str, seconds: float) -> None:
        if not replica.running:
            self._history.surprises.append(f"a replica died by itself: {replica.output()[-500:]}")
        elif fault == "freeze":
            began = time.time()
            replica.freeze()
            await asyncio.sleep(LEASE_SECONDS + seconds)
            replica.thaw()
            self._history.freezes.append(Freeze(replica.pid, began, time.time()))
            return
        elif fault == "drain":
            await asyncio.to_thread(replica.stop)
        replica.kill()
        for tries_left in reversed(range(10)):
            try:
                await asyncio.to_thread(replica.start)
                return
            except RuntimeError:  # it does not start while Redis is down
                if not tries_left:
                    raise

    def leases(self) -> list[str]:
        """Those of unacknowledged turns too, which no client could ask about."""
        client = self.redis.client
        records = list(client.scan_iter("rejoinder:{*}", 1000))
        pipeline = client.pipeline(transaction=False)
        for record in records:
            pipeline.hkeys(record)
        found = zip(records, pipeline.execute(), strict=True)
        return [
            (key + name).decode() for key, names in found for name in names if name[:2] == b"l:"
        ]

    def executions(self) -> list[Execution]:
        return [Execution(**json.loads(line)) for line in self._executions.read_text().splitlines()]
