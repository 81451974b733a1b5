"""Steps run at least once, and never again after their commit."""

import asyncio
import math
import threading
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Generic, TypeVar
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel

from rejoinder import NotStorable, Retry, Workflow, step_key, workflow
from rejoinder.engine import StepEvent, UsageError

from .helpers import World, answer, events_of, prompts, resume

T = TypeVar("T")


class Page(BaseModel, Generic[T]):
    items: list[T]


class Pet(BaseModel):
    name: str


class Dog(Pet):
    tricks: int


class Home(BaseModel):
    pet: Pet


class CardRefused(Exception):
    def __init__(self, code):
        super().__init__(f"declined with {code}")
        self.code = code


def one_step(fn, *args, **options):
    async def only(ctx):
        return await ctx.step(fn, *args, **options)

    return Workflow(only)


async def test_a_sync_step_runs_in_a_thread_and_has_its_key():
    def where():
        return [threading.get_ident(), step_key()]

    [[thread, key]] = (await one_step(where).run()).outputs
    assert thread != threading.get_ident()
    assert key


@pytest.mark.parametrize(
    ("retry", "attempts", "status"),
    [
        (None, 1, "failed"),
        (Retry(1, delay=0), 2, "failed"),
        (Retry(5, delay=0), 3, "idle"),
        (Retry(5, delay=0, on=KeyError), 1, "failed"),
        (Retry(5, delay=0, on=(KeyError, OSError)), 3, "idle"),
        (2, 3, "idle"),
    ],
)
async def test_a_step_is_retried_under_one_key(retry, attempts, status):
    keys = []

    async def flaky():
        keys.append(step_key())
        if len(keys) < 3:
            raise ConnectionError

    assert (await one_step(flaky, retry=retry).run()).status == status
    assert keys == keys[:1] * attempts


async def test_the_wait_between_attempts_doubles_up_to_its_limit(monkeypatch):
    waits, sleep = [], asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda delay: waits.append(delay) or sleep(0))
    await one_step(int, "x", retry=Retry(4, delay=1, max_delay=5)).run()
    for wait, most in zip(filter(None, waits), [1, 2, 4, 5], strict=True):
        assert 0.75 * most <= wait <= most


@pytest.mark.parametrize("timeout", [0.01, timedelta(milliseconds=10)])
async def test_a_timeout_bounds_each_attempt_and_is_recorded(timeout):
    attempts = []

    async def hang():
        attempts.append(1)
        await asyncio.Event().wait()

    @workflow
    async def patient(ctx):
        try:
            await ctx.step(hang, timeout=timeout, retry=Retry(1, delay=0))
        except TimeoutError as error:
            return f"{await ctx.ask('now what?')}: {error}"

    result = await answer(patient, await patient.run(), {"now what?": "stop"})
    assert (result.outputs, len(attempts)) == (["stop: Step hang took longer than 0.01 s."], 2)


async def test_a_caught_failure_is_raised_again_by_a_restore_without_running_the_step():
    charges = []

    async def charge():
        charges.append(1)
        raise CardRefused(51)

    @workflow
    async def pay(ctx):
        try:
            await ctx.step(charge)
        except CardRefused as error:
            await ctx.ask("another card?")
            return [error.code, str(error)]

    result = await answer(pay, await pay.run(), {"another card?": "no"})
    assert (result.outputs, len(charges)) == ([[51, "declined with 51"]], 1)


async def test_resuming_a_failure_tries_again_only_the_step_that_ended_it():
    world = World("caught", "b")

    @workflow
    async def job(ctx):
        try:
            await ctx.step(world.do, "caught")
        except ConnectionError:
            await ctx.say("going on")
        return await ctx.gather(*(ctx.step(world.do, name) for name in "abc"))

    failed = await job.run()
    assert (failed.status, str(failed.error), failed.outputs) == (
        "failed",
        "b is down",
        ["going on"],
    )
    again = await resume(job, failed)
    assert again.status == "failed"
    world.broken.clear()
    assert (await resume(job, again)).outputs == [["a", "b", "c"]]
    assert world.done == ["caught", "a", "b", "c", "b", "b"]


async def test_a_failure_that_was_wrapped_is_tried_again_too():
    world = World("a")

    @workflow
    async def job(ctx):
        try:
            return await ctx.step(world.do, "a")
        except ConnectionError as error:
            raise RuntimeError("no luck") from error

    failed = await job.run()
    world.broken.clear()
    assert (await resume(job, failed)).outputs == ["a"]


async def test_a_key_survives_a_resumed_failure_and_is_shared_by_no_other_step():
    keys, broken = [], {"pay"}

    async def post(what):
        keys.append((what, step_key()))
        if what in broken:
            raise ConnectionError

    @workflow
    async def send(ctx, what):
        await ctx.step(post, what)

    @workflow
    async def job(ctx):
        try:
            await ctx.step(post, "pay")
        except ConnectionError:
            await ctx.step(post, "apologise")
            await ctx.call(send, "alert")
            raise
        await ctx.step(post, "confirm")  # where the apology was
        await ctx.call(send, "thank")

    failed = await job.run()
    broken.clear()
    assert (await resume(job, failed)).status == "idle"
    assert [what for what, _ in keys] == ["pay", "apologise", "alert", "pay", "confirm", "thank"]
    assert keys[0] == keys[3]
    assert len({key for _, key in keys}) == 5


async def test_a_failed_step_keeps_its_key_even_if_the_turn_pauses_before_it_is_tried_again():
    keys, broken = {"a": [], "b": []}, {"a", "b"}

    async def post(what):
        keys[what].append(step_key())
        if what in broken:
            raise ConnectionError

    @workflow
    async def job(ctx):
        async def branch(what):
            await ctx.step(post, what)
            await ctx.ask(what)

        await ctx.gather(branch("a"), branch("b"), limit=1)

    failed = await job.run()
    broken.clear()
    assert prompts(await answer(job, await resume(job, failed), {"a": ""})) == ["b"]
    assert keys["b"] == keys["b"][:1] * 2


async def test_keys_differ_between_restarts_turns_and_branches():
    keys = []

    async def note_key():
        keys.append(step_key())

    @workflow
    async def rounds(ctx, left: int):
        if left == 2:
            await ctx.ask("go")
        await ctx.step(note_key)
        if left:
            await ctx.restart(left - 1)

    paused = await rounds.run(2)
    await answer(rounds, paused, {"go": ""})
    done = await answer(rounds, paused, {"go": ""})
    await rounds.run(0, checkpoint=done.checkpoint)
    assert len(set(keys)) == len(keys) == 7


def test_there_is_no_key_outside_a_step():
    with pytest.raises(UsageError, match="only inside"):
        step_key()


async def test_a_cancelled_run_keeps_its_finished_steps_and_the_key_of_the_unfinished_one():
    world, cancel, keys = World(), asyncio.Event(), []

    async def slow():
        keys.append(step_key())
        if not cancel.is_set():
            cancel.set()
            await asyncio.Event().wait()

    @workflow
    async def job(ctx):
        await ctx.step(world.do, "first")
        await ctx.step(slow)
        return "done"

    cancelled = await job.run(cancel=cancel)
    assert (cancelled.status, cancelled.error) == ("cancelled", None)
    assert (await resume(job, cancelled)).outputs == ["done"]
    assert (world.done, keys) == (["first"], keys[:1] * 2)


async def test_a_run_that_is_cancelled_before_it_begins_does_nothing():
    world, cancel = World(), asyncio.Event()
    cancel.set()
    result = await one_step(world.do, "a").run(cancel=cancel)
    assert (result.status, world.done) == ("cancelled", [])


async def test_steps_report_their_start_and_end():
    events = await events_of(one_step(int, "x", name="parse"))
    steps = [(e.path, e.name, e.phase) for e in events if isinstance(e, StepEvent)]
    assert steps == [("only", "parse", "started"), ("only", "parse", "failed")]
    assert isinstance(events[-1].result.error, ValueError)


@pytest.mark.parametrize(
    "value",
    [
        {"$": "tuple", "v": [1]},
        2**70,
        (1, (2,)),
        {1, 2},
        {2: "b", 1: "a"},
        Decimal("1.10"),
        datetime(2026, 11, 1, 1, 30, fold=1, tzinfo=ZoneInfo("America/New_York")),
        Page[Pet](items=[Pet(name="Tom")]),
        Home(pet=Dog(name="Rex", tricks=2)),
        [math.nan, -0.0],
    ],
    ids=repr,
)
async def test_a_result_comes_back_exactly_after_a_pause(value):
    seen = []

    async def fetch() -> Page[Pet] | Home | object:
        return value

    @workflow
    async def keep(ctx):
        seen.append(await ctx.step(fetch))
        await ctx.ask("go")

    assert (await answer(keep, await keep.run(), {"go": ""})).status == "idle"
    assert list(map(repr, seen)) == [repr(value)] * 2


async def test_a_type_that_nothing_declares_fails_at_the_write_until_it_is_allowed():
    @dataclass
    class Secret:
        code: int

    async def fetch():
        return {"found": [Secret(1)]}

    async def job(ctx):
        await ctx.step(fetch)
        await ctx.ask("go")

    error = (await Workflow(job).run()).error
    assert isinstance(error, NotStorable)
    for part in ("step fetch in job", "['found'][0]", "allow=[Secret]"):
        assert part in str(error)
    assert prompts(await Workflow(job, allow=[Secret]).run()) == ["go"]


@pytest.mark.parametrize("error", [asyncio.CancelledError, SystemExit, StopIteration])
async def test_what_is_no_ordinary_exception_still_only_fails_the_step(error):
    def odd():
        raise error

    assert isinstance((await one_step(odd).run()).error, RuntimeError)


async def test_a_step_cannot_make_ctx_calls():
    @workflow
    async def job(ctx):
        async def inside():
            await ctx.say("no")

        await ctx.step(inside)

    assert "A step cannot make ctx calls" in str((await job.run()).error)
