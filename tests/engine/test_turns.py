"""Turns of a conversation: input, state, the transcript, outputs and events."""

import pytest
from pydantic import BaseModel

from rejoinder import Graph, Message, Question, Workflow, workflow
from rejoinder.engine import DeltaEvent, InvalidInput, MessageEvent
from rejoinder.testing import check_restores

from .helpers import World, answer, by_prompt, events_of, prompts, resume, stored


class Order(BaseModel):
    id: int


async def words(*pieces):
    for piece in pieces:
        if isinstance(piece, Exception):
            raise piece
        yield piece


@pytest.mark.parametrize(
    ("annotation", "text", "value"),
    [
        (str, '{"id": 1}', '{"id": 1}'),
        (list[Message], "hi", [Message("user", "hi")]),
        (Order, '{"id": 1}', Order(id=1)),
        (int, "7", 7),
    ],
)
async def test_the_annotation_picks_the_input(annotation, text, value):
    got = []

    async def take(ctx, given: annotation):
        got.append(given)

    await Workflow(take).run(text)
    assert got == [value]


async def test_input_that_does_not_fit_is_refused():
    @workflow
    async def take(ctx, order: Order):
        pass

    with pytest.raises(InvalidInput, match="id"):
        await take.run('{"id": "x"}')


@pytest.mark.parametrize("drawn", [False, True], ids=["function", "graph"])
async def test_restore_and_new_input_are_one_call(drawn):
    @workflow
    async def tally(ctx, text: str):
        ctx.state.set("turns", turns := ctx.state.get("turns", 0) + 1)
        await ctx.say(f"turn {turns}")
        return "|".join(message.text for message in ctx.transcript if message.role == "user")

    top = Graph("top", tally).build() if drawn else tally
    events = await events_of(top, "two", checkpoint=stored(await top.run("one")))
    assert [e.text for e in events if isinstance(e, DeltaEvent)] == ["turn 2", "one|two"]
    assert events[-1].result.outputs == ["turn 2", "one|two"]


@pytest.mark.parametrize("drawn", [False, True], ids=["function", "graph"])
async def test_a_new_message_leaves_requests_answerable_and_shares_state_with_their_turn(drawn):
    @workflow
    async def desk(ctx, text: str):
        before = [ctx.state.get("last"), len(ctx.transcript)]
        ctx.state.set("last", text)
        if text == "refund":
            await ctx.ask("sure?")
            return [*before, ctx.state.get("last"), len(ctx.transcript)]

    top = Graph("top", desk).build() if drawn else desk
    paused = await top.run("refund")
    chatted = await top.run("hello", checkpoint=stored(paused))
    assert (chatted.status, chatted.pending) == ("paused", paused.pending)
    assert (await answer(top, chatted, {"sure?": ""})).outputs == [[None, 1, "hello", 2]]


async def test_answers_are_taken_before_the_input_that_comes_with_them():
    world = World()

    @workflow
    async def desk(ctx, text: str):
        if text == "first":
            ctx.state.set("name", await ctx.step(world.do, await ctx.ask("name?")))
        return f"{text} {ctx.state.get('name')}"

    paused = await desk.run("first")
    answers = by_prompt(paused, {"name?": "Ann"})
    result = await desk.run("second", checkpoint=stored(paused), answers=answers)
    assert result.outputs == ["first Ann", "second Ann"]


async def test_a_failed_turn_leaves_another_turns_request_pending_and_new_input_ends_it():
    world = World("bad")

    @workflow
    async def desk(ctx, text: str):
        return await (ctx.ask("sure?") if text == "ask" else ctx.step(world.do, text))

    failed = await desk.run("bad", checkpoint=stored(await desk.run("ask")))
    assert (failed.status, prompts(failed)) == ("failed", ["sure?"])
    moved_on = await desk.run("good", checkpoint=stored(failed))
    assert (await resume(desk, moved_on)).status == "paused"
    assert world.done == ["bad", "good"]


async def test_a_turn_can_tell_that_another_is_already_asking():
    @workflow
    async def desk(ctx, text: str):
        return "still waiting" if ctx.is_pending(Question) else await ctx.ask("sure?")

    second = await desk.run("b", checkpoint=stored(await desk.run("a")))
    assert (second.outputs, prompts(second)) == (["still waiting"], ["sure?"])


async def test_a_returned_message_that_was_said_is_not_said_again():
    @workflow
    async def greet(ctx, text: str):
        return await ctx.say("hello")

    result = await greet.run("hi")
    assert result.outputs == ["hello"]
    assert [(m.role, m.text, m.author) for m in result.checkpoint.transcript] == [
        ("user", "hi", None),
        ("assistant", "hello", "greet"),
    ]


@pytest.mark.parametrize("value", [0, False, "", [], {}])
async def test_only_none_is_no_output(value):
    @workflow
    async def give(ctx):
        return value

    assert (await give.run()).outputs == [value]


async def test_a_streamed_message_is_made_once():
    @workflow
    async def talk(ctx):
        said = await ctx.say(words("a", "", "b"))
        return said.text + await ctx.ask("go")

    events = await events_of(talk)
    assert [event.text for event in events if isinstance(event, DeltaEvent)] == ["a", "b"]
    assert (await check_restores(talk, answer=["c"])).outputs == ["ab", "abc"]


async def test_a_message_that_a_failure_cuts_off_is_closed_and_left_out():
    @workflow
    async def talk(ctx):
        await ctx.say(words("a", ConnectionError()))

    events = await events_of(talk)
    assert [event.message for event in events if isinstance(event, MessageEvent)] == [None]
    result = events[-1].result
    assert (result.status, result.outputs, len(result.checkpoint.transcript)) == ("failed", [], 0)


async def test_the_stream_has_an_event_of_each_kind_and_ends_with_the_status():
    @workflow
    async def everything(ctx):
        await ctx.step(str, 1)
        await ctx.say("hello")
        await ctx.note("nearly")
        await ctx.ask("go")

    events = await events_of(everything)
    kinds = [type(event).__name__.removesuffix("Event") for event in events]
    assert kinds == ["Call", "Step", "Step", "Delta", "Message", "Note", "Request", "Status"]
    assert (events[-1].status, events[-1].result.pending) == ("paused", [events[-2].pending])


async def test_a_restart_keeps_state_and_asks_under_new_ids():
    ids = set()

    @workflow
    async def sum_up(ctx, left: int):
        ctx.state.set("sum", ctx.state.get("sum", 0) + await ctx.ask("next", int))
        if left > 1:
            await ctx.restart(left - 1)
        return ctx.state.get("sum")

    result = await check_restores(sum_up, 3, answer=lambda pending: ids.add(pending.id) or 5)
    assert (result.outputs, len(ids)) == ([15], 3)


async def test_a_branch_cannot_restart_its_call():
    @workflow
    async def job(ctx):
        await ctx.gather(ctx.restart())

    assert "not in a branch" in str((await job.run()).error)
