"""What a page of a list costs as the store grows, and what encryption costs a turn."""

from __future__ import annotations

import asyncio
import base64
import os
import time
from collections import defaultdict
from operator import truediv
from statistics import median
from typing import Any

import httpx
from redis import Redis

from rejoinder.engine.host import dumps, loads, seal, unseal
from tests.support.processes import Server
from tests.support.redis import RedisServer

from . import rig
from .drive import CLIENTS, WORKLOADS, cpu_seconds, expect, load

KEYS = "shop:shop,shop/ann:ann,shop/rare:rare"
AGENTS = ("echo", "ask", "fail", "chat")
SAMPLE, ROUNDS = 1000, 40


def _client(server: Server, key: str) -> httpx.AsyncClient:
    headers = {"authorization": f"Bearer {key}"}
    return httpx.AsyncClient(base_url=server.url, headers=headers, trust_env=False)


async def _chat(client: httpx.AsyncClient, agent: str, answer: bool = False) -> None:
    response = (await client.post("responses", json={"model": agent, "input": "Hello"})).json()
    if answer:
        output = {"type": "function_call_output", "output": "yes"}
        output["call_id"] = response["output"][-1]["call_id"]
        (await client.post("responses", json={"input": [output]})).raise_for_status()


async def _fill(server: Server) -> None:
    """The oldest 30 chats are one user's, with an agent of their own. Of the rest, a quarter each
    have ended, wait, have failed and have been answered."""
    async with _client(server, "rare") as rare, _client(server, "ann") as ann:
        for _ in range(30):
            await _chat(rare, "chat")
        for _ in range((SAMPLE - 30) // 4):
            kinds = ("echo", False), ("ask", False), ("fail", False), ("ask", True)
            await asyncio.gather(*(_chat(ann, *kind) for kind in kinds))
    await asyncio.sleep(0.5)  # for the janitor


def _multiply(source: Redis, target: Redis, times: int) -> None:
    """Copy a store, with all but the rare user's chats this many times over, each a minute later.

    Making them all by turns would take minutes.
    """
    entries: dict[bytes, list[tuple[bytes, bytes, float]]] = defaultdict(list)
    for index in source.keys("rejoinder:index:*"):
        for member, score in source.zrange(index, 0, -1, withscores=True):
            entries[member.partition(b"_")[2][:24]].append((index, member, score))
    for key in source.keys("rejoinder:{*}"):
        name, fields = key[-25:-1], source.hgetall(key)
        with_ids = {field: dumps(unseal(v)) for field, v in fields.items() if name in v}
        is_rare = any(b'"owner":"rare"' in value for value in fields.values())
        pipeline = target.pipeline(transaction=False)
        scores: dict[bytes, dict[bytes, float]] = defaultdict(dict)
        for copy in range(1 if is_rare else times):
            new = os.urandom(12).hex().encode()
            renamed = {f: seal(loads(v.replace(name, new))) for f, v in with_ids.items()}
            pipeline.hset(key.replace(name, new), mapping=fields | renamed)
            for index, member, score in entries[name]:
                scores[index][member.replace(name, new)] = score + 60 * copy
        for index, members in scores.items():
            pipeline.zadd(index, members)
        pipeline.execute()


async def _page_ms(client: httpx.AsyncClient, path: str) -> float:
    start = time.perf_counter()
    page: dict[str, Any] = (await client.get(path)).json()
    expect(len(page.get("data", ())) == 20, page)
    return 1e3 * (time.perf_counter() - start)


def _middle(redis: RedisServer, index: str) -> str:
    key = f"rejoinder:index:{index}"
    [member] = redis.client.zrange(key, at := redis.client.zcard(key) // 2, at)
    return str(member.decode())


async def lists(chats: int) -> None:
    quiet = {"REJOINDER_API_KEYS": KEYS, "REJOINDER_LOG_LEVEL": "error"}
    with (
        rig.redis() as few,
        rig.redis() as many,
        rig.rejoinder(few.url, *AGENTS, **quiet) as small,
        rig.rejoinder(many.url, *AGENTS, **quiet) as large,
    ):
        await _fill(small)
        _multiply(few.client, many.client, round(chats / SAMPLE))
        rows = []
        for label, key, path in (
            ("A tenant's chats", "shop", "conversations"),
            ("The same, from the middle", "shop", "conversations?after={chats}"),
            ("A user's chats", "ann", "conversations"),
            ("Those of a rare user", "shop", "conversations?user=rare"),
            ("Those of a rare agent", "shop", "conversations?agent=chat"),
            ("Unfinished responses", "shop", "responses"),
            ("Waiting responses", "shop", "responses?status=waiting"),
            ("Failed responses", "shop", "responses?status=failed&user=ann"),
            ("Open requests", "ann", "requests"),
            ("Settled requests", "ann", "requests?status=settled"),
        ):
            paths = [path.format(chats=_middle(redis, "chats/shop")) for redis in (few, many)]
            async with _client(small, key) as one, _client(large, key) as other:
                times = [  # in turns, so that a slow spell hits both
                    (await _page_ms(one, paths[0]), await _page_ms(other, paths[1]))
                    for _ in range(ROUNDS)
                ]
            before, after = map(median, zip(*times, strict=True))
            rows.append([label, before, after, after / before])
        counts = [redis.client.zcard("rejoinder:index:chats/shop") for redis in (few, many)]
    header = ["List", *(f"Among {count:,} chats, ms" for count in counts), "Ratio"]
    rig.table(header, rows)


async def encryption(rounds: int) -> None:
    key, rows = base64.b64encode(os.urandom(32)).decode(), []
    with (
        rig.redis() as redis,
        rig.rejoinder(redis.url, *WORKLOADS) as clear,
        rig.rejoinder(redis.url, *WORKLOADS, REJOINDER_ENCRYPTION_KEYS=key) as sealed,
    ):
        for workload in WORKLOADS:
            rates: dict[Server, list[float]] = {clear: [], sealed: []}
            costs: dict[Server, list[float]] = {clear: [], sealed: []}
            for _ in range(rounds):
                for server in (clear, sealed):
                    redis.flush()
                    before = cpu_seconds(server.pid)
                    found = await load(server.port, workload, CLIENTS, 0.25)
                    rates[server].append(found.per_second)
                    costs[server].append(1e6 * (cpu_seconds(server.pid) - before) / found.done)
            plain, rate, *cpu = map(median, (*rates.values(), *costs.values()))
            ratio = median(map(truediv, rates[sealed], rates[clear]))
            rows.append([workload, plain, rate, ratio, *cpu])
    header = ["Workload", "In the clear", "Encrypted", "Ratio", "µs of CPU, clear", "Encrypted"]
    rig.table(header, rows)
