"""A restored run does what one that never stopped would have done."""

import asyncio

import pytest

from rejoinder import (
    Checkpoint,
    CheckpointUnreadable,
    Graph,
    InvalidAnswer,
    Workflow,
    WorkflowChanged,
    workflow,
)
from rejoinder.engine import AnswerEvent, MessageEvent, NoteEvent, RequestEvent, StepEvent
from rejoinder.testing import check_restores

from .helpers import World, answer, asker, by_prompt, events_of, node, prompts, resume, stored


def nested_graphs():
    @workflow
    async def c(ctx, so_far):
        return so_far | {"c": await ctx.ask("c", int)}

    fork, a, b = node("fork"), asker("a"), asker("b")
    merge = node("merge", lambda both: dict(zip("ab", both, strict=True)))
    inner = Graph("inner", start=fork).fan_out(fork, [a, b]).join([a, b], merge).build()
    return Graph("outer", start=inner).chain(inner, c, node("finish")).build()


def nested_functions():
    @workflow
    async def inner(ctx):
        a, b = await ctx.gather(ctx.call(asker("a")), ctx.call(asker("b")))
        return {"a": a, "b": b}

    @workflow
    async def outer(ctx, _):
        return await ctx.call(inner) | {"c": await ctx.ask("c", int)}

    return outer


@pytest.mark.parametrize("define", [nested_graphs, nested_functions])
@pytest.mark.parametrize("batches", [["ab"], ["a", "b"], ["b", "a"]], ids="-".join)
async def test_parallel_requests_of_a_child_are_answered_together_or_apart(define, batches):
    result = await define().run({})
    assert [pending.path for pending in result.pending] == ["outer/inner/a", "outer/inner/b"]
    left = {pending.prompt: pending.id for pending in result.pending}
    for batch in batches:
        assert {pending.prompt: pending.id for pending in result.pending} == left
        result = await answer(define(), result, {name: " ab".index(name) for name in batch})
        left = {name: id for name, id in left.items() if name not in batch}
    assert (result.status, prompts(result), result.outputs) == ("paused", ["c"], [])

    result = await answer(define(), result, {"c": 3})
    assert (result.status, result.pending) == ("idle", [])
    assert result.outputs == [{"a": 1, "b": 2, "c": 3}]


@pytest.mark.parametrize("drawn", [False, True], ids=["called", "as a node"])
async def test_a_child_keeps_its_place_and_its_state(drawn):
    @workflow
    async def child(ctx, _):
        got = []
        while (count := ctx.state.get("count", 0)) < 2:
            ctx.state.set("count", count + 1)
            got.append(await ctx.ask(f"number {count + 1}"))
        return got

    @workflow
    async def parent(ctx):
        return await ctx.call(child)

    top = Graph("outer", Graph("inner", child).build()).build() if drawn else parent
    first = await top.run()
    second = await answer(top, first, {"number 1": "x"})
    assert prompts(second) == ["number 2"]
    last = await answer(top, second, {"number 2": "y"})
    assert (last.outputs, last.pending) == ([["x", "y"]], [])


async def test_a_restore_emits_nothing_old_and_repeats_no_step():
    world = World()

    @workflow
    async def talk(ctx):
        await ctx.note("old note")
        await ctx.say("old message")
        await ctx.step(world.do, "old step")
        await ctx.say(await ctx.ask("go"))

    paused = await talk.run()
    events = await events_of(
        talk, checkpoint=stored(paused), answers=by_prompt(paused, {"go": "new"})
    )

    assert not [e for e in events if isinstance(e, NoteEvent | StepEvent | RequestEvent)]
    assert [e.message.text for e in events if isinstance(e, MessageEvent)] == ["new"]
    assert isinstance(events[0], AnswerEvent)
    assert (events[-1].result.outputs, world.done) == (["new"], ["old step"])


async def test_restoring_with_nothing_new_changes_nothing():
    top = nested_graphs()
    paused = await top.run({})
    [only] = await events_of(top, checkpoint=stored(paused))
    assert only.result.pending == paused.pending
    assert only.result.checkpoint.dumps() == paused.checkpoint.dumps()


async def test_resuming_twice_from_one_checkpoint_gives_the_same_and_leaves_it_unchanged():
    @workflow
    async def collect(ctx, items: list[int]):
        items.append(await ctx.ask("more", int))
        ctx.state.set("items", items)
        await ctx.say("thanks")
        return items

    paused = await collect.run([1])
    before = paused.checkpoint.dumps()
    results = [
        await collect.run(checkpoint=paused.checkpoint, answers=by_prompt(paused, {"more": n}))
        for n in (2, 2, 3)
    ]
    assert [r.outputs for r in results] == [["thanks", [1, n]] for n in (2, 2, 3)]
    assert [r.checkpoint.transcript[-1].text for r in results] == ["[1, 2]", "[1, 2]", "[1, 3]"]
    assert results[0].checkpoint == results[1].checkpoint
    assert paused.checkpoint.dumps() == before


async def test_users_of_one_definition_see_nothing_of_each_other():
    @workflow
    async def remember(ctx, name: str):
        ctx.state.set("name", name)
        await ctx.step(asyncio.sleep, 0)
        await ctx.ask(f"Ready, {name}?")
        return [ctx.state.get("name"), *(message.text for message in ctx.transcript)]

    async def visit(name):
        return await answer(top, await top.run(name), {f"Ready, {name}?": ""})

    top, names = Graph("top", remember).build(), [f"user {n}" for n in range(20)]
    results = await asyncio.gather(*map(visit, names))
    assert [result.outputs for result in results] == [[[name, name]] for name in names]


async def test_ids_follow_the_seed_and_differ_between_branches_of_a_conversation():
    @workflow
    async def twice(ctx):
        await ctx.gather(ctx.ask("same"), ctx.ask("same"))
        await ctx.ask("later")

    one, again, other = [await twice.run(seed=seed) for seed in (1, 1, 2)]
    ids = [pending.id for pending in one.pending]
    assert [pending.id for pending in again.pending] == ids
    assert len({*ids, *(pending.id for pending in other.pending)}) == 4

    left, right = [await resume(twice, one, answers=dict.fromkeys(ids, "")) for _ in range(2)]
    assert left.pending[0].id != right.pending[0].id


async def test_ids_do_not_depend_on_which_branch_is_faster():
    async def dawdle(ctx, name):
        for _ in range(ctx.deps[name]):
            await asyncio.sleep(0)

    @workflow
    async def race(ctx):
        async def branch(name):
            await ctx.step(dawdle, ctx, name)
            return await ctx.ask(name)

        return await ctx.gather(branch("a"), branch("b"))

    one = await race.run(seed=1, deps={"a": 0, "b": 9})
    other = await race.run(seed=1, deps={"a": 9, "b": 0})
    assert [(p.prompt, p.id) for p in one.pending] == [(p.prompt, p.id) for p in other.pending]
    assert (await answer(race, other, {"a": "A", "b": "B"})).outputs == [["A", "B"]]


async def test_a_call_takes_its_place_when_it_is_made():
    def define(first_awaited):
        async def both(ctx):
            calls = [ctx.step(str, 0), ctx.step(str, 1)]
            got = {n: await calls[n] for n in (first_awaited, 1 - first_awaited)}
            await ctx.ask("go")
            return [got[0], got[1]]

        return Workflow(both)

    assert (await answer(define(0), await define(1).run(), {"go": ""})).outputs == [["0", "1"]]


async def test_live_code_gets_a_copy_as_restored_code_does():
    shared = {"items": [1]}

    async def fetch():
        return shared

    @workflow
    async def mutate(ctx):
        got = await ctx.step(fetch)
        got["items"].append(2)
        ctx.state.set("got", got)
        ctx.state.get("got")["items"].append(3)
        await ctx.ask("go")
        return [got, ctx.state.get("got")]

    assert (await check_restores(mutate, answer=[""])).outputs == [[{"items": [1, 2]}] * 2]
    assert shared == {"items": [1]}


@pytest.mark.parametrize("drawn", [False, True], ids=["function", "graph"])
async def test_a_refused_restore_runs_nothing_of_the_new_input(drawn):
    world = World()

    def define(prompt):
        async def act(ctx, text: str):
            await ctx.step(world.do, text)
            await ctx.ask(prompt)

        return Graph("top", act).build() if drawn else Workflow(act)

    checkpoint = stored(await define("before").run("one"))
    with pytest.raises(WorkflowChanged):
        await define("after").run("two", checkpoint=checkpoint)
    with pytest.raises(InvalidAnswer):
        await define("before").run("two", checkpoint=checkpoint, answers={"call_unknown": ""})
    assert world.done == ["one"]


async def test_a_damaged_checkpoint_is_refused():
    data = (await nested_graphs().run({})).checkpoint.dumps()
    for damaged in (b"", data[:-1], data.replace(b'"a"', b'"z"'), b"RJ2" + data[3:]):
        with pytest.raises(CheckpointUnreadable):
            Checkpoint.loads(damaged)
