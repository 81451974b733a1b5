"""The same Agent Framework workflows, served by Rejoinder and by that framework's own host."""

from __future__ import annotations

from contextlib import ExitStack
from statistics import median

from tests.support.processes import Process, Server, free_port

from . import rig
from .drive import load
from .throughput import CLIENTS

_PEERS = rig.HERE / "peers"
_WORKLOADS, _SECONDS = ("echo", "ask"), 2


async def hosted(rounds: int = 4) -> None:
    python, rows = rig.peer_python("agent-framework"), []
    targets = [f"{_PEERS}/agent_framework_workflows.py:{workload}" for workload in _WORKLOADS]
    with rig.redis() as redis, Server(*targets, store=redis.url) as ours:
        for workload in _WORKLOADS:
            with ExitStack() as stack:
                ports = [ours.port]
                for mode in ("native", "agent"):
                    ports.append(port := free_port())
                    state = stack.enter_context(rig.scratch())
                    script = _PEERS / "agent_framework_host.py"
                    stack.enter_context(
                        Process([python, script, str(port), workload, mode, state], port)
                    )
                for port in ports:
                    await load(port, workload, 2, 0.1)  # warm-up
                # In turns, so that a slow spell hits both. The peer counts in its faster mode.
                found = [[await _rate(port, workload) for port in ports] for _ in range(rounds)]
            own, peer = [rates[0] for rates in found], [max(rates[1:]) for rates in found]
            ratios = [a / b for a, b in zip(own, peer, strict=True)]
            rows.append(
                [workload, median(own), median(peer), median(ratios), min(ratios), max(ratios)]
            )
    header = ["Workload", "Hosted by Rejoinder", "Its own host", "Ratio", "Least", "Most"]
    rig.table(f"Agent Framework workflows a second, with {CLIENTS} clients", header, rows)


async def _rate(port: int, workload: str) -> float:
    return (await load(port, workload, CLIENTS, _SECONDS)).per_second
