"""What a streamed delta costs the server on each wire."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import count
from operator import truediv
from statistics import median

from websockets.asyncio.client import ClientConnection, connect

from . import rig
from .drive import Connection, cpu_seconds, expect

ROUNDS = 15
_threads = count()

Turn = Callable[[str], Awaitable[None]]


async def _over_http(connection: Connection, wire: str, text: str) -> None:
    messages = [{"id": "1", "role": "user", "content": text}]
    path, fields = {
        "Responses": (b"/responses", {"input": text}),
        "Chat Completions": (b"/chat/completions", {"messages": messages}),
        "AG-UI": (b"/ag-ui/deltas", {"messages": messages, "runId": "1"}),
    }[wire]
    body = await connection.post(path=path, stream=True, threadId=str(next(_threads)), **fields)
    expect(body.count(b'"word "') >= int(text.split()[0]), body[-500:])


async def _over_socket(socket: ClientConnection, text: str) -> None:
    await socket.send(json.dumps({"type": "response.create", "model": "deltas", "input": text}))
    deltas = 0
    while not (event := await socket.recv(decode=False)).startswith(b'{"type":"response.completed'):
        expect(not event.startswith(b'{"type":"error'), event)
        deltas += event.endswith(b'"delta":"word "}')
    expect(deltas == int(text.split()[0]), deltas)


async def wires(deltas: int) -> None:
    """In bursts, many deltas share a write. Paced, each has its own, and so costs far more."""
    loads = {"in bursts": f"{deltas} 0", "paced": f"{deltas // 200} 1"}
    with rig.redis() as redis, rig.rejoinder(redis.url, "deltas") as ours:
        http = await Connection.open(ours.port, "deltas")
        async with connect(
            f"ws://127.0.0.1:{ours.port}/responses", proxy=None, max_size=None
        ) as ws:
            turns: dict[str, Turn] = {
                wire: partial(_over_http, http, wire)
                for wire in ("Responses", "Chat Completions", "AG-UI")
            }
            turns["WebSocket"] = partial(_over_socket, ws)
            costs: dict[tuple[str, str], list[float]] = {(w, x): [] for w in turns for x in loads}
            for _ in range(ROUNDS):
                for (wire, load), samples in costs.items():
                    before = cpu_seconds(ours.pid)
                    await turns[wire](loads[load])
                    samples.append((cpu_seconds(ours.pid) - before) / int(loads[load].split()[0]))
        http.close()
    rows = [
        [wire, load, 1e6 * median(each), median(map(truediv, each, costs["Responses", load]))]
        for (wire, load), each in costs.items()
    ]
    rig.table(["Wire", "Deltas", "µs a delta", "Of Responses"], rows)
