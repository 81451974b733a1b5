"""Agents that do as much of one thing as they are told to."""

from collections.abc import AsyncIterator

from rejoinder import Agent, Context, workflow
from rejoinder.testing import ScriptedModel


@workflow
async def echo(ctx: Context, text: str) -> str:
    return text


async def double(n: int) -> int:
    return 2 * n


@workflow
async def steps(ctx: Context, count: int) -> int:
    return sum([await ctx.step(double, n) for n in range(count)])


@workflow
async def asks(ctx: Context, count: int) -> int:
    return sum(await ctx.gather(*(ctx.ask(f"Number {n}?", int) for n in range(count))))


@workflow
async def deltas(ctx: Context, count: int) -> None:
    async def words() -> AsyncIterator[str]:
        for n in range(count):
            yield f"{n} "

    await ctx.say(words())


@workflow
async def messages(ctx: Context, count: int) -> None:
    for n in range(count):
        await ctx.say(f"Message {n}.")


@workflow
async def state(ctx: Context, count: int) -> int:
    for n in range(count):
        ctx.state.set(str(n), "x" * 100)
    return len(ctx.state.get("0", ""))


agent = Agent("agent", ScriptedModel(lambda prompt: f"{len(prompt.messages)} messages.", keep=0))
agents = [echo, steps, asks, deltas, messages, state, agent]
