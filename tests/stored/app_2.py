"""The program whose runs are in format-2. It stands for a user's, so it is never edited."""

import asyncio
import os
import sys
from datetime import timedelta

from pydantic import BaseModel

from rejoinder import Agent, Caller, Context, tool, workflow
from rejoinder.engine import File, Message, Progress, Text
from rejoinder.orchestrations import quorum
from rejoinder.server import Schedule
from rejoinder.testing import ScriptedModel

sys.tracebacklimit = 0  # so that a stored traceback has no path of the machine that made it


def effect(name: str) -> None:
    with open(os.environ["EFFECTS"], "a") as effects:
        print(name, file=effects)


class Receipt(BaseModel):
    amount: int


@workflow
async def nap(ctx: Context, hours: int) -> str:
    await ctx.step(effect, f"nap {hours}")
    await ctx.sleep(timedelta(hours=hours))
    return "Awake."


@workflow
async def invoice(ctx: Context, number: str) -> str:
    return f"{number}: {(await ctx.wait_for('paid', Receipt, key=number)).amount}"


@workflow
async def leave(ctx: Context, text: str) -> str:
    """One race is over, and the other is open."""
    first, _ = await ctx.race(ctx.sleep(timedelta(days=9)), ctx.step(effect, "leave"))
    second, agreed = await ctx.race(ctx.wait_for("recalled"), ctx.ask("Leave?", bool, to="finance"))
    return f"{first}, {second}, {agreed}"


@workflow
async def merger(ctx: Context, text: str) -> str:
    vote = await ctx.ask("Propose it?", bool, to="senior", signed=True)
    agreed = await quorum(ctx, "Merge?", to="senior", need=2, exclude=[vote.user])
    return f"{vote.user} {sorted(vote.roles)}: {agreed}"


@tool(approval=True, editable=True)
def pay(amount: int) -> str:
    effect(f"pay {amount}")
    return f"Paid {amount}."


async def mail_all(progress: Progress, how: str) -> str:
    """With no courier it fails or hangs half way."""
    for person in ("ann", "bo"):
        if person not in progress:
            if person == "bo" and "COURIER" not in os.environ:
                if how == "fail":
                    raise ConnectionError("no courier")
                await asyncio.Event().wait()
            effect(f"{how} {person}")
            progress[person] = [f"{person} {n}" for n in range(400)]
            await progress.commit()
    return progress.keep(progress["ann"] + progress["bo"])


async def count_lines(progress: Progress, name: str) -> int:
    return len(progress.fetch(name))


@workflow
async def mail(ctx: Context, how: str) -> str:
    if how == "count":
        return f"{await ctx.long_step(count_lines, ctx.state.get('lines'))} lines"
    ctx.state.set("lines", await ctx.long_step(mail_all, how))
    return "Mailed."


@workflow
async def report(ctx: Context, text: str) -> Message:
    return Message("assistant", [Text("Here."), File(filename="a.txt", data="data:text/plain,hi")])


@workflow
async def tally(ctx: Context, text: str) -> str:
    ctx.state.set("said", said := [*ctx.state.get("said", []), text])
    return " ".join(said)


def converse(prompt):
    if not prompt.tools:
        effect("summary")
        return "In short."
    last = prompt.messages[-1]
    if last.role != "tool":
        return ScriptedModel.call("pay", amount=5)
    summarised = any("In short." in message.text for message in prompt.messages)
    return f"{summarised}, {'Paid 7.' in last.content[0].output}"


talker = Agent("talker", ScriptedModel(converse), tools=[pay], context_tokens=900)

agents = [nap, invoice, leave, merger, mail, report, tally, talker]
schedules = [Schedule(tally, every=timedelta(hours=1), input="hourly", caller=Caller("cron"))]
