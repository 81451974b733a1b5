"""Cost follows what is new: long loops, wide forks and deep nesting."""

import gc

import pytest

from rejoinder import Graph, Message, Workflow, workflow
from rejoinder.engine.codec import dumps
from rejoinder.engine.workflow import drive

from .helpers import answer, asker, node, resume

WIDE = 10_000


async def add_one(n):
    return n + 1


def graph_loop(rounds, entered):
    @workflow
    async def count(ctx, n):
        entered.append(n)
        return await ctx.step(add_one, n)

    graph = Graph("loop", count, max_steps=rounds + 1)
    return graph.switch(count, [(lambda n: n < rounds, count)], default=asker("go")).build()


def forking_loop(rounds, entered):
    fork, a, b = node("fork", lambda n: entered.append(n) or n + 1), node("a"), node("b")
    merge = node("merge", max)
    graph = Graph("loop", fork, max_steps=3 * rounds + 1).fan_out(fork, [a, b]).join([a, b], merge)
    return graph.switch(merge, [(lambda n: n < rounds, fork)], default=asker("go")).build()


def restarting_loop(rounds, entered):
    @workflow
    async def loop(ctx, n):
        entered.append(n)
        if n < rounds:
            await ctx.restart(await ctx.step(add_one, n))
        return await ctx.ask("go", int)

    return loop


@pytest.mark.parametrize("define", [graph_loop, forking_loop, restarting_loop])
async def test_a_checkpoint_after_10000_rounds_is_as_small_and_replays_as_little_as_after_10(
    define,
):
    sizes = []
    for rounds in (10, 10_000):
        entered = []
        top = define(rounds, entered)
        paused = await top.run(0)
        assert len(entered) >= rounds
        entered.clear()
        assert (await answer(top, paused, {"go": 7})).outputs == [7]
        assert len(entered) <= 1
        sizes.append(len(paused.checkpoint.dumps()))
    assert sizes[1] <= sizes[0] + 20


@workflow
async def each(ctx, n):
    return await ctx.ask(str(n), int)


@workflow
async def gathered(ctx, items):
    return await ctx.gather(*(ctx.call(each, n) for n in items))


def mapped():
    return Graph("wide", start := node("start")).map(start, each).build()


def fanned_out():
    start, branches = node("start"), [asker(str(n)) for n in range(WIDE)]
    return Graph("wide", start).fan_out(start, branches).join(branches, node("end")).build()


@pytest.mark.parametrize(
    "define",
    [lambda: gathered, mapped, pytest.param(fanned_out, marks=pytest.mark.slow)],
    ids=["gather", "map", "fan-out"],
)
async def test_10000_parallel_branches_pause_and_restore(define):
    top = define()
    paused = await top.run(list(range(WIDE)) if define is not fanned_out else 0)
    assert len({pending.id for pending in paused.pending}) == WIDE
    half = await resume(top, paused, answers={p.id: int(p.prompt) for p in paused.pending[::2]})
    done = await resume(top, half, answers={p.id: int(p.prompt) for p in half.pending})
    assert done.outputs == [list(range(WIDE))]


def in_a_function(child, **options):
    async def level(ctx, _):
        return await ctx.call(child, **options) + 1

    return Workflow(level)


def behind_a_handler(child):
    return in_a_function(child, on_request=lambda request: request)


def in_a_graph(child):
    return Graph("level", child).edge(child, node("up", lambda n: n + 1)).build()


def in_a_fork(child):
    start, one = node("start"), node("one", lambda _: 1)
    graph = Graph("level", start).fan_out(start, [child, one])
    return graph.join([child, one], node("up", sum)).build()


@pytest.mark.parametrize("wrap", [in_a_function, behind_a_handler, in_a_graph, in_a_fork])
@pytest.mark.parametrize("levels", [100, 300])
async def test_deep_nesting_pauses_and_restores(wrap, levels):
    top = asker("bottom")
    for _ in range(levels):
        top = wrap(top)
    paused = await top.run(0)
    assert paused.status == "paused", paused.error
    assert paused.pending[0].path.count("/") == levels
    assert (await answer(top, paused, {"bottom": 0})).outputs == [levels]


async def test_a_finished_call_collapses_to_its_result():
    @workflow
    async def busy(ctx, steps):
        for n in range(steps):
            await ctx.step(add_one, n)

    @workflow
    async def parent(ctx, steps):
        await ctx.call(busy, steps)
        await ctx.ask("go")

    few, many = [len((await parent.run(steps)).checkpoint.dumps()) for steps in (1, 1000)]
    assert many <= few + 10


async def test_a_message_is_stored_once_however_it_is_passed_around():
    @workflow
    async def child(ctx, messages: list[Message]):
        ctx.state.set("kept", messages)
        await ctx.step(list, ctx.transcript)
        await ctx.ask("go")

    @workflow
    async def parent(ctx, messages: list[Message]):
        draft = await ctx.append(Message("assistant", "a long reply"))
        await ctx.call(child, [*messages, await ctx.say(await ctx.say(draft))])

    data = (await parent.run("a long question")).checkpoint.dumps()
    assert (data.count(b"a long question"), data.count(b"a long reply")) == (1, 1)


async def test_the_3000th_step_commits_as_little_as_the_first():
    written = []

    @workflow
    async def long(ctx):
        for n in range(3000):
            await ctx.step(add_one, n)

    def prepare(run):
        async def commit():
            if changes := run.journal.drain():
                written.append(len(dumps(changes)))

        run.on_commit = commit

    await drive(long, None, {}, prepare)
    assert len(written) == 3001
    assert written[-1] <= written[1] + 10


@workflow
async def returns(ctx, text: str):
    return text


go = asker("go")


@workflow
async def busy_and_asking(ctx, text: str):
    ctx.state.set("text", text)
    await ctx.gather(ctx.step(add_one, 1), ctx.say(text), ctx.call(go), limit=2)


def forking():
    start, a = node("start"), node("a")
    return Graph("g", start).fan_out(start, [a, go]).join([a, go], node("end")).build()


@pytest.mark.parametrize("top", [returns, go, busy_and_asking, forking()], ids=repr)
async def test_a_run_leaves_nothing_for_the_garbage_collector(top):
    async def converse():
        result = await top.run("hello")
        await resume(top, result, answers={pending.id: 1 for pending in result.pending})
        answers = {pending.id: 1 for pending in result.pending}
        await top.run("again", checkpoint=result.checkpoint, answers=answers)

    await converse()  # fills the definition's caches
    gc.collect()
    gc.disable()
    try:
        await converse()
        assert gc.collect() == 0
    finally:
        gc.enable()
