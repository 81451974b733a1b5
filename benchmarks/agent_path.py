"""A model's stream passing through an agent: beside a bare relay, in a crowd, and past capacity."""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from statistics import median
from typing import NamedTuple

from tests.support.processes import Process, Server

from . import rig
from .drive import (
    Connection,
    Refused,
    cpu_seconds,
    expect,
    peak_bytes,
    percentile,
    resident_bytes,
    share_of_a_core,
)

_SENT = re.compile(rb'"delta":"([\d.]+) ')
_DELTAS, _GAP_MS = 100, 20
_RAMP_SECONDS = 0.3


@contextmanager
def _served(**env: str) -> Iterator[tuple[Server, str]]:
    """Rejoinder on Redis, and the URL of its agent's model."""
    rig.allow_many_sockets()
    with rig.redis() as redis, rig.script("paced_model.py") as model:
        url = f"http://127.0.0.1:{model.port}"
        with rig.rejoinder(redis.url, "agent", "echo", BENCH_MODEL_URL=url, **env) as ours:
            yield ours, url


class _Arrivals(NamedTuple):
    delays: list[float]
    """Each delta's way from the model to the client, in milliseconds."""
    first: float
    last: float


async def _turn(port: int, deltas: int, pace: str, start: float = 0) -> _Arrivals:
    """One stream from paced_model.py, each of whose deltas holds the time at which it was sent."""
    await asyncio.sleep(start)
    connection, delays, chunk = await Connection.open(port, "agent"), [], b""
    completed, rest, first, now = False, b"", 0.0, 0.0
    try:
        async for chunk in connection.chunks(input=f"{deltas} {pace}", stream=True):
            now = time.time()
            data = rest + chunk  # A very large batch is cut anywhere.
            whole, _, rest = data.rpartition(b"\n")
            delays += [1e3 * (now - float(at)) for at in _SENT.findall(whole)]
            if delays and not first:
                first = now
            completed = completed or b"event: response.completed" in whole
    finally:
        connection.close()
    expect(len(delays) == deltas, f"{len(delays)} deltas of {deltas}, then {chunk[-300:]!r}")
    expect(completed, chunk[-300:])
    return _Arrivals(delays, first, now)


async def _warm_up(port: int) -> None:
    for _ in range(5):
        await _turn(port, 20, "1")


async def _round(server: Process, clients: int) -> tuple[float, float, float]:
    """Microseconds of CPU for a delta, and the median and 99th percentile of their delays."""
    before, starts = cpu_seconds(server.pid), (_RAMP_SECONDS * n / clients for n in range(clients))
    turns = await asyncio.gather(*(_turn(server.port, _DELTAS, str(_GAP_MS), s) for s in starts))
    delays = [delay for turn in turns for delay in turn.delays]
    cpu = 1e6 * (cpu_seconds(server.pid) - before) / len(delays)
    return cpu, percentile(delays, 0.5), percentile(delays, 0.99)


async def agent(rounds: int) -> None:
    rows = []
    with _served() as (ours, url), rig.script("relay.py", url) as relay:
        await asyncio.gather(_warm_up(ours.port), _warm_up(relay.port))
        for clients in (1, 32, 200):
            found = [
                (*await _round(ours, clients), *await _round(relay, clients))
                for _ in range(rounds if clients > 1 else 1)
            ]
            cpu, p50, p99, relay_cpu, *relay_delays = map(median, zip(*found, strict=True))
            ratio = median(each[0] / each[3] for each in found)
            rows.append([clients, cpu, relay_cpu, ratio, p50, p99, *relay_delays])
    header = ["Clients", "µs a delta", "Relay", "Times the relay"]
    rig.table([*header, "Delay p50, ms", "p99", "Relay p50", "Relay p99"], rows)


async def _stream_many(
    port: int, count: int, ramp: float, deltas: int, gap_ms: int
) -> dict[str, float]:
    """Start streams evenly over `ramp` seconds. Each must be whole, or be refused with a 503."""
    delays: list[float] = []
    changes: list[tuple[float, int]] = []  # when a stream opens (+1) or ends (-1)

    async def client(start: float) -> None:
        try:
            arrivals = await _turn(port, deltas, str(gap_ms), start)
        except Refused as refusal:
            expect(b"http/1.1 503" in refusal.head and b"retry-after" in refusal.head, refusal)
        else:
            delays.extend(arrivals.delays)
            changes.extend([(arrivals.first, +1), (arrivals.last, -1)])

    await asyncio.gather(*(client(ramp * n / count) for n in range(count)))
    whole = len(delays) // deltas
    return {
        "Offered": count,
        "Whole": whole,
        "Refused with 503": count - whole,
        "Most at once": max(accumulate(change for _, change in sorted(changes))),
        "Delay p50, ms": percentile(delays, 0.5),
        "Delay p99, ms": percentile(delays, 0.99),
    }


async def crowd(count: int) -> None:
    """They begin at 200 a second, with a delta a second, and last until all have run for ten."""
    ramp = count / 200
    with _served() as (ours, _):
        await _warm_up(ours.port)
        idle = resident_bytes(ours.pid)
        streams = asyncio.create_task(_stream_many(ours.port, count, ramp, round(ramp) + 12, 1000))
        await asyncio.sleep(ramp + 1)
        busy, memory = await share_of_a_core(ours.pid, 10), resident_bytes(ours.pid) - idle
        found = await streams
    found |= {"Server kB a stream": memory / count / 1000, "Share of a core": busy}
    rig.table(["Agent streams", "Figure"], found.items())


async def overload(a_second: int) -> None:
    """New streams of five seconds keep coming for ten, at more than one core can carry."""
    with _served() as (ours, _):
        await _warm_up(ours.port)
        found = await _stream_many(ours.port, 10 * a_second, 10, 5000 // _GAP_MS, _GAP_MS)
    rig.table([f"{a_second} new streams a second", "Figure"], found.items())


async def memory(megabytes: int) -> None:
    """Each on a new server, as the rise of its peak."""

    async def from_a_model(port: int, size: int, width: int) -> None:
        await _turn(port, size // width, f"0 {width}")

    async def said_back(port: int, size: int, line: str = "x", stream: bool = True) -> None:
        connection = await Connection.open(port, "echo")
        reply = await connection.post(input=line * (size // len(line.encode())), stream=stream)
        expect(len(reply) > size and b'"status":"failed"' not in reply, reply[-500:])
        expect(not stream or b"event: response.completed" in reply, reply[-500:])
        connection.close()

    encrypted = {"REJOINDER_ENCRYPTION_KEYS": "k" * 43}
    cases = [
        ("From a model, in deltas of 1 kB", 1, partial(from_a_model, width=1000), {}),
        ("From a model, in deltas of 20 bytes", 1, partial(from_a_model, width=20), {}),
        ("Said back, streamed", 1, said_back, {}),
        ("The same, with emoji", 1, partial(said_back, line="x" * 96 + "😀"), {}),
        ("Said back, streamed", 3, said_back, {}),
        ("The same, encrypted", 3, said_back, encrypted),
        ("Said back, not streamed", 3, partial(said_back, stream=False), {}),
    ]
    rows = []
    for name, times, case, env in cases:
        with _served(**env) as (ours, _):
            await _warm_up(ours.port)
            size, before = times * megabytes, resident_bytes(ours.pid)
            await case(ours.port, size * 1_000_000)
            rise = (peak_bytes(ours.pid) - before) / 1e6
        rows.append([name, size, rise, rise / size])
    rig.table(["Reply", "MB", "Server, MB", "Times its size"], rows)
