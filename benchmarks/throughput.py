"""Turns a second: against the floor and the peer, and on each kind of store."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from statistics import median

from tests.support.processes import Process, Server

from . import rig
from .drive import CLIENTS, DELTA, WORKLOADS, Connection, cpu_seconds, load, percentile

_PEERS = rig.HERE / "peers"


async def _rates(
    servers: Sequence[Process], workload: str, rounds: int, seconds: float
) -> list[list[float]]:
    """Each round's rate for each server. They alternate, so that a slow spell hits them all."""
    for server in servers:
        await load(server.port, workload, 2, 0.1)  # warm-up
    return [
        [(await load(server.port, workload, CLIENTS, seconds)).per_second for server in servers]
        for _ in range(rounds)
    ]


def _compared(rounds: Sequence[Sequence[float]]) -> list[float]:
    """The medians of the first server's rate, of the best of the others, and of their ratio."""
    pairs = [(first, max(others)) for first, *others in rounds]
    return [*map(median, zip(*pairs, strict=True)), median(ours / other for ours, other in pairs)]


async def floor(rounds: int) -> None:
    rows = []
    with (
        rig.redis() as redis,
        rig.script("floor.py", redis.url) as bare,
        rig.rejoinder(redis.url, *WORKLOADS) as ours,
    ):
        for workload in WORKLOADS:
            redis.flush()
            rows.append([workload, *_compared(await _rates([ours, bare], workload, rounds, 0.5))])
    rig.table(["Workload", "Rejoinder", "Floor", "Of the floor"], rows)


@contextmanager
def _peer_hosts(workload: str) -> Iterator[list[Process]]:
    """Agent Framework's host, in each of its two modes."""
    python, script = rig.peer_python("agent-framework"), _PEERS / "agent_framework_host.py"
    with ExitStack() as stack:
        hosts = []
        for mode in ("native", "agent"):
            state = stack.enter_context(rig.scratch())
            hosts.append(stack.enter_context(rig.script(script, workload, mode, state, by=python)))
        yield hosts


async def _beside_the_peer(
    ours: Server, workloads: Sequence[str], rounds: int
) -> list[list[object]]:
    rows: list[list[object]] = []
    for workload in workloads:
        with _peer_hosts(workload) as hosts:
            rows.append([workload, *_compared(await _rates([ours, *hosts], workload, rounds, 2))])
    return rows


async def peer(rounds: int) -> None:
    with rig.redis() as redis, rig.rejoinder(redis.url, *WORKLOADS) as ours:
        rows = await _beside_the_peer(ours, WORKLOADS, rounds)
    rig.table(["Workload", "Rejoinder", "Peer", "Times the peer"], rows)


async def hosted(rounds: int) -> None:
    """The peer's own workflows, served by Rejoinder."""
    workloads = "echo", "ask"
    targets = [f"{_PEERS}/agent_framework_workflows.py:{workload}" for workload in workloads]
    with rig.redis() as redis, Server(*targets, store=redis.url) as ours:
        rows = await _beside_the_peer(ours, workloads, rounds)
    rig.table(["Workload", "Hosted by Rejoinder", "Peer", "Times the peer"], rows)


async def _first_deltas(port: int, seconds: float) -> list[float]:
    """The milliseconds to the first delta, of one stream after another."""
    connection, times = await Connection.open(port, "stream"), []
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline:
        chunks = connection.chunks(input="go", stream=True)
        arrivals = [time.perf_counter() async for chunk in chunks if DELTA in chunk]
        times.append(1e3 * (arrivals[0] - start))
    connection.close()
    return times


async def latency(seconds: int) -> None:
    rows = []
    with (
        rig.redis() as redis,
        rig.script("floor.py", redis.url) as bare,
        rig.rejoinder(redis.url, *WORKLOADS) as ours,
    ):
        for workload in WORKLOADS:
            found = [await load(server.port, workload, 1, seconds) for server in (ours, bare)]
            rows.append([workload, *(ms for each in found for ms in (each.p50_ms, each.p99_ms))])
        firsts = [await _first_deltas(server.port, seconds) for server in (ours, bare)]
        rows.append(["first delta", *(percentile(ms, p) for ms in firsts for p in (0.5, 0.99))])
    rig.table(["Workload", "p50, ms", "p99", "Floor p50", "Floor p99"], rows)


async def stores(seconds: int) -> None:
    rows, costs = [], []
    for appendfsync in ("everysec", "always"):
        with rig.redis(appendfsync) as redis, rig.rejoinder(redis.url, *WORKLOADS) as ours:
            rows.append([f"Redis, `appendfsync {appendfsync}`"])
            for workload in WORKLOADS:
                before = cpu_seconds(redis.pid), cpu_seconds(ours.pid)
                found = await load(ours.port, workload, CLIENTS, seconds)
                in_redis, in_server = (
                    1e6 * (cpu_seconds(process.pid) - start) / found.done
                    for process, start in zip((redis, ours), before, strict=True)
                )
                rows[-1].append(found.per_second)
                if appendfsync == "everysec":
                    costs.append([workload, in_server, in_redis, in_server / in_redis])
    with rig.scratch() as folder, rig.rejoinder(f"sqlite:///{folder}/bench.db", *WORKLOADS) as ours:
        loads = [await load(ours.port, workload, CLIENTS, seconds) for workload in WORKLOADS]
        rows.append(["SQLite", *(each.per_second for each in loads)])
    rig.table(["Store", *WORKLOADS], rows)
    rig.table(
        ["Workload", "Server, µs", "Redis, µs", "Busy replicas that fill a Redis core"], costs
    )
