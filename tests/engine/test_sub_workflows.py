"""A workflow called by another."""

import pytest

from rejoinder import Caller, Graph, Question, Request, Workflow, workflow
from rejoinder.engine import CallEvent, MessageEvent, NoteEvent, UsageError
from rejoinder.testing import check_restores

from .helpers import World, answer, asker, events_of, prompts, resume


class Spend(Request[bool], name="spend"):
    amount: int


@workflow
async def buy(ctx, amount: int):
    return await ctx.ask(Spend(amount=amount), to="manager")


@workflow
async def chatty(ctx):
    await ctx.note("thinking")
    await ctx.say("hello")
    return "not an output"


def calling(child, value=None, name="parent", **options):
    async def body(ctx):
        return [await ctx.call(child, value, **options)]

    return Workflow(body, name=name)


async def test_one_child_called_twice_at_once_gets_each_answer_and_state_in_the_right_call():
    @workflow
    async def child(ctx, name: str):
        assert ctx.state.get("name") is None
        ctx.state.set("name", name)
        given = await ctx.ask("same question")
        return ctx.state.get("name") + given

    @workflow
    async def parent(ctx):
        ctx.state.set("name", "parent")
        both = await ctx.gather(ctx.call(child, "a"), ctx.call(child, "b"))
        return [*both, ctx.state.get("name")]

    paused = await parent.run()
    first, second = paused.pending
    half = await resume(parent, paused, answers={second.id: "2"})
    assert half.pending == [first]
    assert (await resume(parent, half, answers={first.id: "1"})).outputs == [["a1", "b2", "parent"]]


async def test_messages_and_notes_bubble_up_with_their_path():
    events = await events_of(calling(calling(chatty, name="middle")))
    path = "parent/middle/chatty"
    assert [(e.path, e.text) for e in events if isinstance(e, NoteEvent)] == [(path, "thinking")]
    said = next(event for event in events if isinstance(event, MessageEvent))
    assert (said.path, said.author, said.quiet) == (path, "chatty", False)
    calls = [(e.path.count("/"), e.phase) for e in events if isinstance(e, CallEvent)]
    assert calls == [(n, "started") for n in (0, 1, 2)] + [(n, "finished") for n in (2, 1, 0)]
    assert events[-1].result.outputs == ["hello", [["not an output"]]]


async def test_what_a_quiet_child_says_is_a_note_that_still_joins_the_transcript():
    events = await events_of(calling(calling(chatty, name="middle"), quiet=True))
    result = events[-1].result
    assert next(event for event in events if isinstance(event, MessageEvent)).quiet
    assert result.outputs == [[["not an output"]]]
    assert result.checkpoint.transcript[0].text == "hello"


async def test_a_parent_answers_some_requests_and_passes_on_the_rest():
    def small_change(request):
        return True if request.amount < 10 else None

    assert (await calling(buy, 5, on_request=small_change).run()).outputs == [[True]]
    top = calling(buy, 50, on_request=small_change)
    paused = await top.run()
    [pending] = paused.pending
    assert (pending.request, pending.to, pending.path) == (
        Spend(amount=50),
        "manager",
        "parent/buy",
    )
    assert (await resume(top, paused, answers={pending.id: False})).outputs == [[False]]


async def test_a_parent_can_answer_no():
    assert (await calling(buy, 5, on_request=lambda request: False).run()).outputs == [[False]]


async def test_a_reworded_request_keeps_its_answer_type_and_addressee():
    top = calling(buy, 5, on_request=lambda request: Question(prompt=f"Spend {request.amount}?"))
    paused = await top.run()
    assert (paused.pending[0].answer_type, paused.pending[0].to) == (bool, "manager")
    assert (await answer(top, paused, {"Spend 5?": True})).outputs == [[True]]


async def test_a_handler_can_take_steps_and_ask_for_itself():
    world = World()

    @workflow
    async def parent(ctx):
        async def check_budget(request):
            await ctx.step(world.do, "look up")
            return await ctx.ask("budget?", int) >= request.amount

        return await ctx.call(calling(buy, 5, name="middle"), on_request=check_budget)

    assert (await check_restores(parent, answer={"budget?": 7})).outputs == [[True]]
    assert world.done == ["look up"]


async def test_handlers_see_a_request_from_the_nearest_outwards():
    def adding(word):
        return lambda request: Question(prompt=f"{request.prompt} {word}")

    middle = calling(Graph("graph", asker("a")).build(), name="middle", on_request=adding("near"))
    assert prompts(await calling(middle, on_request=adding("far")).run()) == ["a near far"]


async def test_a_handlers_answer_must_fit():
    error = (await calling(buy, 5, on_request=lambda request: "perhaps").run()).error
    assert isinstance(error, UsageError)
    assert "on_request of parent" in str(error)


async def test_deps_are_live_and_the_caller_stays_whoever_began_the_turn():
    @workflow
    async def child(ctx):
        async def look():
            return [ctx.deps["db"], ctx.caller.user]

        await ctx.ask("go")
        return [*await ctx.step(look), sorted(ctx.caller.roles)]

    top = calling(Graph("graph", child).build())
    paused = await top.run(deps={"db": "first secret"}, caller=Caller("acme", "ann", ["staff"]))
    assert b"secret" not in paused.checkpoint.dumps()
    result = await answer(top, paused, {"go": ""}, deps={"db": "new"}, caller=Caller("acme", "bob"))
    assert result.outputs == [[["new", "ann", ["staff"]]]]


async def test_a_childs_failure_can_be_caught_and_replays_the_same_way():
    world = World("b")

    @workflow
    async def child(ctx):
        await ctx.step(world.do, "a")
        await ctx.step(world.do, "b")

    @workflow
    async def parent(ctx):
        try:
            await ctx.call(child)
        except ConnectionError as error:
            return await ctx.ask(str(error))

    paused = await parent.run()
    world.broken.clear()
    assert (await answer(parent, paused, {"b is down": "ok"})).outputs == ["ok"]
    assert world.done == ["a", "b"]


async def test_a_child_cannot_change_its_parents_value():
    @workflow
    async def child(ctx, items):
        items.append("child")

    @workflow
    async def parent(ctx):
        await ctx.call(child, items := [])
        return items

    assert (await parent.run()).outputs == [[]]


async def test_a_child_cannot_use_its_parents_ctx():
    @workflow
    async def parent(ctx):
        async def child(own):
            await ctx.say("hello")

        await ctx.call(Workflow(child))

    assert "which has its own" in str((await parent.run()).error)


@pytest.mark.parametrize("child", [prompts, Graph("unbuilt", chatty)], ids=["function", "drawing"])
async def test_only_a_workflow_can_be_called(child):
    assert "ctx.call takes a workflow" in str((await calling(child).run()).error)
