"""Sync steps: a thread cannot be stopped, and threads are shared by all runs of a process."""

import asyncio
import threading

import pytest

from rejoinder import Retry, workflow
from rejoinder.engine.runtime import steps, threads

from .helpers import resume


class Slow:
    """An effect that blocks until it is let go, and counts how many of its calls overlap."""

    def __init__(self):
        self.go, self.lock = threading.Event(), threading.Lock()
        self.calls = self.inside = self.most = 0

    def __call__(self):
        with self.lock:
            self.calls += 1
            self.inside += 1
            self.most = max(self.most, self.inside)
        self.go.wait(60)
        with self.lock:
            self.inside -= 1
        return "done"

    async def reaches(self, inside):
        async with asyncio.timeout(30):
            while self.inside != inside:
                await asyncio.sleep(0.005)


@pytest.fixture
async def slow():
    effect = Slow()
    yield effect
    effect.go.set()
    async with asyncio.timeout(30):
        while threads._attempts or threads.Threads._borrowed:
            await asyncio.sleep(0.005)


def calling(effect, times=1, **options):
    @workflow
    async def work(ctx):
        return (await ctx.gather(*(ctx.step(effect, **options) for _ in range(times))))[0]

    return work


async def test_a_retry_waits_for_the_thread_that_timed_out(slow):
    run = asyncio.create_task(calling(slow, timeout=0.2, retry=Retry(5, delay=0)).run())
    await slow.reaches(1)
    await asyncio.sleep(0.5)
    assert slow.calls == 1
    slow.go.set()
    assert (await run).outputs == ["done"]
    assert slow.most == 1 and slow.calls >= 2


@pytest.mark.parametrize("ending", ["failed", "cancelled"])
async def test_a_resumed_turn_waits_for_the_thread_of_the_run_before(slow, ending):
    cancel = asyncio.Event()
    first = calling(slow, timeout=0.2 if ending == "failed" else None)
    run = asyncio.create_task(first.run(cancel=cancel))
    await slow.reaches(1)
    if ending == "cancelled":
        cancel.set()
    broken = await run
    assert broken.status == ending
    again = asyncio.create_task(resume(calling(slow), broken))
    await asyncio.sleep(0.1)
    slow.go.set()
    assert (await again).outputs == ["done"]
    assert (slow.calls, slow.most) == (2, 1)


async def test_a_thread_that_never_returns_fails_its_step_and_is_not_joined_by_another(
    slow, monkeypatch
):
    monkeypatch.setattr(steps, "_LEAST_PATIENCE", 0)
    result = await calling(slow, timeout=0.2, retry=Retry(2, delay=0)).run()
    assert isinstance(result.error, TimeoutError) and "still running" in str(result.error)
    assert slow.calls == 1


async def test_the_same_step_of_two_conversations_runs_at_once(slow):
    runs = asyncio.gather(calling(slow).run(), calling(slow).run())
    await slow.reaches(2)
    slow.go.set()
    await runs


async def test_blocked_steps_of_other_runs_do_not_hold_up_a_run(slow, monkeypatch):
    monkeypatch.setattr(threads, "SHARED", 8)
    greedy = asyncio.gather(*(calling(slow, 40).run() for _ in range(3)))
    await slow.reaches(3 * threads.OWN + 8)
    assert (await calling(lambda: "quick", 20, timeout=30).run()).outputs == ["quick"]
    assert slow.most == 3 * threads.OWN + 8
    slow.go.set()
    assert [result.outputs for result in await greedy] == [["done"]] * 3


async def test_the_wait_for_a_thread_does_not_count_towards_the_timeout(slow, monkeypatch):
    monkeypatch.setattr(threads, "SHARED", 0)

    @workflow
    async def work(ctx):
        blocked = [ctx.step(slow) for _ in range(threads.OWN)]
        return (await ctx.gather(*blocked, ctx.step(str, "last", timeout=1)))[-1]

    run = asyncio.create_task(work.run())
    await slow.reaches(threads.OWN)
    await asyncio.sleep(1.2)
    slow.go.set()
    assert (await run).outputs == ["last"]


async def test_steps_that_wait_for_a_thread_never_start_once_their_run_is_cancelled(
    slow, monkeypatch
):
    monkeypatch.setattr(threads, "SHARED", 2)
    cancel = asyncio.Event()
    run = asyncio.create_task(calling(slow, 20).run(cancel=cancel))
    await slow.reaches(threads.OWN + 2)
    cancel.set()
    assert (await run).status == "cancelled"
    slow.go.set()
    await slow.reaches(0)
    assert slow.calls == threads.OWN + 2
