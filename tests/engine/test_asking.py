"""Requests, their answers, and the pause in between."""

import pytest
from pydantic import BaseModel

from rejoinder import (
    InvalidAnswer,
    Message,
    Question,
    Request,
    RequestWithdrawn,
    Workflow,
    workflow,
)
from rejoinder.engine import UsageError

from .helpers import World, answer, by_prompt, prompts, resume, stored


class Approve(Request[bool], name="approve"):
    order: str


class Address(BaseModel):
    street: str
    number: int


def asking(*args, **options):
    async def only(ctx):
        return [await ctx.ask(*args, **options)]

    return Workflow(only)


async def test_a_pending_request_says_what_is_asked_and_of_whom():
    [pending] = (await asking(Approve(order="A1"), to="manager").run()).pending
    assert (pending.request, pending.kind) == (Approve(order="A1"), "approve")
    assert (pending.path, pending.to, pending.repeatable) == ("only", "manager", False)
    assert pending.answer_schema == {"type": "boolean"}


@pytest.mark.parametrize(
    ("answer_type", "given", "got"),
    [
        (str, "Tuesday", "Tuesday"),
        (int, 0, 0),
        (bool, False, False),
        (int | None, None, None),
        (Address, {"street": "High", "number": 1}, Address(street="High", number=1)),
        (list[Message], [Message("user", "hi")], [Message("user", "hi")]),
    ],
)
async def test_an_answer_arrives_as_its_type(answer_type, given, got):
    top = asking("what?", answer_type)
    paused = await top.run()
    assert paused.pending[0].request == Question(prompt="what?")
    assert (await answer(top, paused, {"what?": given})).outputs == [[got]]


async def test_an_answer_type_that_cannot_be_read_fails_at_the_ask():
    class Socket:
        pass

    result = await asking("which?", Socket).run()
    assert (result.status, result.pending) == ("failed", [])
    assert "cannot be read from JSON" in str(result.error)


async def test_one_bad_answer_in_a_batch_consumes_none():
    world = World()

    @workflow
    async def two(ctx):
        async def branch(name):
            return await ctx.step(world.do, await ctx.ask(name, int))

        return await ctx.gather(branch("a"), branch("b"))

    paused = await two.run()
    with pytest.raises(InvalidAnswer) as caught:
        await answer(two, paused, {"a": 1, "b": "many"})
    assert (caught.value.request_id, world.done) == (paused.pending[1].id, [])

    half = await answer(two, paused, {"a": 1})
    with pytest.raises(InvalidAnswer, match="not pending"):
        await resume(two, half, answers=by_prompt(paused, {"a": 5}))
    assert (await answer(two, half, {"b": 2})).outputs == [[1, 2]]


async def test_a_pause_raises_nothing_and_lets_siblings_finish():
    world, seen = World(), []

    @workflow
    async def job(ctx):
        async def careless():
            try:
                await ctx.ask("go")
            except Exception as error:
                seen.append(error)

        async def busy():
            for name in "abc":
                await ctx.step(world.do, name)

        await ctx.gather(careless(), busy())

    assert (prompts(await job.run()), seen, world.done) == (["go"], [], ["a", "b", "c"])


async def test_a_finally_runs_at_a_pause_with_ctx_calls_refused():
    world, refusals = World(), []

    @workflow
    async def tidy(ctx):
        try:
            await ctx.ask("go")
        finally:
            try:
                await ctx.step(world.do, "clean up")
            except UsageError as error:
                refusals.append(str(error))

    paused = await tidy.run()
    assert (paused.status, world.done) == ("paused", [])
    assert "clean up in a step" in refusals[0]
    assert (await answer(tidy, paused, {"go": ""})).status == "idle"
    assert world.done == ["clean up"]


@pytest.mark.timeout(30)
async def test_code_that_swallows_everything_in_a_loop_still_pauses():
    @workflow
    async def stubborn(ctx):
        for _ in range(100):
            try:
                return await ctx.ask("go")
            except BaseException:
                continue

    paused = await stubborn.run()
    assert (await answer(stubborn, paused, {"go": "on"})).outputs == ["on"]


async def test_notify_runs_once_with_the_request_and_its_id():
    told = []
    top = asking(Approve(order="A1"), notify=lambda request, id: told.append((request, id)))
    paused = await resume(top, await top.run())
    await resume(top, paused, answers={paused.pending[0].id: True})
    assert told == [(Approve(order="A1"), paused.pending[0].id)]


async def test_a_failed_notify_is_tried_again_for_the_same_request():
    told = []

    async def mail(request, id):
        told.append(id)
        if len(told) == 1:
            raise ConnectionError

    top = asking("go", notify=mail)
    failed = await top.run()
    assert (failed.status, failed.pending) == ("failed", [])
    paused = await resume(top, failed)
    assert told == [paused.pending[0].id] * 2


async def test_a_request_lapses_at_its_deadline():
    @workflow
    async def hurried(ctx):
        try:
            return await ctx.ask("go", timeout=60)
        except TimeoutError:
            return await ctx.ask("too late")

    paused = await hurried.run(clock=lambda: 1000)
    assert paused.pending[0].deadline == 1060
    assert prompts(await resume(hurried, paused, clock=lambda: 1059)) == ["go"]
    with pytest.raises(InvalidAnswer, match="timed out"):
        await answer(hurried, paused, {"go": ""}, clock=lambda: 1060)

    lapsed = await resume(hurried, paused, clock=lambda: 1060)
    assert (await answer(hurried, lapsed, {"too late": "ok"}, clock=lambda: 0)).outputs == ["ok"]


async def test_a_withdrawal_that_nothing_catches_ends_the_turn_quietly():
    @workflow
    async def both(ctx):
        await ctx.gather(ctx.ask("a"), ctx.ask("b"))

    paused = await both.run()
    result = await resume(both, paused, withdraw=[paused.pending[0].id])
    assert (result.status, result.pending, result.error) == ("idle", [], None)


async def test_a_withdrawal_can_be_caught():
    @workflow
    async def polite(ctx):
        try:
            await ctx.ask("a")
        except RequestWithdrawn:
            return await ctx.ask("why not?")

    paused = await polite.run()
    withdrawn = await resume(polite, paused, withdraw=[paused.pending[0].id])
    assert (await answer(polite, withdrawn, {"why not?": "busy"})).outputs == ["busy"]


async def test_only_a_pending_request_that_is_not_being_answered_can_be_withdrawn():
    top = asking("go")
    paused = await top.run()
    id = paused.pending[0].id
    for options in ({"withdraw": ["call_unknown"]}, {"withdraw": [id], "answers": {id: ""}}):
        with pytest.raises(InvalidAnswer):
            await top.run(checkpoint=stored(paused), **options)
