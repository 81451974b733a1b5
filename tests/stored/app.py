"""The program whose paused runs are stored here. It stands for a user's, so it is never edited."""

import json
import os
from datetime import date
from decimal import Decimal

from rejoinder import Agent, Context, Graph, Request, tool, workflow
from rejoinder.engine import ToolResult
from rejoinder.orchestrations import handoff, magentic, sequential
from rejoinder.testing import ScriptedModel

call = ScriptedModel.call


def effect(name: str) -> None:
    with open(os.environ["EFFECTS"], "a") as effects:
        print(name, file=effects)


def agent(name, script, **options):
    def recorded(prompt):
        effect(f"model {name}")
        return script(prompt)

    return Agent(name, ScriptedModel(recorded), **options)


def tool_said(prompt):
    return "".join(p.output for p in prompt.messages[-1].content if isinstance(p, ToolResult))


class Approve(Request[bool], name="approve"):
    amount: Decimal


def price() -> Decimal:
    effect("price")
    return Decimal("40.50")


@workflow
async def refund(ctx: Context, order: str) -> str:
    amount = await ctx.step(price)
    manager, finance = await ctx.gather(
        ctx.ask(Approve(amount=amount), to="manager", timeout=200 * 365 * 86400),
        ctx.ask(Approve(amount=amount), to="finance"),
    )
    return f"{order}: {amount}, {manager}, {finance}"


@workflow
async def diary(ctx: Context, text: str) -> str:
    ctx.state.set("notes", notes := [*ctx.state.get("notes", []), text * 1000])
    if text != "?":
        return "Noted."
    day = await ctx.ask("Which day?", date)
    return f"{day:%d %B}: {''.join(note[0] for note in notes)} in {len(ctx.transcript)} messages"


@workflow
async def fork(ctx: Context, text: str) -> str:
    return text


@workflow
async def left(ctx: Context, text: str) -> int:
    return await ctx.ask("Left?", int)


@workflow
async def right(ctx: Context, text: str) -> int:
    return await ctx.ask("Right?", int)


@workflow
async def merge(ctx: Context, both: list[int]) -> str:
    return f"{both}"


inner = Graph("inner", start=fork).fan_out(fork, [left, right]).join([left, right], merge).build()
outer = Graph("outer", start=inner).chain(inner, fork).build()


@workflow
async def flaky(ctx: Context, text: str) -> str:
    return f"{await ctx.step(price)} {await ctx.step(deliver)}"


def deliver() -> str:
    effect("deliver")
    return os.environ["COURIER"]


@tool(approval=True)
def close_account(customer: str) -> str:
    effect("close_account")
    return f"Closed {customer}."


def manage(prompt):
    if "progress ledger" in prompt.messages[-1].text:
        flags = {"is_request_satisfied": True, "is_in_loop": False, "is_progress_being_made": True}
        return json.dumps({**flags, "next_speaker": "writer", "instruction_or_question": ""})
    return "Managed."


door = agent("door", lambda prompt: call("handoff_to_calendar"))
calendar = agent("calendar", lambda prompt: f"Calendar heard {prompt.messages[-1].text!r}.")
writer = agent("writer", lambda prompt: "A draft.")

agents = [
    refund,
    diary,
    outer,
    flaky,
    agent(
        "clerk",
        lambda prompt: tool_said(prompt) or call("close_account", customer="C1"),
        tools=[close_account],
    ),
    agent("caller", lambda prompt: tool_said(prompt) or call("weather", city="Oslo")),
    handoff("delivery", [door, calendar]),
    sequential("slogan", [writer], review=[writer]),
    magentic("research", [writer], manager=agent("manager", manage), plan_review=True),
]
