"""Turns a second: against the floor and the peer, and on each kind of store."""

from __future__ import annotations

import sys
import time
from statistics import median

from tests.support.processes import Process, free_port

from . import rig
from .drive import DELTA, Connection, cpu_seconds, load, percentile

WORKLOADS = ("echo", "ask", "stream")
CLIENTS, SECONDS, ROUNDS = 32, 3, 15


def _floor(redis_url: str) -> Process:
    port = free_port()
    return Process([sys.executable, rig.HERE / "floor.py", str(port), redis_url], port)


async def _rate(port: int, workload: str, seconds: float = SECONDS) -> float:
    await load(port, workload, 2, 0.1)  # warm-up
    return (await load(port, workload, CLIENTS, seconds)).per_second


async def _peer_rate(workload: str) -> float:
    """In the faster of its two hosting modes, on its default file stores."""
    python, rates = rig.peer_python("agent-framework"), []
    for mode in ("native", "agent"):
        port, script = free_port(), rig.HERE / "peers" / "agent_framework_host.py"
        with (
            rig.scratch() as state,
            Process([python, script, str(port), workload, mode, state], port),
        ):
            rates.append(await _rate(port, workload, 2 * SECONDS))
    return max(rates)


async def floor(with_peer: bool = False) -> None:
    rows = []
    with rig.redis() as redis, _floor(redis.url) as bare, rig.rejoinder(redis.url) as ours:
        for workload in WORKLOADS:
            rates: dict[int, list[float]] = {bare.port: [], ours.port: []}
            for _ in range(ROUNDS):  # in turns, so that a slow spell hits both
                for port, found in rates.items():
                    redis.flush()
                    found.append(await _rate(port, workload, 1))
            least, rate = median(rates[bare.port]), median(rates[ours.port])
            rows.append([workload, rate, least, rate / least])
            if with_peer:
                rows[-1] += [peer := await _peer_rate(workload), rate / peer]
    header = ["Workload", "Rejoinder", "Floor", "Of the floor"]
    header += ["Peer", "Times the peer"] if with_peer else []
    rig.table(f"Per second, with {CLIENTS} clients", header, rows)


async def peer() -> None:
    await floor(with_peer=True)


async def _first_delta(port: int) -> list[float]:
    connection, times = await Connection.open(port, "stream"), []
    for _ in range(300):
        start, first = time.perf_counter(), None
        async for chunk in connection.chunks(input="go", stream=True):
            if first is None and DELTA in chunk:
                first = time.perf_counter() - start
        assert first is not None
        times.append(1e3 * first)
    connection.close()
    return times


async def latency() -> None:
    rows = []
    with rig.redis() as redis, _floor(redis.url) as bare, rig.rejoinder(redis.url) as ours:
        for workload in WORKLOADS:
            found = [await load(server.port, workload, 1, 2) for server in (ours, bare)]
            rows.append([workload, *(ms for each in found for ms in (each.p50_ms, each.p99_ms))])
        firsts = [await _first_delta(server.port) for server in (ours, bare)]
        rows.append(["first delta", *(percentile(ms, p) for ms in firsts for p in (0.5, 0.99))])
    rig.table("Milliseconds, with one client", ["", "p50", "p99", "Floor p50", "Floor p99"], rows)


async def stores() -> None:
    rows, costs = [], []
    for appendfsync in ("everysec", "always"):
        with rig.redis(appendfsync) as redis, rig.rejoinder(redis.url) as ours:
            rows.append([f"Redis, `appendfsync {appendfsync}`"])
            for workload in WORKLOADS:
                before = cpu_seconds(redis.pid), cpu_seconds(ours.pid)
                found = await load(ours.port, workload, CLIENTS, 2 * SECONDS)
                in_redis, in_server = (
                    1e6 * (cpu_seconds(process.pid) - start) / found.done
                    for process, start in zip((redis, ours), before, strict=True)
                )
                rows[-1].append(found.per_second)
                if appendfsync == "everysec":
                    costs.append([workload, in_server, in_redis, in_server / in_redis])
    with rig.scratch() as folder, rig.rejoinder(f"sqlite:///{folder}/bench.db") as ours:
        rows.append(["SQLite", *[await _rate(ours.port, workload) for workload in WORKLOADS]])
    rig.table(f"Per second by store, with {CLIENTS} clients", ["Store", *WORKLOADS], rows)
    header = ["Workload", "Server", "Redis", "Busy replicas that fill one Redis core"]
    rig.table("Microseconds of CPU each", header, costs)
