"""Workflows that an operator has to look after: they fail, spend tokens and hold secrets."""

import os

from desk import passage, record
from pydantic import BaseModel

from rejoinder import Agent, Caller, Context, Retry, workflow
from rejoinder.engine import File, Message, Usage, trace_step
from rejoinder.server import Schedule
from rejoinder.testing import ScriptedModel

deps = {"password": "the-deps'-secret"}


async def transfer(name: str, order: str, bank: dict) -> str:
    await passage(name)
    record(name, order)
    return f"receipt-{order}"


@workflow
async def payout(ctx: Context, text: str) -> str:
    name, order = text.split()
    if not await ctx.ask(f"Pay {order}?", bool, to="manager"):
        return "Declined."
    receipt = await ctx.step(transfer, name, order, ctx.deps, retry=Retry(1, delay=0))
    return f"Paid {ctx.caller.user}: {receipt}."


@workflow
async def notes(ctx: Context, text: str) -> str:
    """Pauses with the text in its state, its question and a step's result."""
    ctx.state.set("notes", [*ctx.state.get("notes", []), await ctx.step(str, text)])
    await ctx.ask(f"Keep {text}?", bool)
    return " ".join(ctx.state.get("notes"))


@workflow
async def review(ctx: Context, text: str) -> str:
    await ctx.ask("Your view?", to="manager")
    return "Reviewed."


class Verdict(BaseModel):
    agreed: bool
    comment: str


@workflow
async def countersigned(ctx: Context, text: str) -> str:
    verdict = await ctx.ask("Your view?", Verdict, to="manager")
    return f"{verdict.agreed}, {await ctx.ask('And yours?', bool, to='finance')}."


@workflow
async def count(ctx: Context, text: str) -> int:
    ctx.state.set("count", ctx.state.get("count", 0) + 1)
    return ctx.state.get("count")


@workflow
async def slow(ctx: Context, text: str) -> str:
    await ctx.step(passage, text.split()[0])
    return "Done."


@workflow
async def draw(ctx: Context, text: str) -> Message:
    """Leaves the text in a long step's progress, in a kept value, and in a file."""

    async def sketch(progress):
        progress["draft"] = text * 1000
        await progress.commit()
        return progress.keep([text] * 1000)

    ctx.state.set("sketch", await ctx.long_step(sketch))
    return Message("assistant", [File(filename=f"{text}.txt", data=f"data:text/plain,{text}")])


@workflow
async def expecting(ctx: Context, text: str) -> str:
    return f"{text}: {await ctx.wait_for('arrived', str, key=text, timeout=3600)}"


@workflow
async def careless(ctx: Context, text: str) -> str:
    raise ValueError(f"no good: {text}")


@workflow
async def spend(ctx: Context, tokens: int) -> str:
    async def think():
        ctx.report(Usage(tokens - 1, 1))

    await ctx.step(think)
    return "Spent."


@workflow
async def staged(ctx: Context, text: str) -> None:
    async def stages(progress):
        with progress.step("first", "1"):
            trace_step(error=KeyError("handled"), sent=text)
        with progress.step("second", "2"):
            raise OSError("not handled")

    await ctx.long_step(stages)


def look_up(order: str) -> str:
    """Find an order."""
    raise ConnectionError("the database is away")


def clerk(prompt):
    done = prompt.messages[-1].role == "tool"
    return "Sorry." if done else ScriptedModel.call("look_up", order="B42")


agents = [
    *(payout, notes, review, expecting, careless, spend, staged),
    *(countersigned, count, slow, draw),
    Agent("clerk", ScriptedModel(clerk), instructions="Be brief.", tools=[look_up]),
]

if job := os.environ.get("NIGHTLY"):
    schedules = [Schedule(slow, every=1, input=job, caller=Caller("shop"))]
