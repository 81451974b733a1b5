"""Many slow streams at once."""

from __future__ import annotations

import asyncio
import time

from . import rig
from .drive import DELTA, Connection, percentile, resident_bytes, share_of_a_core

SECONDS = 30
RAMP_SECONDS = 15


async def open_streams(count: int) -> None:
    rig.allow_many_sockets()
    gaps: list[float] = []

    async def client(port: int, delay: float, seconds: int) -> bool:
        await asyncio.sleep(delay)
        connection, deltas, last = await Connection.open(port, "deltas"), 0, 0.0
        async for chunk in connection.chunks(input=f"{seconds} 1000", stream=True):
            if DELTA in chunk:
                gaps.append(time.perf_counter() - last if deltas else 1.0)
                deltas, last = deltas + chunk.count(DELTA), time.perf_counter()
        connection.close()
        return deltas == seconds and b"event: response.completed" in chunk

    with rig.redis() as redis, rig.rejoinder(redis.url, "deltas") as ours:
        await asyncio.gather(*(client(ours.port, 0, 1) for _ in range(50)))
        idle, connections = resident_bytes(ours.pid), len(redis.client.client_list())
        delays = [RAMP_SECONDS * n / count for n in range(count)]
        clients = asyncio.gather(*(client(ours.port, delay, SECONDS) for delay in delays))
        await asyncio.sleep(RAMP_SECONDS + 3)
        busy = await share_of_a_core(ours.pid, 10)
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
    rig.table([f"{count:,} workflow streams", "Figure"], rows)
