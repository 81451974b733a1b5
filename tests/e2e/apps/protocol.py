"""Workflows for the protocol's tests, which steer and watch them through files in $DESK.

A test makes up a name, sends it as the input, and finds its own effects and gates under that name.
"""

import asyncio
import enum
import json
from datetime import date
from typing import Annotated

from desk import effect, passage, record
from pydantic import BaseModel, Field

from rejoinder import Agent, Context, OpenAIChat, PublicError, Request, tool, workflow
from rejoinder.orchestrations import handoff, magentic, sequential


class Approve(Request[bool], name="approve"):
    order: str


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


class Order(BaseModel):
    item: str
    count: int


@workflow
async def echo(ctx: Context, text: str) -> str:
    return text


@workflow
async def recall(ctx: Context, text: str) -> str:
    """Reports the turn's number, its input and what came before."""
    ctx.state.set("turn", turn := ctx.state.get("turn", 0) + 1)
    heard = [m.text for m in ctx.transcript if m.text and m.author is None]
    return json.dumps({"turn": turn, "input": text, "heard": heard})


@workflow
async def order(ctx: Context, given: Order) -> Order:
    return given


@workflow
async def pay(ctx: Context, name: str) -> str:
    if ctx.state.get("begun", False):
        return f"You said {name}."
    ctx.state.set("begun", True)
    to = name.partition("@")[2] or None
    if not await ctx.ask(Approve(order=name), to=to):
        return "Declined."
    await ctx.step(record, name, "reserve")
    await ctx.step(effect, name, "pay")
    return "Paid."


@workflow
async def sign(ctx: Context, name: str) -> str:
    """Two roles answer at once."""
    if name.startswith("?"):
        return "Signed long ago."
    asks = [ctx.ask(Approve(order=name), to=role) for role in ("manager", "finance")]
    verdicts = await ctx.gather(*asks)
    await ctx.step(effect, name, "sign")
    return json.dumps(verdicts)


@workflow
async def errand(ctx: Context, text: str) -> str:
    """`NAME WHO [SECONDS]` is done once WHO, a role or `me`, agrees. One word is only heard."""
    name, *how = text.split()
    if not how:
        heard = [message.text for message in ctx.transcript].count(text)
        return f"Heard {text} {'once' if heard == 1 else heard}."
    to, timeout = None if how[0] == "me" else how[0], float(how[1]) if how[1:] else None
    try:
        await ctx.ask(f"Run {name}?", bool if to else str, to=to, timeout=timeout)
    except TimeoutError:
        await ctx.step(record, name, "late")
        return "Too late."
    await ctx.step(effect, name, "done")
    return "Done."


@workflow
async def tally(ctx: Context, text: str) -> str:
    """Counts the turns that it answers. `ask` waits for a manager; `cut` and `mute` fail."""
    if text == "ask":
        await ctx.ask("May I?", bool, to="manager")
        return ""
    if text.startswith("cut"):
        await ctx.say(f"Half of {text}")
    if text.startswith(("cut", "mute")):
        raise PublicError("It broke.")
    ctx.state.set("turn", turn := ctx.state.get("turn", 0) + 1)
    return f"{turn}: {' '.join(m.text for m in ctx.transcript if m.role == 'user')}"


@workflow
async def ponder(ctx: Context, text: str) -> str:
    """`ask` waits for a manager, and `?NAME` asks for a text after a step."""
    if text == "ask":
        return str(await ctx.ask("May I?", bool, to="manager"))
    if text.startswith("?"):
        await ctx.step(effect, text[1:], "think")
        return f"Because {await ctx.ask('Why?')}"
    return f"You said {text}."


@workflow
async def consult(ctx: Context, text: str) -> str:
    return await ctx.ask("Your advice?", to="manager") if text == "ask" else f"You said {text}."


@workflow
async def twice(ctx: Context, name: str) -> list[int]:
    return [await ctx.call(branch, f"{name}-a"), await ctx.call(branch, f"{name}-b")]


@workflow
async def branch(ctx: Context, name: str) -> int:
    count = await ctx.ask(f"How many for {name}?", int)
    await ctx.step(effect, name, count)
    return count


@workflow
async def pair(ctx: Context, name: str) -> list[int]:
    return await ctx.gather(ctx.call(branch, f"{name}-a"), ctx.call(branch, f"{name}-b"))


@workflow
async def typed(ctx: Context, kind: str) -> str:
    kinds = {
        "text": str,
        "code": Annotated[str, Field(min_length=4)],
        "bool": bool,
        "int": int,
        "size": Size,
        "date": date,
        "order": Order,
    }
    answers = await ctx.gather(*(ctx.ask(f"Which {one}?", kinds[one]) for one in kind.split()))
    return " ".join(map(repr, answers))


@workflow
async def chat(ctx: Context, text: str) -> str:
    """Asks once, in its first turn, and from then on counts."""
    ctx.state.set("turn", turn := ctx.state.get("turn", 0) + 1)
    if turn == 1:
        text = await ctx.ask("Which date?", repeatable=True)
    ctx.state.set("path", path := [*ctx.state.get("path", []), text])
    return "/".join(path)


@workflow
async def hurry(ctx: Context, text: str) -> str:
    if text != "ask":
        return f"You said {text}."
    try:
        return await ctx.ask("Quick?", timeout=0.2)
    except TimeoutError:
        return "Too late."


@workflow
async def slow(ctx: Context, name: str) -> str:
    async def words():
        yield "One "
        await passage(name)
        yield "two."

    await ctx.step(record, name, "before")
    await ctx.say(words())
    await ctx.step(record, name, "after")
    return " Done."


@workflow
async def voices(ctx: Context, name: str) -> None:
    async def words(speaker):
        for number in range(3):
            yield f"{speaker}{number} "
            await asyncio.sleep(0.01)

    await ctx.note("Gathering.")
    await ctx.gather(ctx.say(words("a")), ctx.say(words("b")))


@workflow
async def odd(ctx: Context, what: str) -> str | None:
    if what == "public":
        raise PublicError("The shop is closed.")
    if what == "empty":
        await ctx.say("")
    return None


@tool
def look_up(item: str) -> str:
    return "the secret stock"


@tool(approval=True)
def close(account: str) -> str:
    record(account, "close")
    return "Closed."


@tool(approval=True, to="manager")
def refund() -> str:
    return "Done."


def agent(name, **options):
    return Agent(name, OpenAIChat("scripted"), instructions=f"You are {name}.", **options)


agents = [
    *(echo, recall, order, pay, sign, consult, twice, pair, typed, chat, hurry, slow, voices, odd),
    *(errand, tally, ponder),
    agent("helper", tools=[look_up, close]),
    agent("cashier", tools=[refund]),
    agent("public", tools=[look_up], trust_client=False),
    handoff("desk", [agent("door")]),
    sequential("line", [agent("drafter"), agent("editor")]),
    sequential("reviewed", [agent("writer")], review=True),
    magentic("planned", [agent("worker")], manager=agent("manager"), plan_review=True),
]
