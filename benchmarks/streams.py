"""Many slow streams at once, and a model's stream passing through an agent."""

from __future__ import annotations

import asyncio
import re
import resource
import sys
import time

from tests.support.processes import Process, free_port

from . import rig
from .drive import DELTA, Connection, cpu_seconds, expect, percentile, resident_bytes

SECONDS = 30
RAMP_SECONDS = 15


async def open_streams(count: int = 5000) -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 2**17), most))
    gaps: list[float] = []

    async def client(port: int, delay: float, seconds: int) -> bool:
        await asyncio.sleep(delay)
        connection, deltas, last = await Connection.open(port, "slow"), 0, 0.0
        async for chunk in connection.chunks(input=str(seconds), stream=True):
            if DELTA in chunk:
                gaps.append(time.perf_counter() - last if deltas else 1.0)
                deltas, last = deltas + chunk.count(DELTA), time.perf_counter()
        connection.close()
        return deltas == seconds and b"event: response.completed" in chunk

    with rig.redis() as redis, rig.rejoinder(redis.url) as ours:
        await asyncio.gather(*(client(ours.port, 0, 1) for _ in range(50)))
        idle, connections = resident_bytes(ours.pid), len(redis.client.client_list())
        delays = [RAMP_SECONDS * n / count for n in range(count)]
        clients = asyncio.gather(*(client(ours.port, delay, SECONDS) for delay in delays))
        await asyncio.sleep(RAMP_SECONDS + 3)
        before = cpu_seconds(ours.pid)
        await asyncio.sleep(10)
        busy = (cpu_seconds(ours.pid) - before) / 10
        memory, at_peak = resident_bytes(ours.pid) - idle, len(redis.client.client_list())
        whole = await clients
    rows = [
        ["Dropped or incomplete", whole.count(False)],
        ["Server kB a stream", memory / count / 1000],
        ["Share of a core", busy],
        ["Seconds between deltas, p99", percentile(gaps, 0.99)],
        ["Redis connections with 50 streams", connections - 1],
        [f"Redis connections with {count:,}", at_peak - 1],
    ]
    rig.table(f"{count:,} open streams, a delta a second each", ["", "Figure"], rows)


async def agent() -> None:
    """Each delta is the time at which the model sent it, so its delay is read off on arrival."""

    async def client(port: int, path: bytes, start: float) -> list[float]:
        await asyncio.sleep(start)
        connection, delays = await Connection.open(port, "agent"), []
        async for chunk in connection.chunks(path, input="go", stream=True):
            now = time.time()
            sent = re.findall(rb'"(?:delta|content)":"([\d.]+) "', chunk)
            delays += [1e3 * (now - float(at)) for at in sent]
        connection.close()
        expect(len(delays) == 200, f"{len(delays)} deltas")
        return delays

    async def delays(port: int, path: bytes, clients: int) -> list[float]:
        found = await asyncio.gather(*(client(port, path, n / clients) for n in range(clients)))
        return [delay for each in found for delay in each]

    port, rows = free_port(), []
    url = f"http://127.0.0.1:{port}"
    with (
        rig.redis() as redis,
        Process([sys.executable, rig.HERE / "paced_model.py", str(port)], port),
        rig.rejoinder(redis.url, BENCH_MODEL_URL=url) as ours,
    ):
        await delays(ours.port, b"/responses", 1)  # warm-up
        for clients in (1, 32):
            direct, before = (
                await delays(port, b"/chat/completions", clients),
                cpu_seconds(ours.pid),
            )
            through = await delays(ours.port, b"/responses", clients)
            cpu = 1e6 * (cpu_seconds(ours.pid) - before) / len(through)
            rows.append(
                [
                    clients,
                    *(percentile(ms, p) for ms in (through, direct) for p in (0.5, 0.99)),
                    cpu,
                ]
            )
    header = ["Clients", "p50 ms", "p99 ms", "Direct p50", "Direct p99", "Server µs a delta"]
    rig.table("A delta's delay through an agent, at 50 a second", header, rows)
