"""`ctx.gather`, and what becomes of concurrency that does not go through it."""

import asyncio
from contextlib import aclosing, suppress

import pytest

from rejoinder import Workflow, workflow
from rejoinder.engine import NoteEvent, UsageError
from rejoinder.testing import check_restores

from .helpers import World, answer, prompts, resume


@pytest.mark.timeout(30)
async def test_a_fast_branch_does_not_wait_and_results_keep_their_order():
    fast_is_done = asyncio.Event()

    async def finish():
        fast_is_done.set()

    @workflow
    async def job(ctx):
        async def fast():
            await ctx.step(asyncio.sleep, 0)
            await ctx.step(finish)
            return "fast"

        return await ctx.gather(ctx.step(fast_is_done.wait), fast(), ctx.gather())

    assert (await job.run()).outputs == [[True, "fast", []]]


async def test_the_first_failure_as_written_is_raised_after_every_branch_has_finished():
    world = World("late", "early")

    @workflow
    async def job(ctx):
        async def steps(*names):
            for name in names:
                await ctx.step(world.do, name)

        await ctx.gather(steps("a", "late"), steps("early"), steps("x", "y", "z"))

    assert str((await job.run()).error) == "late is down"
    assert sorted(world.done) == ["a", "early", "late", "x", "y", "z"]


async def test_a_request_beside_a_failure_comes_back_when_the_failure_is_resumed():
    world, told = World("a"), []

    @workflow
    async def job(ctx):
        asked = ctx.ask("go", notify=lambda request, id: told.append(id))
        return await ctx.gather(asked, ctx.step(world.do, "a"))

    failed = await job.run()
    assert (failed.status, failed.pending) == ("failed", [])
    world.broken.clear()
    paused = await resume(job, failed)
    assert [pending.id for pending in paused.pending] == told
    assert (await answer(job, paused, {"go": "on"})).outputs == [["on", "a"]]


async def test_a_request_beside_a_caught_failure_is_no_longer_pending():
    @workflow
    async def job(ctx):
        with suppress(ValueError):
            await ctx.gather(ctx.ask("abandoned"), ctx.step(int, "x"))
        return await ctx.ask("instead")

    assert prompts(await resume(job, await job.run())) == ["instead"]
    assert (await check_restores(job, answer={"instead": "ok"})).outputs == ["ok"]


async def test_a_limit_bounds_the_steps_under_way():
    running, most = set(), []

    async def work(n):
        running.add(n)
        most.append(len(running))
        await asyncio.sleep(0.001)
        running.remove(n)
        return n

    @workflow
    async def job(ctx):
        return await ctx.gather(*(ctx.step(work, n) for n in range(20)), limit=3)

    assert ((await job.run()).outputs, max(most)) == ([list(range(20))], 3)


async def test_a_limit_counts_branches_that_wait_for_an_answer():
    @workflow
    async def job(ctx):
        return await ctx.gather(*(ctx.ask(name) for name in "abc"), limit=2)

    paused = await job.run()
    assert prompts(paused) == ["a", "b"]
    assert prompts(await answer(job, paused, {"b": ""})) == ["a", "c"]


async def test_a_get_and_a_set_with_no_await_between_are_atomic():
    @workflow
    async def count(ctx):
        async def add(n):
            await ctx.step(asyncio.sleep, 0)
            ctx.state.set("total", ctx.state.get("total", 0) + 1)
            await ctx.ask(str(n))
            ctx.state.set("total", ctx.state.get("total") + 1)

        await ctx.gather(*map(add, range(10)))
        return ctx.state.get("total")

    assert (await check_restores(count, answer=lambda pending: "")).outputs == [20]


async def with_asyncio_gather(ctx):
    await asyncio.gather(ctx.ask("a"), ctx.step(str, 1))


async def with_coroutines_in_asyncio_gather(ctx):
    async def branch(name):
        await ctx.ask(name)

    await asyncio.gather(branch("a"), branch("b"))


async def with_a_task(ctx):
    await asyncio.create_task(ctx.step(str, 1))


async def with_a_task_group(ctx):
    async with asyncio.TaskGroup() as group:
        group.create_task(ctx.ask("a"))


async def with_a_thread(ctx):
    await asyncio.to_thread(ctx.state.set, "key", 1)


async def with_asyncio_timeout(ctx):
    with suppress(TimeoutError):
        async with asyncio.timeout(0.01):
            await ctx.step(asyncio.sleep, 60)


async def with_wait_for(ctx):
    await asyncio.wait_for(ctx.step(asyncio.sleep, 60), 0.01)


@pytest.mark.parametrize(
    "body",
    [
        with_asyncio_gather,
        with_coroutines_in_asyncio_gather,
        with_a_task,
        with_a_task_group,
        with_a_thread,
        with_asyncio_timeout,
        with_wait_for,
    ],
)
async def test_concurrency_that_could_not_be_replayed_says_to_use_ctx_gather(body):
    result = await Workflow(body).run()
    assert (result.status, result.pending) == ("failed", [])
    [error] = getattr(result.error, "exceptions", [result.error])
    assert isinstance(error, UsageError)
    assert "ctx.gather" in str(error)


async def test_a_step_may_use_tasks_of_its_own():
    async def fetch_all():
        return await asyncio.gather(asyncio.sleep(0, "a"), asyncio.sleep(0, "b"))

    @workflow
    async def job(ctx):
        return await ctx.step(fetch_all)

    assert (await job.run()).outputs == [["a", "b"]]


@pytest.mark.parametrize("ending", ["pause", "task cancelled", "stream closed"])
async def test_no_task_outlives_its_run(ending):
    begun = asyncio.Event()

    async def work():
        begun.set()
        await asyncio.sleep(0 if ending == "pause" else 60)

    @workflow
    async def job(ctx):
        await ctx.gather(ctx.ask("a"), ctx.gather(ctx.step(work), ctx.note("working")))

    before = asyncio.all_tasks()
    if ending == "stream closed":
        async with aclosing(job.stream()) as events:
            async for event in events:
                if isinstance(event, NoteEvent):
                    break
    else:
        task = asyncio.create_task(job.run())
        await begun.wait()
        if ending == "task cancelled":
            task.cancel()
        await asyncio.wait([task])
        assert task.cancelled() == (ending == "task cancelled")
    assert asyncio.all_tasks() == before
