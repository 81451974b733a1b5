"""What the clients talk to. Most replies carry a count from ctx.state, which a new run lacks."""

import os
from pathlib import Path

from rejoinder import Agent, Context, Request, workflow
from rejoinder.engine import PublicError, ToolResult
from rejoinder.testing import ScriptedModel


class Approve(Request[bool], name="approve"):
    """Pay for this order?"""

    order: str


def count(ctx):
    ctx.state.set("turns", turns := ctx.state.get("turns", 0) + 1)
    return turns


@workflow
async def echo(ctx: Context, text: str) -> None:
    heard = sum(message.role == "user" for message in ctx.transcript)
    reply = f"Turn {count(ctx)}, message {heard}: {text}"

    async def pieces():
        for start in range(0, len(reply), 5):
            yield reply[start : start + 5]

    await ctx.note("Thinking it over.")
    await ctx.say(pieces())


def forecast(prompt):
    """Asks the client's tool about each city that the user names, all at once."""
    last = prompt.messages[-1]
    if last.role == "user":
        return [ScriptedModel.call("get_weather", city=city) for city in last.text.split()]
    parts = (part for message in prompt.messages for part in message.content)
    return " ".join(part.output for part in parts if isinstance(part, ToolResult))


forecaster = Agent("forecaster", ScriptedModel(forecast, keep=0))


@workflow
async def weather(ctx: Context, cities: str) -> str:
    await ctx.call(forecaster, cities)
    return f" Turn {count(ctx)}."


def pay(order: str) -> None:
    with Path(os.environ["PAYMENTS"]).open("a") as payments:
        print(order, file=payments)


@workflow
async def payment(ctx: Context, order: str) -> str:
    await ctx.note("Looking up the order.")
    if approved := await ctx.ask(Approve(order=order)):
        await ctx.step(pay, order)
    return f"Turn {count(ctx)}: {'paid' if approved else 'declined'} {order}."


@workflow
async def booking(ctx: Context, text: str) -> str:
    day, guests = await ctx.gather(ctx.ask("Which day?"), ctx.ask("How many?", int))
    name = await ctx.ask("Whose name?")
    return f"Turn {count(ctx)}: {guests + 1} chairs on {day} for {name}."


@workflow
async def greeting(ctx: Context, text: str) -> str:
    return f"Hello, {await ctx.ask('Whose name?')}."


@workflow
async def failure(ctx: Context, text: str) -> None:
    await ctx.say("One moment.")
    raise PublicError("The warehouse is closed.")


agents = [echo, weather, payment, booking, greeting, failure]
