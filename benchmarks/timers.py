"""What sleeping runs cost a replica, how soon a timer wakes one, and how fast many wake at once."""

from __future__ import annotations

import asyncio
import json
import time

from tests.support.processes import Server

from . import rig
from .drive import (
    Connection,
    cpu_seconds,
    each,
    expect,
    pause,
    resident_bytes,
    resume,
    share_of_a_core,
    text_of,
)

_APP = rig.HERE / "sleepers.py"


async def _put_to_sleep(server: Server, count: int, until: float) -> None:
    async def begin(connection: Connection, n: int) -> None:
        response = await connection.turn(input=f"{n} {until}")
        expect([wait["type"] for wait in response["pending"]] == ["timer"], response)

    await each(server.port, "sleep", count, begin)


async def _woken(server: Server, count: int) -> tuple[float, float]:
    """When the first and the last of them woke. Each must have done so only once."""
    connection = await Connection.open(server.port, "tally")
    while json.loads(text_of(await connection.turn(input="look")))[0] < count:
        await asyncio.sleep(0.2)
    await asyncio.sleep(0.5)
    woken, most, first, last = json.loads(text_of(await connection.turn(input="reset")))
    connection.close()
    expect((woken, most) == (count, 1), f"{woken} runs woke, and one of them {most} times")
    return first, last


async def _idle(server: Server) -> tuple[float, float]:
    """A fresh process's memory in MB, and its share of a core in percent."""
    server.restart()
    await asyncio.sleep(1)
    busy = await share_of_a_core(server.pid, 4)
    return resident_bytes(server.pid) / 1e6, 100 * busy


async def sleeping(count: int) -> None:
    with rig.redis() as redis, Server(_APP, store=redis.url) as server:
        empty = await _idle(server)
        await _put_to_sleep(server, count, time.time() + 86_400)
        full, delays = await _idle(server), []
        for _ in range(5):
            await _put_to_sleep(server, 1, due := time.time() + 0.5)
            delays.append((await _woken(server, 1))[0] - due)
    rows = [
        ["A replica's memory, MB", empty[0], full[0]],
        ["Its idle CPU, % of a core", empty[1], full[1]],
        ["The latest of five lone timers, s", "", max(delays)],
    ]
    rig.table(["Sleeping runs", "None", f"{count:,}"], rows)


async def waking(count: int) -> None:
    with rig.redis() as redis, Server(_APP, store=redis.url) as server:
        began = time.time()
        answers = await each(server.port, "ask", count, pause)
        setting_up, cpu = time.time() - began, cpu_seconds(server.pid)
        await each(server.port, "ask", count, lambda connection, n: resume(connection, answers[n]))
        first, last = await _woken(server, count)
        resumes = count / (last - first), 1e3 * (cpu_seconds(server.pid) - cpu) / count

        await _put_to_sleep(server, count, due := time.time() + 1.5 * setting_up + 1)
        await asyncio.sleep(due - time.time())
        cpu = cpu_seconds(server.pid)
        _, last = await _woken(server, count)
        timers = count / (last - due), 1e3 * (cpu_seconds(server.pid) - cpu) / count
    rows = [
        ["Runs a second", resumes[0], timers[0], timers[0] / resumes[0]],
        ["CPU for each, ms", resumes[1], timers[1], timers[1] / resumes[1]],
    ]
    rig.table([f"Waking {count:,} runs", "By answers", "By timers", "Ratio"], rows)
