"""Whether a turn or a step costs more as its conversation, its call or the store grows."""

from __future__ import annotations

import random
from statistics import mean, median

from tests.support.redis import RedisServer

from . import rig
from .drive import (
    Connection,
    Json,
    chat,
    each,
    expect,
    pause,
    resident_bytes,
    resume,
    text_of,
    timed,
)


def _redis_bytes(redis: RedisServer) -> int:
    memory = redis.client.info("memory")
    return int(memory["used_memory"] - memory["mem_clients_normal"] - memory["mem_aof_buffer"])


async def _early_and_late(
    connection: Connection, old: Json, length: int
) -> tuple[list[float], list[float]]:
    """Milliseconds for the turns of new chats, and in alternation for those of an `old` one."""
    early, late = [], []
    for _ in range(10):
        young: Json = {}
        await chat(connection, 0, young)
        for n in range(1, length):
            early.append(1e3 * await timed(chat(connection, n, young)))
            late.append(1e3 * await timed(chat(connection, n, old)))
    return early, late


async def turns(count: int) -> None:
    with rig.redis() as redis, rig.rejoinder(redis.url, "chat") as ours:
        connection, half = await Connection.open(ours.port, "chat"), count // 2
        old: Json = {}
        sizes = [_redis_bytes(redis)]
        for n in range(1, count + 1):
            await chat(connection, n, old)
            if n % half == 0:
                sizes.append(_redis_bytes(redis))
        with rig.rejoinder(redis.url, "chat") as other:
            elsewhere = await Connection.open(other.port, "chat")
            for n in range(50):
                await chat(elsewhere, n, {})
            cold = await timed(chat(elsewhere, count, dict(old)))
        early, late = map(median, await _early_and_late(connection, old, 20))
    rows = [
        ["Turns 2 to 20, ms", early],
        [f"Turns past {count:,}, ms", late],
        ["Late over early", late / early],
        [f"Turn {count + 1:,} on a cold replica, ms", 1e3 * cold],
        ["Redis bytes a turn, first half", (sizes[1] - sizes[0]) / half],
        ["Redis bytes a turn, second half", (sizes[2] - sizes[1]) / half],
    ]
    rig.table(["A workflow's chat", "Figure"], rows)


async def summaries(count: int) -> None:
    with rig.redis() as redis, rig.rejoinder(redis.url, "small") as ours:
        connection = await Connection.open(ours.port, "small")
        old: Json = {}
        for n in range(count):
            await chat(connection, n, old)
        # A median would leave out the turns that write a summary.
        early, late = map(mean, await _early_and_late(connection, old, 50))
    rows = [
        ["Turns 2 to 50, ms", early],
        [f"Turns past {count:,}, ms", late],
        ["Late over early", late / early],
    ]
    rig.table(["An agent's chat", "Figure"], rows)


async def steps(most: int) -> None:
    async def per_step(count: int) -> float:
        async def call() -> None:
            response = await connection.turn(input=str(count))
            expect(text_of(response) == str(count * (count - 1)), response)

        return 1e6 * await timed(call()) / count

    with rig.redis() as redis, rig.rejoinder(redis.url, "steps") as ours:
        connection = await Connection.open(ours.port, "steps")
        pairs = [[await per_step(count) for count in (100, most)] for _ in range(7)]
    short, long = map(median, zip(*pairs, strict=True))
    rows = [[100, short, 1.0], [most, long, long / short]]
    rig.table(["Steps in the call", "µs a step", "Ratio"], rows)


async def paused(count: int) -> None:
    with rig.redis() as few, rig.redis() as many:
        with rig.rejoinder(many.url, "ask") as ours:
            answers = await each(ours.port, "ask", count // 10, pause)
            memory = resident_bytes(ours.pid)
            answers += await each(ours.port, "ask", count - count // 10, pause)
            grown = resident_bytes(ours.pid) - memory
        stored = _redis_bytes(many) / count
        with rig.rejoinder(few.url, "ask") as ours:
            small = await each(ours.port, "ask", 100, pause)
        # New processes, so that neither has anything cached.
        with rig.rejoinder(few.url, "ask") as first, rig.rejoinder(many.url, "ask") as second:
            connections = [await Connection.open(server.port, "ask") for server in (first, second)]
            times: list[list[float]] = [[], []]
            for pair in zip(small, random.Random(0).sample(answers, 100), strict=True):
                for connection, answer, found in zip(connections, pair, times, strict=True):
                    found.append(1e3 * await timed(resume(connection, answer)))
    rows = [
        [f"Server bytes a conversation, from {count // 10:,} to {count:,}", grown / (0.9 * count)],
        ["Redis bytes a conversation", stored],
        ["Resuming one of 100, ms", median(times[0])],
        [f"Resuming one of {count:,}, ms", median(times[1])],
        ["Ratio", median(times[1]) / median(times[0])],
    ]
    rig.table(["Paused conversations", "Figure"], rows)
