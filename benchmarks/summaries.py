"""Whether an agent's turns cost more late in a chat that has long outgrown its model's window."""

from __future__ import annotations

from statistics import mean

from tests.support.processes import Server

from . import rig
from .drive import Connection, Json, chat, timed

_TURNS = 2000
_EARLY = 50


async def summaries() -> None:
    app = rig.HERE / "summaries_agent.py"
    with rig.redis() as redis, Server(app, store=redis.url) as ours:
        connection = await Connection.open(ours.port, "small")
        old: Json = {}
        for n in range(_TURNS):
            await chat(connection, n, old)
        # Early and late turns alternate, so that both meet the same machine.
        early, late = [], []
        for _ in range(10):
            young: Json = {}
            for n in range(_EARLY):
                early.append(await timed(chat(connection, n, young)))
                late.append(await timed(chat(connection, n, old)))
    # Means, since a median would leave out the turns that write a summary.
    rows = [
        [f"Turns 1 to {_EARLY}, ms", 1e3 * mean(early)],
        [f"Turns past {_TURNS:,}, ms", 1e3 * mean(late)],
        ["Late over early", mean(late) / mean(early)],
    ]
    rig.table("An agent's chat in a window of 1,000 tokens", ["", "Figure"], rows)
