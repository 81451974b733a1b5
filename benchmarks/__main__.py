"""Usage: python -m benchmarks [NAME[=SIZE] ...]. Prints Markdown tables. Needs Linux."""

import os
import platform
import sys
from collections.abc import Callable, Coroutine
from typing import Any

import uvloop

from . import (
    agent_path,
    growth,
    hosting,
    limits,
    nodes,
    operating,
    streams,
    summaries,
    throughput,
    timers,
    wires,
)

BENCHMARKS: dict[str, Callable[..., Coroutine[Any, Any, None]]] = {
    "peer": throughput.peer,
    "floor": throughput.floor,  # the same, without the peer
    "hosted": hosting.hosted,
    "latency": throughput.latency,
    "stores": throughput.stores,
    "engine": nodes.engine,
    "turns": growth.turns,
    "summaries": summaries.summaries,
    "steps": growth.steps,
    "paused": growth.paused,
    "streams": streams.open_streams,
    "wires": wires.wires,
    "agent": agent_path.agent,
    "crowd": agent_path.crowd,
    "overload": agent_path.overload,
    "memory": agent_path.memory,
    "limits": limits.limits,
    "sleeping": timers.sleeping,
    "waking": timers.waking,
    "lists": operating.lists,
    "encryption": operating.encryption,
}

chosen = [word.split("=") for word in sys.argv[1:] or [n for n in BENCHMARKS if n != "floor"]]
if unknown := [name for name, *_ in chosen if name not in BENCHMARKS]:
    sys.exit(f"There is no benchmark {unknown[0]}. Choose from: {', '.join(BENCHMARKS)}.")
print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
for name, *size in chosen:
    uvloop.run(BENCHMARKS[name](*map(int, size)))
