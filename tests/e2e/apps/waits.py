"""Workflows that wait for time and for events. Each takes the name of a job, which is its key."""

import os
from datetime import timedelta

from desk import effect, record
from pydantic import BaseModel

from rejoinder import Agent, Caller, RequestWithdrawn, workflow
from rejoinder.examples import claim as example
from rejoinder.orchestrations import quorum
from rejoinder.server import Schedule
from rejoinder.testing import ScriptedModel


class Receipt(BaseModel):
    amount: int


@workflow
async def nap(ctx, command: str):
    job, seconds = command.split()
    await ctx.sleep(float(seconds))
    await ctx.step(effect, job, "woke")
    return "Awake."


@workflow
async def paid(ctx, job: str):
    receipt = await ctx.wait_for("paid", Receipt, key=job)
    await ctx.step(effect, job, receipt.amount)
    return f"Got {receipt.amount}."


@workflow
async def anything(ctx, job: str):
    return repr(await ctx.wait_for("paid", key=job))


@workflow
async def impatient(ctx, job: str):
    await ctx.wait_for("paid", key=job, timeout=0.2)


@workflow
async def busy(ctx, command: str):
    """A step that the test holds up, against a timer and an event."""
    job, seconds = command.split()
    await ctx.step(record, job, "begun")
    index, _ = await ctx.race(
        ctx.step(effect, job, "late"), ctx.sleep(float(seconds)), ctx.wait_for("paid", key=job)
    )
    await ctx.step(record, job, f"won-{index}")


@workflow
async def either(ctx, job: str):
    index, _ = await ctx.race(ctx.wait_for("paid", key=job), ctx.ask("Give up?", bool, to="boss"))
    return f"Branch {index}."


@workflow
async def both(ctx, job: str):
    """Two events race. The loser is then awaited beside a step that keeps the turn running."""
    names = ["paid", "shipped"]
    index, _ = await ctx.race(*(ctx.wait_for(name, key=job) for name in names))
    await ctx.step(record, job, names.pop(index))
    await ctx.race(ctx.step(effect, job, "late"), ctx.wait_for(names[0], key=job))
    await ctx.step(record, job, names[0])


@workflow
async def collect(ctx, job: str):
    try:
        while True:
            await ctx.step(effect, job, await ctx.wait_for("paid", int, key=job))
    except RequestWithdrawn:
        return "Stopped."


@workflow
async def board(ctx, job: str):
    return await quorum(ctx, "Merge?", to="senior", need=2, exclude=["eve"])


@workflow
async def worded(ctx, words: str):
    return await ctx.ask("Agreed?", bool, to="boss", waiting=words.strip("."))


def _pays(prompt):
    last = prompt.messages[-1]
    return (
        last.content[0].output if last.role == "tool" else ScriptedModel.call("paid", job=last.text)
    )


clerk = Agent("clerk", ScriptedModel(_pays), tools=[paid])


@workflow
async def tick(ctx, job: str):
    await ctx.step(effect, job, ctx.caller.user)


async def _pay(claim, amount):
    record(claim, amount)
    return True


example.pay, example.DAY = _pay, timedelta(seconds=float(os.environ.get("DAY", 86400)))

agents = [nap, paid, anything, impatient, busy, either, collect, board, worded, clerk, tick]
agents += [both, example.claim]

if every := os.environ.get("EVERY"):
    schedules = [Schedule(tick, every=float(every), input="tick", caller=Caller("acme", "cron"))]
