"""Prometheus metrics. A label is a served agent's name or a word of ours, never a client's text."""

from __future__ import annotations

import atexit
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from rejoinder.engine import Usage

_SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900)
_TOKEN_KINDS = ("input", "output", "cached", "cache_write", "reasoning")


def prepare_workers() -> None:
    """Make the workers that this process then spawns report their sum. Call it once, before."""
    # Always a new folder: files left by an earlier run would be added to the counts.
    folder = tempfile.mkdtemp(prefix="rejoinder-metrics-", dir=os.environ.get(_SHARED_FOLDER))
    os.environ[_SHARED_FOLDER] = folder
    atexit.register(shutil.rmtree, folder, ignore_errors=True)


class Metrics:
    """`running_turns` and `open_streams` are gauges, to `inc()` and `dec()` or to `set()`."""

    def __init__(self) -> None:
        self._folder = os.environ.get(_SHARED_FOLDER)
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, ("agent", *labels), "rejoinder", registry=registry)

        def timer(name: str, text: str) -> Histogram:
            return Histogram(
                name, text, ("agent",), "rejoinder", registry=registry, buckets=_SECONDS
            )

        # Looking up a label's child costs more than counting does.
        self._turns = cache(counter("turns", "Turns ended, by outcome.", "outcome").labels)
        self._tokens = cache(counter("tokens", "Tokens spent, by kind.", "kind").labels)
        self._takeovers = cache(counter("takeovers", "Turns taken over from a replica.").labels)
        self._latency = cache(timer("turn_seconds", "How long turns ran.").labels)
        self._first_delta = cache(timer("first_delta_seconds", "Time to the first delta.").labels)

        self.running_turns = Gauge(
            "rejoinder_running_turns",
            "Turns running on this replica.",
            registry=registry,
            multiprocess_mode="livesum",
        )
        self.open_streams = Gauge(
            "rejoinder_open_streams",
            "Streams open on this replica.",
            registry=registry,
            multiprocess_mode="livesum",
        )
        # Every worker sees the same queue, so their readings are not added up.
        self._queue_depth = Gauge(
            "rejoinder_queue_depth",
            "Turns in the store that wait for a replica.",
            registry=registry,
            multiprocess_mode="livemostrecent",
        )

    def turn_ended(self, agent: str, outcome: str, seconds: float, usage: Usage | None) -> None:
        self._turns(agent, outcome).inc()
        self._latency(agent).observe(seconds)
        if usage is not None:
            self.tokens_spent(agent, usage)

    def tokens_spent(self, agent: str, usage: Usage) -> None:
        for kind in _TOKEN_KINDS:
            if (count := getattr(usage, f"{kind}_tokens")) > 0:
                self._tokens(agent, kind).inc(count)

    def first_delta(self, agent: str, seconds: float) -> None:
        self._first_delta(agent).observe(seconds)

    def takeover(self, agent: str) -> None:
        self._takeovers(agent).inc()

    def queue_depth(self, depth: int) -> None:
        self._queue_depth.set(depth)

    def render(self) -> tuple[bytes, str]:
        """The body of `/metrics` and its content type."""
        registry = self._registry
        if self._folder:
            _forget_dead_workers(self._folder)
            registry = CollectorRegistry()
            MultiProcessCollector(registry, self._folder)  # type: ignore[no-untyped-call]
        return generate_latest(registry), CONTENT_TYPE_PLAIN_0_0_4


def _forget_dead_workers(folder: str) -> None:
    """A killed worker's counts stay, but its turns and streams are no longer running."""
    if os.name != "posix":  # elsewhere, signal 0 is not a mere probe
        return
    for file in Path(folder).glob("gauge_live*.db"):
        try:
            os.kill(int(file.stem.rpartition("_")[2]), 0)
        except (ProcessLookupError, PermissionError):
            file.unlink(missing_ok=True)
