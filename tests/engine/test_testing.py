"""`rejoinder.testing`."""

from itertools import count

import pytest

from rejoinder import Question, Workflow, workflow
from rejoinder.testing import LEAVE, RestoreDiffers, check_restores, run_to_end

from .helpers import World, prompts


@workflow
async def interview(ctx):
    name = await ctx.ask("name?")
    await ctx.say(f"Hello {name}")
    return await ctx.ask("town?")


@pytest.mark.parametrize("run", [run_to_end, check_restores])
@pytest.mark.parametrize(
    "answer",
    [["x", "x"], {"name?": "x", "town?": "x"}, {"question": "x"}, {Question: "x"}, lambda p: "x"],
)
async def test_answers_come_from_a_list_a_mapping_or_a_function(run, answer):
    result = await run(interview, answer=answer)
    assert (result.status, result.outputs) == ("idle", ["Hello x", "x"])


@pytest.mark.parametrize("answer", [["x"], {"name?": "x", "town?": LEAVE}])
async def test_a_request_with_no_answer_stays_pending(answer):
    assert prompts(await check_restores(interview, answer=answer)) == ["town?"]


async def test_a_workflow_that_asks_for_ever_is_given_up_on():
    @workflow
    async def endless(ctx):
        await ctx.ask("again?")
        await ctx.restart()

    with pytest.raises(RuntimeError, match="still asks"):
        await run_to_end(endless, answer=lambda pending: "")


async def test_the_check_has_each_effect_happen_once_even_in_branches():
    world = World("c2")

    @workflow
    async def job(ctx):
        async def branch(name):
            for n in range(3):
                await ctx.step(world.do, f"{name}{n}")

        await ctx.gather(*map(branch, "abc"))

    assert (await check_restores(job)).status == "failed"
    assert len(world.done) == len(set(world.done)) == 9


async def in_an_argument(ctx):
    await ctx.step(str, next(ctx.deps))


async def in_a_message(ctx):
    await ctx.step(str, 1)
    await ctx.say(str(next(ctx.deps)))


async def in_the_result(ctx):
    number = next(ctx.deps)
    await ctx.step(str, 1)
    return number


@pytest.mark.parametrize(
    ("body", "report"),
    [
        (in_an_argument, "only after a restore"),
        (in_a_message, "text='1'"),
        (in_the_result, "text='0'"),
    ],
)
async def test_the_check_finds_a_value_that_should_have_come_from_a_step(body, report):
    with pytest.raises(RestoreDiffers, match=report):
        await check_restores(Workflow(body), deps=count())
