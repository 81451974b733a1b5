"""A model's stream passing through an agent: beside a bare relay, in a crowd, and past capacity."""

from __future__ import annotations

import asyncio
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median

from tests.support.processes import Process, Server, free_port

from . import rig
from .drive import Connection, Refused, cpu_seconds, expect, peak_bytes, percentile, resident_bytes

_SENT = re.compile(rb'"delta":"([\d.]+) ')
_DELTAS, _GAP_MS, _ROUNDS = 100, 20, 5
_RAMP_SECONDS = 0.3


@contextmanager
def _served(**env: str) -> Iterator[tuple[Server, str]]:
    """Rejoinder on Redis, and the URL of its agent's model."""
    rig.allow_many_sockets()
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with (
        rig.redis() as redis,
        Process([sys.executable, rig.HERE / "paced_model.py", str(port)], port),
        rig.rejoinder(redis.url, BENCH_MODEL_URL=url, **env) as ours,
    ):
        yield ours, url


async def _turn(port: int, deltas: int, pace: str, start: float = 0) -> list[float]:
    """Each delta's delay in milliseconds: a delta is the time at which the model sent it."""
    await asyncio.sleep(start)
    connection, delays, chunk = await Connection.open(port, "agent"), [], b""
    completed, rest = False, b""
    try:
        async for chunk in connection.chunks(input=f"{deltas} {pace}", stream=True):
            now = time.time()
            data = rest + chunk  # A very large batch is cut anywhere.
            whole, _, rest = data.rpartition(b"\n")
            delays += [1e3 * (now - float(at)) for at in _SENT.findall(whole)]
            completed = completed or b"event: response.completed" in whole
    finally:
        connection.close()
    expect(len(delays) == deltas, f"{len(delays)} deltas of {deltas}, then {chunk[-300:]!r}")
    expect(completed, chunk[-300:])
    return delays


async def _warm_up(port: int) -> None:
    for _ in range(5):
        await _turn(port, 20, "1")


async def _round(server: Process, clients: int) -> tuple[float, float, float]:
    """Microseconds of CPU for a delta, and the median and 99th percentile of their delays."""
    before, starts = cpu_seconds(server.pid), (_RAMP_SECONDS * n / clients for n in range(clients))
    turns = await asyncio.gather(*(_turn(server.port, _DELTAS, str(_GAP_MS), s) for s in starts))
    delays = [delay for turn in turns for delay in turn]
    cpu = 1e6 * (cpu_seconds(server.pid) - before) / len(delays)
    return cpu, percentile(delays, 0.5), percentile(delays, 0.99)


async def agent(*clients: int) -> None:
    rows, port = [], free_port()
    with (
        _served() as (ours, url),
        Process([sys.executable, rig.HERE / "relay.py", str(port), url], port) as relay,
    ):
        await asyncio.gather(_warm_up(ours.port), _warm_up(relay.port))
        for count in clients or (1, 32, 200):
            rounds = [
                (*await _round(ours, count), *await _round(relay, count))
                for _ in range(_ROUNDS if count > 1 else 1)
            ]
            cpu, p50, p99, least, *delays = map(median, zip(*rounds, strict=True))
            ratio = median(found[0] / found[3] for found in rounds)
            rows.append([count, cpu, least, ratio, p50, p99, *delays])
    header = ["Clients", "µs a delta", "Relay", "Times the relay"]
    header += ["Delay p50, ms", "p99", "Relay p50", "Relay p99"]
    rig.table(f"Through an agent, {_DELTAS} deltas at {1000 // _GAP_MS} a second", header, rows)


async def _stream_many(port: int, count: int, ramp: float, deltas: int, gap_ms: int) -> list[float]:
    """The delays of the streams that were admitted. One that is cut short stops the run."""

    async def client(start: float) -> list[float]:
        try:
            return await _turn(port, deltas, str(gap_ms), start)
        except Refused as refusal:
            expect(b"http/1.1 503" in refusal.head and b"retry-after" in refusal.head, refusal)
            return []

    turns = await asyncio.gather(*(client(ramp * n / count) for n in range(count)))
    return [delay for turn in turns for delay in turn]


async def crowd(count: int = 3000) -> None:
    """They begin at 200 a second, and all are open together for ten seconds."""
    ramp = count / 200
    seconds = round(ramp) + 12
    with _served() as (ours, _):
        await _warm_up(ours.port)
        idle = resident_bytes(ours.pid)
        streams = asyncio.create_task(_stream_many(ours.port, count, ramp, seconds, 1000))
        await asyncio.sleep(ramp + 1)
        before = cpu_seconds(ours.pid)
        await asyncio.sleep(10)
        busy, memory = (cpu_seconds(ours.pid) - before) / 10, resident_bytes(ours.pid) - idle
        delays = await streams
    rows = [
        ["Whole streams", len(delays) // seconds],
        ["Server kB a stream", memory / count / 1000],
        ["Share of a core", busy],
        ["Delay p50, ms", percentile(delays, 0.5)],
        ["Delay p99, ms", percentile(delays, 0.99)],
    ]
    rig.table(f"{count:,} agent streams at once, a delta a second each", ["", "Figure"], rows)


async def overload(a_second: int = 400) -> None:
    """New streams of five seconds keep coming for ten, at more than one core can carry."""
    count, deltas = 10 * a_second, 5000 // _GAP_MS
    with _served() as (ours, _):
        await _warm_up(ours.port)
        delays = await _stream_many(ours.port, count, 10, deltas, _GAP_MS)
    whole = len(delays) // deltas
    row = [count, whole, count - whole, percentile(delays, 0.5), percentile(delays, 0.99)]
    header = ["Offered", "Whole", "Refused with 503", "Delay p50, ms", "p99"]
    rig.table(f"{a_second} new agent streams a second", header, [row])


async def memory() -> None:
    """Each on a new server, as the rise of its peak."""

    async def said_back(port: int, size: int, **fields: bool) -> None:
        connection = await Connection.open(port, "echo")
        reply = await connection.post(input="x" * size, **fields)
        expect(len(reply) > size and b'"status":"failed"' not in reply, reply[-500:])
        expect(not fields or b"event: response.completed" in reply, reply[-500:])
        connection.close()

    cases = [
        ("From a model, in 10,000 deltas", 10, lambda port: _turn(port, 10_000, "0 1000")),
        ("Said back, streamed", 10, lambda port: said_back(port, 10_000_000, stream=True)),
        ("Said back, streamed", 30, lambda port: said_back(port, 30_000_000, stream=True)),
        ("The same, encrypted", 30, lambda port: said_back(port, 30_000_000, stream=True)),
        ("Said back, whole", 30, lambda port: said_back(port, 30_000_000)),
    ]
    rows = []
    for name, megabytes, case in cases:
        keys = {"REJOINDER_ENCRYPTION_KEYS": "k" * 43} if "encrypted" in name else {}
        with _served(**keys) as (ours, _):
            await _warm_up(ours.port)
            before = resident_bytes(ours.pid)
            await case(ours.port)
            rise = (peak_bytes(ours.pid) - before) / 1e6
        rows.append([name, megabytes, rise, rise / megabytes])
    rig.table("Memory for a large reply", ["Reply", "MB", "Server, MB", "Times its size"], rows)
