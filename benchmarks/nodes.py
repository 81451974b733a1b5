"""The engine's own time for a node, beside LangGraph's with its in-memory checkpointer."""

from __future__ import annotations

import json
import subprocess
import sys
from statistics import median

from rejoinder import Context, Graph, Workflow, workflow

from . import rig
from .drive import expect, timed

N = 1000


@workflow
async def add_one(ctx: Context, total: int) -> int:
    return total + 1


@workflow
async def spread(ctx: Context, _: int) -> list[int]:
    return [0] * N


@workflow
async def add_up(ctx: Context, ones: list[int]) -> int:
    return sum(ones)


GRAPHS = {
    "loop_us": Graph("loop", add_one).edge(add_one, add_one, when=lambda n: n < N).build(),
    "fan_out_us": Graph("fan", spread).map(spread, add_one).edge(add_one, add_up).build(),
}


async def _run(graph: Workflow) -> None:
    result = await graph.run(0)
    expect(result.outputs == [N], result)


async def engine(rounds: int) -> None:
    command = [sys.executable, rig.HERE / "peers" / "langgraph_steps.py"]
    theirs = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    rows = []
    for (name, graph), title in zip(GRAPHS.items(), ("Loop", "Fan-out"), strict=True):
        ours = median([1e6 * await timed(_run(graph)) / N for _ in range(rounds)])
        rows.append([f"{title} of {N:,}", ours, theirs[name], theirs[name] / ours])
    rig.table(["Graph", "Rejoinder, µs", "LangGraph, µs", "Times faster"], rows)
