"""Runs benchmarks, and prints the tables of docs/performance.md. It needs Linux."""

import argparse
import os
import platform
import sys
import time
import traceback
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple

import uvloop

from . import agent_path, growth, limits, nodes, operating, streams, throughput, timers, wires


class Part(NamedTuple):
    run: Callable[..., Coroutine[Any, Any, None]]
    """Its one argument is a size, such as a number of rounds or streams."""
    size: int
    small: int
    seconds: int
    """About how long it takes at its full size, on two idle cores."""


PARTS = {
    "agent": Part(agent_path.agent, 5, 1, 60),
    "crowd": Part(agent_path.crowd, 3000, 200, 50),
    "overload": Part(agent_path.overload, 400, 10, 25),
    "memory": Part(agent_path.memory, 10, 1, 45),
    "floor": Part(throughput.floor, 25, 1, 90),
    "peer": Part(throughput.peer, 5, 1, 170),
    "engine": Part(nodes.engine, 21, 1, 10),
    "turns": Part(growth.turns, 2000, 40, 15),
    "summaries": Part(growth.summaries, 2000, 60, 20),
    "steps": Part(growth.steps, 3000, 200, 15),
    "latency": Part(throughput.latency, 2, 1, 20),
    "stores": Part(throughput.stores, 4, 1, 50),
    "hosted": Part(throughput.hosted, 7, 1, 110),
    "wires": Part(wires.wires, 50_000, 1000, 35),
    "streams": Part(streams.open_streams, 5000, 100, 55),
    "encryption": Part(operating.encryption, 25, 1, 50),
    "lists": Part(operating.lists, 100_000, 2000, 60),
    "paused": Part(growth.paused, 100_000, 200, 130),
    "sleeping": Part(timers.sleeping, 100_000, 200, 130),
    "waking": Part(timers.waking, 10_000, 200, 60),
    "limits": Part(limits.limits, 100, 10, 130),
}


def main() -> None:
    listed = (f"  {f'{name}={part.size}':18}{part.seconds:4} s" for name, part in PARTS.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog="\n".join(["parts, with their full size and about how long they take:", *listed]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("parts", nargs="*", metavar="NAME[=SIZE]", help="by default, all")
    parser.add_argument("--small", action="store_true", help="only to see that each part works")
    options = parser.parse_args()
    chosen = []
    for word in options.parts or PARTS:
        name, _, size = word.partition("=")
        if name not in PARTS or (size and not size.isdecimal()):
            parser.error(f"{word} is not NAME or NAME=NUMBER. The names: {', '.join(PARTS)}.")
        usual = PARTS[name].small if options.small else PARTS[name].size
        chosen.append((name, int(size or usual)))

    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    failed = []
    for name, size in chosen:
        print(f"\n## {name}", flush=True)
        began = time.monotonic()
        try:
            uvloop.run(PARTS[name].run(size))
        except Exception:  # The parts after it are still worth having.
            traceback.print_exc()
            failed.append(name)
        print(f"\n({time.monotonic() - began:.0f} s)", flush=True)
    if failed:
        sys.exit(f"These failed, for the reasons above: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
