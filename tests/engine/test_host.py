"""What a server does with a run and a checkpoint, beyond what `Workflow.run` offers."""

import pytest

from rejoinder import Checkpoint, CheckpointUnreadable, InvalidAnswer, RequestWithdrawn, workflow
from rejoinder.engine import Caller
from rejoinder.engine.host import (
    Catalog,
    LaterFormat,
    Run,
    Typed,
    broken_turns,
    checked,
    open_requests,
    unseal,
)

from .helpers import World, hosted, prompts


def payer(world):
    @workflow
    async def pay(ctx, text: str):
        return await ctx.step(world.do, text)

    return pay


async def test_a_kept_turn_outlives_other_turns_and_is_resumed_alone():
    world = World("a", "b")
    pay = payer(world)
    result = await hosted(pay, None, "a")
    result = await hosted(pay, result, "b", keep=["1"])
    result = await hosted(pay, result, "c", keep=["1", "2"])
    assert (result.status, broken_turns(result.checkpoint)) == ("idle", ["1", "2"])
    world.broken.clear()
    result = await hosted(pay, result, resume=True, only=["1"])
    assert (result.outputs, broken_turns(result.checkpoint)) == (["a"], ["2"])
    result = await hosted(pay, result, give_up=["2"])
    assert (world.done, broken_turns(result.checkpoint)) == (["a", "b", "c", "a"], [])


async def test_a_request_whose_notify_failed_is_withdrawn_without_telling_anybody():
    world = World("mail")

    async def mail(request, id):
        await world.do("mail")

    @workflow
    async def approve(ctx, text: str):
        try:
            await ctx.ask("Pay?", notify=mail)
        except RequestWithdrawn:
            return "withdrawn"

    failed = await hosted(approve, None, "go")
    [(id, turn)] = open_requests(failed.checkpoint).items()
    assert turn == ("1", "broken")
    assert (await hosted(approve, failed, withdraw=[id])).outputs == ["withdrawn"]
    assert world.done == ["mail"]


async def test_a_request_behind_a_failed_step_is_withdrawn_with_its_turn():
    world = World("a")

    @workflow
    async def both(ctx, text: str):
        await ctx.gather(ctx.step(world.do, "a"), ctx.ask("Pay?"), limit=1)

    failed = await hosted(both, None, "go")
    result = await hosted(both, failed, withdraw=list(open_requests(failed.checkpoint)))
    assert (result.status, open_requests(result.checkpoint), world.done) == ("idle", {}, ["a"])


@workflow
async def ask_twice(ctx, text: str):
    async def ask(prompt):
        try:
            return await ctx.ask(prompt, dict[str, int])
        except TimeoutError:
            await ctx.say(f"{prompt} timed out")

    await ctx.gather(ask("a"), ask("b"))


async def test_a_host_can_time_out_a_request_that_has_no_deadline():
    paused = await hosted(ask_twice, None, "go")
    result = await hosted(ask_twice, paused, time_out=[paused.pending[0].id])
    assert (result.outputs, prompts(result)) == (["a timed out"], ["b"])


async def test_answers_have_one_meaning_however_they_are_spelt_and_a_misfit_has_a_reason():
    paused = await hosted(ask_twice, None, "go")
    id = paused.pending[0].id
    run = Run(ask_twice, paused.checkpoint, Catalog([ask_twice]), caller=Caller(), options={})
    await run.restore()
    assert run.meaning({id: Typed('{"y": 2, "x": 1}')}) == run.meaning({id: {"x": 1, "y": 2}})
    assert run.meaning({id: {"x": 1}}) != run.meaning({id: {"x": 2}})
    with pytest.raises(InvalidAnswer) as misfit:
        run.read({id: Typed("soon")})
    with pytest.raises(InvalidAnswer) as unknown:
        run.read({"call_0": 1})
    await run.close()
    assert str(misfit.value).endswith(f"does not fit: {misfit.value.reason}")
    assert unknown.value.reason is None


def test_data_of_a_later_format_is_told_from_damage():
    for later in (
        lambda: unseal(b"RJ2:anything"),
        lambda: checked({"1": {"kind": "turn"}, "1/0": {"kind": "hologram"}}),
    ):
        with pytest.raises(LaterFormat, match="upgrade Rejoinder"):
            later()
    for damaged in (lambda: unseal(Checkpoint().dumps()[:-1]), lambda: checked({"1": {"kind": 7}})):
        with pytest.raises(CheckpointUnreadable) as caught:
            damaged()
        assert not isinstance(caught.value, LaterFormat)
