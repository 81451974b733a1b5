"""Code changes while runs are paused."""

import asyncio

import pytest

from rejoinder import Graph, Request, Workflow, WorkflowChanged, workflow

from .helpers import World, answer, asker, by_prompt, node, prompts, resume, stored


def look_up(order):
    return 40


def fetch(order):
    return 40


def refund(*, step=look_up, order="A1", prompt="ok?", answer_type=bool, extra=None, ending="paid"):
    async def inner(ctx):
        if extra is not None:
            await extra(ctx)
        if step is not None:
            await ctx.step(step, order)
        if prompt is not None:
            await ctx.ask(prompt, answer_type)
        return ending

    async def outer(ctx):
        return await ctx.call(Workflow(inner))

    return Workflow(outer)


@pytest.mark.parametrize(
    ("change", "recorded", "now"),
    [
        ({"step": fetch}, "step look_up", "makes step fetch"),
        ({"order": "B2"}, "step look_up", "other arguments"),
        ({"step": None}, "step look_up", "makes ask question"),
        ({"prompt": "really?"}, "ask question", "other fields"),
        ({"answer_type": int}, "ask question", "another answer type"),
        ({"prompt": None}, "ask question", "does not reach it"),
        ({"extra": lambda ctx: ctx.say("hi")}, "step look_up", "makes a call of say"),
        ({"extra": lambda ctx: 1 / 0}, "step look_up", "raises ZeroDivisionError"),
    ],
)
async def test_a_change_before_the_pause_is_refused_by_path_and_both_calls(change, recorded, now):
    paused = await refund().run()
    checkpoint, answers = stored(paused), by_prompt(paused, {"ok?": True})
    with pytest.raises(WorkflowChanged, match=f"outer/inner .* {recorded}.* {now}"):
        await refund(**change).run(checkpoint=checkpoint, answers=answers)
    assert checkpoint == paused.checkpoint
    assert (await refund().run(checkpoint=checkpoint, answers=answers)).outputs == ["paid"]


async def test_code_after_the_pause_may_change():
    assert (await answer(refund(ending="new"), await refund().run(), {"ok?": True})).outputs == [
        "new"
    ]


async def test_no_branch_has_an_effect_until_every_branch_is_checked():
    world = World()

    def define(prompt):
        async def both(ctx):
            async def pay():
                await ctx.ask("pay?")
                await ctx.step(world.do, "pay")

            async def other():
                await ctx.step(asyncio.sleep, 0)
                await ctx.ask(prompt)

            await ctx.gather(pay(), other())

        return Workflow(both)

    with pytest.raises(WorkflowChanged):
        await answer(define("new"), await define("old").run(), {"pay?": ""})
    assert world.done == []


async def test_a_mismatch_cannot_be_caught_by_the_workflow():
    def define(prompt):
        async def careless(ctx):
            try:
                return await ctx.ask(prompt)
            except BaseException:
                return "swallowed"

        return Workflow(careless)

    with pytest.raises(WorkflowChanged):
        await answer(define("new"), await define("old").run(), {"old": ""})


def asks(request):
    async def approval(ctx):
        return await ctx.ask(request)

    return Workflow(approval)


async def test_a_request_may_be_renamed_and_gain_a_default_but_not_change_one():
    class Old(Request[bool], name="approve"):
        amount: int = 5

    class Grown(Request[bool], name="approve"):
        amount: int = 5
        currency: str = "EUR"

    class Dearer(Request[bool], name="approve"):
        amount: int = 500

    paused = await asks(Old()).run()
    answers = {paused.pending[0].id: True}
    assert (await resume(asks(Grown()), paused, answers=answers)).outputs == [True]
    with pytest.raises(WorkflowChanged, match="another amount"):
        await resume(asks(Dearer()), paused, answers=answers)


async def test_a_live_argument_of_a_step_counts_by_its_type():
    first, second = refund(order=World()), refund(order=World("other"))
    assert (await answer(second, await first.run(), {"ok?": True})).outputs == ["paid"]


@pytest.mark.parametrize(
    "redraw",
    [
        lambda a, b, c: Graph("g", a).chain(a, c, b),
        lambda a, b, c: Graph("g", a).chain(a, b),
        lambda a, b, c: Graph("g", a).chain(a, b, c, node("d")),
        lambda a, b, c: Graph("g", a).fan_out(a, [b, c]),
        lambda a, b, c: Graph("g", a).edge(a, b).edge(b, c, when=bool),
    ],
)
async def test_a_graph_of_another_shape_is_refused(redraw):
    a, b, c = node("a"), asker("b"), node("c")
    paused = await Graph("g", a).chain(a, b, c).build().run(0)
    with pytest.raises(WorkflowChanged, match="other edges"):
        await answer(redraw(a, b, c).build(), paused, {"b": 1})


async def test_a_graph_may_be_drawn_in_another_order_with_new_code_in_later_nodes():
    a, b = node("a"), asker("b")
    paused = await Graph("g", a).chain(a, b, node("c")).build().run(0)
    redrawn = Graph("g", a).edge(b, node("c", lambda n: n + 1)).edge(a, b).build()
    assert (await answer(redrawn, paused, {"b": 1})).outputs == [2]


def versioned(number):
    @workflow(name="desk", version=number)
    async def desk(ctx):
        return f"v{number} {await ctx.ask(f'v{number}?')}"

    return desk


async def test_a_paused_turn_stays_with_its_version_and_a_new_one_takes_the_highest():
    old, new = versioned(1), versioned(2)
    both = await new.run("again", checkpoint=stored(await old.run()), versions=[old])
    assert prompts(both) == ["v1?", "v2?"]
    result = await answer(old, both, {"v1?": "a", "v2?": "b"}, versions=[new])
    assert result.outputs == ["v1 a", "v2 b"]


async def test_a_missing_version_is_named():
    with pytest.raises(WorkflowChanged, match="desk version 1"):
        await answer(versioned(2), await versioned(1).run(), {"v1?": ""})


@pytest.mark.parametrize("drawn", [False, True], ids=["called", "as a node"])
async def test_an_unfinished_call_of_a_child_stays_with_its_version(drawn):
    def parent(child):
        async def top(ctx):
            return await ctx.call(child)

        return Graph("top", child).build() if drawn else Workflow(top)

    old = versioned(1)
    result = await answer(
        parent(versioned(2)), await parent(old).run(), {"v1?": "a"}, versions=[old]
    )
    assert result.outputs == ["v1 a"]


async def test_a_request_that_a_deploy_stranded_can_be_withdrawn():
    paused = await refund().run()
    changed = refund(step=fetch)
    freed = await resume(changed, paused, withdraw=[paused.pending[0].id])
    assert (freed.status, freed.pending) == ("idle", [])
    assert prompts(await changed.run("again", checkpoint=freed.checkpoint)) == ["ok?"]


async def test_a_restart_can_hand_a_long_lived_turn_to_the_highest_version():
    def define(number):
        @workflow(name="chat", version=number)
        async def chat(ctx, begun):
            if begun is None:
                await ctx.restart(True, latest=True)
            return f"v{number} {await ctx.ask('next?')}"

        return chat

    assert (await answer(define(2), await define(1).run(), {"next?": "a"})).outputs == ["v2 a"]
