"""Running histories in worker processes, in which nothing but the seed varies."""

import gc
import multiprocessing
import os
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from hashlib import blake2b
from unittest import mock

from . import seams
from .checks import judge
from .plan import plan_of
from .plants import planted
from .scene import Scene
from .shrink import shrink
from .story import tell


@dataclass
class Tally:
    histories: int = 0
    cpu_seconds: float = 0
    counts: Counter = field(default_factory=Counter)
    """How often each act was played, and each kind of reply given."""
    failures: list[tuple[int, str]] = field(default_factory=list)
    """Seeds, each with a check that it fails."""

    def add(self, other):
        self.histories += other.histories
        self.cpu_seconds += other.cpu_seconds
        self.counts += other.counts
        self.failures += other.failures


@contextmanager
def workers(jobs):
    """A pool to which the functions below are submitted. Its processes all hash text alike."""
    spawn = multiprocessing.get_context("spawn")
    with mock.patch.dict(os.environ, PYTHONHASHSEED="0"):
        pool = ProcessPoolExecutor(jobs, spawn, initializer=seams.install)
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)


def _play(plan):
    gc.collect(0)
    scene = Scene(plan).play()
    return scene, judge(scene.history)


def run(seeds, plant=None, focus=()):
    tally, began = Tally(len(seeds)), time.process_time()
    with planted(plant):
        for seed in seeds:
            try:
                scene, violations = _play(plan_of(seed, focus))
            except Exception as error:
                error.add_note(f"The simulation itself failed, at seed {seed}.")
                raise
            tally.failures += [
                (seed, check) for check in dict.fromkeys(v.check for v in violations)
            ]
            tally.counts.update(step.act for step in scene.plan.steps)
            tally.counts.update(
                e.response["status"] if e.response else e.code or "no reply"
                for e in scene.history.exchanges
                if e.is_turn
            )
    gc.collect()
    tally.cpu_seconds = time.process_time() - began
    return tally


def first_to_fail(seeds, check, plant=None, focus=()):
    """The first of these seeds at which a check fails, if any."""
    with planted(plant):
        for seed in seeds:
            if any(violation.check == check for violation in _play(plan_of(seed, focus))[1]):
                return seed


def explain(seed, check=None, plant=None, focus=()):
    """A seed's story: whole, or shrunk to what it takes to fail this check."""

    def fails(plan):
        return any(violation.check == check for violation in _play(plan)[1])

    with planted(plant):
        scene, violations = _play(plan_of(seed, focus))
        if any(violation.check == check for violation in violations):
            scene, violations = _play(shrink(scene.plan, fails))
    return tell(scene.plan, scene.history, violations)


def fingerprints(seeds):
    """For each seed, a digest of every byte and moment of its history."""
    histories = (_play(plan_of(seed))[0].history for seed in seeds)
    return [blake2b(repr(history).encode()).hexdigest() for history in histories]
