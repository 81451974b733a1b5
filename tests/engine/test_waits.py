"""Timers, events, races and signed answers, with no server."""

import asyncio
import math
from datetime import UTC, datetime, timedelta

import pytest
from pydantic import BaseModel

from rejoinder import (
    Caller,
    Graph,
    InvalidAnswer,
    RequestWithdrawn,
    Retry,
    UsageError,
    WorkflowChanged,
    workflow,
)
from rejoinder.testing import Rehearsal, check_restores

DAY = timedelta(days=1)


class Receipt(BaseModel):
    amount: int


async def started(fn, **options):
    run = Rehearsal(workflow(fn), **options)
    await run.send()
    return run


async def test_a_sleep_pauses_until_its_time():
    async def nap(ctx):
        await ctx.sleep(7 * DAY)
        return "awake"

    run = await started(nap)
    assert (run.result.status, run.pending) == ("paused", [])
    assert [(w.type, w.deadline - w.since) for w in run.waiting] == [("timer", 7 * 86400)]
    await run.skip(7 * DAY - timedelta(seconds=1))
    assert run.outputs == []
    assert (await run.skip(2)).status == "idle"
    assert run.outputs == ["awake"]


async def test_a_time_that_has_passed_pauses_nothing():
    async def nap(ctx):
        await ctx.sleep(0)
        await ctx.sleep(datetime(2001, 1, 1, tzinfo=UTC))
        return "awake"

    assert (await started(nap)).outputs == ["awake"]


@pytest.mark.parametrize(
    ("time", "why"),
    [
        (datetime(2100, 1, 1), "naive datetime"),
        (-1, "negative"),
        (-DAY, "negative"),
        (math.inf, "within 300 years"),
        (math.nan, "within 300 years"),
        (timedelta.max, "within 300 years"),
        (datetime.max.replace(tzinfo=UTC), "within 300 years"),
        ("5", "takes seconds"),
        (None, "takes seconds"),
        (True, "takes seconds"),
    ],
)
async def test_a_bad_time_is_refused_by_name(time, why):
    async def nap(ctx):
        await ctx.sleep(time)

    with pytest.raises((ValueError, TypeError), match=why):
        await started(nap)


async def test_a_withdrawn_sleep_raises():
    async def nap(ctx):
        try:
            await ctx.sleep(DAY)
        except RequestWithdrawn:
            return "withdrawn"

    run = await started(nap)
    await run.withdraw(run.waiting[0])
    assert run.outputs == ["withdrawn"]


async def test_an_event_reaches_each_waiting_branch_if_it_fits():
    async def pay(ctx):
        both = await ctx.gather(*(ctx.wait_for("paid", Receipt, key=7) for _ in range(2)))
        return [receipt.amount for receipt in both]

    run = await started(pay)
    with pytest.raises(InvalidAnswer, match="'paid' does not fit: at 'amount'"):
        await run.post("paid", {"amount": "much"}, key="7")
    await run.post("paid", {"amount": 1}, key="8")
    assert len(run.waiting) == 2
    await run.post("paid", {"amount": 5}, key="7")
    assert run.outputs == [[5, 5]]


async def test_a_wait_for_an_event_times_out_inside_a_graph():
    async def wait(ctx, value):
        try:
            return await ctx.wait_for("paid", timeout=DAY)
        except TimeoutError:
            return "late"

    run = Rehearsal(Graph("waits", start=wait).build())
    await run.send("go")
    await run.skip(2 * DAY)
    assert run.outputs == ["late"]


async def test_a_reminder_keeps_the_request_and_a_replay_follows_the_losers():
    async def approve(ctx):
        reminded = []

        async def remind():
            for day in range(3):
                await ctx.sleep(DAY)
                await ctx.say("Reminder.")
                reminded.append(day)

        index, value = await ctx.race(ctx.ask("Yes?", bool), remind())
        await ctx.sleep(9 * DAY)
        return index, value, reminded

    run = await started(approve)
    [asked] = run.pending
    await run.skip(2.5 * DAY)
    assert [p.id for p in run.pending] == [asked.id]
    await run.answer(False)
    assert len(run.waiting) == 1
    await run.skip(9 * DAY)
    assert run.outputs == ["Reminder.", "Reminder.", (0, False, [0, 1])]


async def test_of_those_ready_together_the_first_written_wins_however_deep():
    async def tie(ctx):
        deep = ctx.gather(ctx.gather(ctx.sleep(DAY)))
        return (await ctx.race(deep, ctx.sleep(DAY))).index

    run = await started(tie)
    await run.skip(DAY)
    assert run.outputs == [0]


async def test_a_timer_beats_a_step_which_finishes_but_leads_to_no_other():
    done, release = [], asyncio.Event()

    async def slow():
        await release.wait()
        done.append("slow")

    @workflow
    async def bounded(ctx):
        async def work():
            await ctx.step(slow)
            done.append("after")
            await ctx.step(done.append, "next")

        return (await ctx.race(work(), ctx.sleep(0.01))).index

    async def let_go():
        release.set()

    @workflow
    async def outer(ctx):
        index = await ctx.call(bounded)
        await ctx.step(let_go)
        await ctx.ask("Go on?")
        return index

    paused = await outer.run()
    assert done == ["slow"]
    stored = type(paused.checkpoint).loads(paused.checkpoint.dumps())
    ended = await outer.run(checkpoint=stored, answers={paused.pending[0].id: "yes"})
    assert (ended.outputs, done) == ([1], ["slow"])


async def test_a_late_step_is_recorded_and_a_replay_gives_it_to_nobody():
    seen, release = [], asyncio.Event()

    async def let_go():
        release.set()

    async def slow():
        await release.wait()
        return "late result"

    @workflow
    async def bounded(ctx):
        async def work():
            seen.append(await ctx.step(slow))

        index, _ = await ctx.race(work(), ctx.sleep(0.01))
        await ctx.step(let_go)
        return index, await ctx.ask("Go on?")

    paused = await bounded.run()
    assert b"late result" in paused.checkpoint.dumps()
    ended = await bounded.run(checkpoint=paused.checkpoint, answers={paused.pending[0].id: "yes"})
    assert (ended.outputs, seen) == ([(1, "yes")], [])


async def test_a_loser_takes_no_event():
    async def first(ctx):
        index, _ = await ctx.race(ctx.wait_for("a"), ctx.wait_for("b"))
        return index, await ctx.wait_for("b")

    run = Rehearsal(workflow(first))
    await run.post("b", "kept")
    await run.post("a")
    await run.send()
    assert run.outputs == [(0, "kept")]


async def test_a_resumed_failure_runs_the_race_again_with_its_requests():
    attempts = []

    async def flaky():
        attempts.append(1)
        await asyncio.sleep(0.01)
        if len(attempts) == 1:
            raise OSError("down")

    @workflow
    async def racing(ctx):
        async def work():
            await ctx.step(flaky)
            await ctx.sleep(DAY)

        return await ctx.race(ctx.ask("Cancel?"), work())

    failed = await racing.run()
    assert (failed.status, failed.pending) == ("failed", [])
    resumed = await racing.run(checkpoint=failed.checkpoint)
    assert (len(resumed.pending), len(resumed.waiting), len(attempts)) == (1, 1, 2)


async def test_nested_races_restore_after_every_commit():
    async def double(n):
        return 2 * n

    @workflow
    async def nested(ctx):
        async def inner():
            index, _ = await ctx.race(ctx.sleep(DAY), ctx.ask("Inner?"))
            return await ctx.step(double, index)

        first = await ctx.race(ctx.ask("Outer?"), inner())
        return [*first, await ctx.step(double, 4), await ctx.ask("Last?")]

    result = await check_restores(nested, answer={"Inner?": "a", "Last?": "b"})
    assert result.outputs == [[1, 2, 8, "b"]]


async def test_a_winner_that_no_longer_finishes_is_a_change():
    def version(extra):
        async def racing(ctx):
            async def branch():
                await ctx.sleep(0)
                if extra:
                    await ctx.sleep(0)

            await ctx.race(branch(), ctx.sleep(DAY))
            await ctx.ask("Go on?")

        return workflow(racing)

    paused = await version(False).run()
    with pytest.raises(WorkflowChanged, match="a race that branch 0 won"):
        await version(True).run(checkpoint=paused.checkpoint)


async def test_neither_a_race_nor_a_signed_answer_is_true():
    async def racing(ctx):
        if await ctx.race(ctx.sleep(0)):
            return "approved"

    async def signed(ctx):
        if await ctx.ask("Yes?", bool, signed=True):
            return "approved"

    with pytest.raises(UsageError, match="result of a race"):
        await started(racing)
    with pytest.raises(UsageError, match="signed answer"):
        await (await started(signed)).answer(False)


@pytest.mark.parametrize("relayed", [False, True])
async def test_a_signed_answer_says_who_and_when_and_the_excluded_cannot_give_it(relayed):
    @workflow
    async def vote(ctx):
        given = await ctx.ask("Yes?", bool, to="senior", signed=True, exclude="ann")
        await ctx.sleep(DAY)
        return [given.value, given.user, sorted(given.roles), given.at.isoformat()]

    async def parent(ctx):
        return await ctx.call(vote, on_request=ctx.ask if relayed else None)

    run = await started(parent, caller=Caller(user="cleo"))
    for user in ("ann", "cleo"):
        with pytest.raises(InvalidAnswer, match="may answer 0"):
            await run.answer(True, user=user, roles="senior")
    await run.skip(DAY)
    await run.answer(False, user="bob", roles="senior")
    then = run.now.isoformat()
    await run.skip(DAY)
    assert run.outputs == [[False, "bob", ["senior"], then]]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("outlasts_its_call", [False, True])
async def test_a_long_step_that_loses_goes_on_saving_and_spoils_nothing(outlasts_its_call):
    release, saved = asyncio.Event(), []

    async def work(progress):
        progress["first"] = "x" * 5000
        await release.wait()
        progress["second"] = "y" * 5000
        saved.append(len(progress))

    async def let_go():
        release.set()

    async def race(ctx):
        both = ctx.gather(ctx.long_step(work), ctx.step(let_go), limit=1)
        return (await ctx.race(both, ctx.sleep(0.01))).index

    @workflow
    async def outer(ctx):
        index = await (ctx.call(workflow(race)) if outlasts_its_call else race(ctx))
        await ctx.step(let_go)
        return index, await ctx.ask("Go on?")

    paused = await outer.run()
    stored = type(paused.checkpoint).loads(paused.checkpoint.dumps())
    ended = await outer.run(checkpoint=stored, answers={paused.pending[0].id: "yes"})
    assert (ended.outputs, saved) == ([(1, "yes")], [2])


@pytest.mark.parametrize("timeout", [-1, math.inf, "5", datetime(2100, 1, 1)])
async def test_a_bad_timeout_is_refused_by_name(timeout):
    async def wait(ctx):
        await ctx.wait_for("paid", timeout=timeout)

    with pytest.raises(ValueError, match=r"The timeout of ctx\.wait_for is a timedelta"):
        await started(wait)


async def test_a_wait_for_the_time_that_is_left_is_replayed_when_none_is():
    @workflow
    async def wait(ctx):
        await ctx.sleep(noon - run.now)
        try:
            await ctx.wait_for("paid", timeout=noon + DAY - run.now)
        except TimeoutError:
            return await ctx.ask("Still there?")

    run = Rehearsal(wait)
    noon = run.now + DAY
    await run.send()
    await run.skip(noon + 5 * DAY)
    await run.answer("yes")
    assert run.outputs == ["yes"]


async def test_a_winner_and_a_signed_answer_are_stored_with_no_declaration():
    @workflow
    async def child(ctx):
        return await ctx.race(ctx.sleep(DAY), ctx.ask("Agreed?", Receipt, signed=True))

    async def parent(ctx):
        ctx.state.set("won", await ctx.call(child))
        await ctx.sleep(DAY)
        won = ctx.state.get("won")
        return won.index, won.value.user, won.value.value

    run = await started(parent)
    await run.answer({"amount": 3}, user="ann")
    await run.skip(DAY)
    assert run.outputs == [(1, "ann", Receipt(amount=3))]


async def test_a_step_that_loses_between_two_attempts_is_not_tried_again():
    attempts, failed = [], asyncio.Event()

    async def pay():
        attempts.append("pay")
        failed.set()
        raise ConnectionError

    @workflow
    async def bounded(ctx):
        paying = ctx.step(pay, retry=Retry(3, delay=0.2))
        return (await ctx.race(paying, ctx.step(failed.wait))).index

    assert ((await bounded.run()).outputs, attempts) == ([1], ["pay"])
