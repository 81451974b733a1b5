"""Whether a turn or a step costs more as its conversation, its call or the store grows."""

from __future__ import annotations

import asyncio
import random
from statistics import median

from tests.support.redis import RedisServer

from . import rig
from .drive import Connection, Json, chat, expect, pause, resident_bytes, resume, text_of, timed


def _redis_bytes(redis: RedisServer) -> int:
    memory = redis.client.info("memory")
    return int(memory["used_memory"] - memory["mem_clients_normal"] - memory["mem_aof_buffer"])


async def turns() -> None:
    with rig.redis() as redis, rig.rejoinder(redis.url) as ours:
        connection = await Connection.open(ours.port, "chat")
        old: Json = {}
        sizes = [_redis_bytes(redis)]
        for n in range(2000):
            await chat(connection, n, old)
            if n % 1000 == 999:
                sizes.append(_redis_bytes(redis))
        with rig.rejoinder(redis.url) as other:
            elsewhere = await Connection.open(other.port, "chat")
            for n in range(50):
                await chat(elsewhere, n, {})
            cold = await timed(chat(elsewhere, 2000, dict(old)))
        # Early and late turns alternate, so that both meet the same machine.
        early, late = [], []
        for _ in range(10):
            young: Json = {}
            await chat(connection, 0, young)
            for n in range(1, 20):
                early.append(await timed(chat(connection, n, young)))
                late.append(await timed(chat(connection, n, old)))
    rows = [
        ["Turns 2 to 20, ms", 1e3 * median(early)],
        ["Turns past 2,000, ms", 1e3 * median(late)],
        ["Late over early", median(late) / median(early)],
        ["Turn 2,001 on a cold replica, ms", 1e3 * cold],
        ["Redis bytes a turn, first thousand", (sizes[1] - sizes[0]) / 1000],
        ["Redis bytes a turn, second thousand", (sizes[2] - sizes[1]) / 1000],
    ]
    rig.table("A chat of 2,000 turns", ["", "Figure"], rows)


async def steps() -> None:
    async def per_step(count: int) -> float:
        async def call() -> None:
            response = await connection.turn(input=str(count))
            expect(text_of(response) == str(count * (count - 1)), response)

        return 1e6 * await timed(call()) / count

    with rig.redis() as redis, rig.rejoinder(redis.url) as ours:
        connection = await Connection.open(ours.port, "steps")
        pairs = [[await per_step(count) for count in (100, 3000)] for _ in range(7)]
    short, long = map(median, zip(*pairs, strict=True))
    header = ["In a call of 100", "In a call of 3,000", "Ratio"]
    rig.table("Microseconds a committed step", header, [[short, long, long / short]])


async def _pause_many(port: int, count: int) -> list[Json]:
    async def client(share: int) -> list[Json]:
        connection = await Connection.open(port, "ask")
        answers = [await pause(connection, n) for n in range(share)]
        connection.close()
        return answers

    shares = await asyncio.gather(*(client(count // 25) for _ in range(25)))
    return [answer for share in shares for answer in share]


async def paused(count: int = 100_000) -> None:
    with rig.redis() as few, rig.redis() as many:
        with rig.rejoinder(many.url) as ours:
            answers = await _pause_many(ours.port, count // 10)
            memory = resident_bytes(ours.pid)
            answers += await _pause_many(ours.port, count - count // 10)
            grown = resident_bytes(ours.pid) - memory
        stored = _redis_bytes(many) / count
        with rig.rejoinder(few.url) as ours:
            small = await _pause_many(ours.port, 100)
        # New processes, so that neither has anything cached.
        with rig.rejoinder(few.url) as first, rig.rejoinder(many.url) as second:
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
    rig.table("Paused conversations", ["", "Figure"], rows)
