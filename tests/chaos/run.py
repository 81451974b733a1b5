"""One run: conversations and faults side by side, and then a reading of what is left."""

from __future__ import annotations

import asyncio
import random
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import httpx

from .clients import Conversation, Surprise, read_stream, retrieve
from .history import History
from .rig import FAULTS, LEASE_SECONDS, Rig


@dataclass(frozen=True)
class Plan:
    """The seed fixes the conversations and the faults. How they interleave is up to the machine."""

    seed: int = 1
    conversations: int = 2000
    """At least so many: more are begun for as long as faults remain."""
    faults: int = 60
    kinds: Sequence[str] = FAULTS
    clients: int = 32
    fenced: bool = True
    patience: float = 120
    """The seconds after which a conversation counts as stuck."""


def _http(url: str) -> httpx.AsyncClient:
    # One for each client: a pool's work grows with the square of its connections.
    # There is no TLS here, and each would load all the system's certificates.
    return httpx.AsyncClient(base_url=url, timeout=None, trust_env=False, verify=False)


async def run(plan: Plan, folder: Path) -> History:
    history = History()
    with Rig(folder, history, fenced=plan.fenced) as rig:
        try:
            async with asyncio.TaskGroup() as tasks:
                faults = tasks.create_task(_inflict(plan, rig, history))
                for _ in range(plan.clients):
                    tasks.create_task(_converse(plan, rig.nginx.url, history, faults))
            await _read_what_is_left(rig, history)
        finally:
            for number, replica in enumerate(rig.replicas):
                (folder / f"replica{number}.log").write_text(replica.output())
    return history


async def _inflict(plan: Plan, rig: Rig, history: History) -> None:
    chance = random.Random(plan.seed)
    faults = [plan.kinds[number % len(plan.kinds)] for number in range(plan.faults)]
    chance.shuffle(faults)
    for fault in faults:
        # Each waits for fresh conversations, so that it has running turns to hit.
        enough = history.conversations + plan.conversations // (plan.faults + 1)
        deadline = time.monotonic() + plan.patience
        while history.conversations < enough and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        await asyncio.sleep(chance.uniform(0.1, 0.5))
        await rig.inflict(fault, chance)
    await rig.healed()


async def _converse(plan: Plan, url: str, history: History, faults: asyncio.Task[None]) -> None:
    async with _http(url) as http:
        while history.conversations < plan.conversations or not faults.done():
            history.conversations += 1
            conversation = Conversation(http, history, plan.seed, history.conversations)
            try:
                async with asyncio.timeout(plan.patience):
                    await conversation.hold()
            except Surprise as surprise:
                history.surprises.append(f"{conversation.name}: {surprise}")
            except TimeoutError:
                history.surprises.append(f"{conversation.name} never ended")


async def _read_what_is_left(rig: Rig, history: History) -> None:
    deadline = time.monotonic() + 5 * LEASE_SECONDS
    while (leases := rig.leases()) and time.monotonic() < deadline:
        await asyncio.sleep(0.5)
    history.leases, history.executions = leases, rig.executions()
    ids, streamed = sorted(history.acknowledged), {s[0]["response"]["id"] for s in history.streams}

    async def read() -> None:
        async with _http(rig.nginx.url) as http:
            while ids:
                id = ids.pop()
                with suppress(Surprise, TimeoutError):  # the checker will miss it
                    async with asyncio.timeout(20):
                        history.stored[id] = await retrieve(http, id)
                        if id in streamed:
                            replay = http.build_request("GET", f"/responses/{id}?stream=true")
                            history.replays[id] = await read_stream(http, replay, History())

    await asyncio.gather(*(read() for _ in range(8)))
