"""The workloads, as Rejoinder agents."""

import asyncio
import os
from collections.abc import AsyncIterator

from rejoinder import Agent, Context, Graph, OpenAIChat, workflow


@workflow
async def first(ctx: Context, text: str) -> str:
    return text


@workflow
async def middle(ctx: Context, text: str) -> str:
    return text


@workflow
async def last(ctx: Context, text: str) -> str:
    return text


echo = Graph("echo", start=first).chain(first, middle, last).build()


@workflow
async def ask(ctx: Context, text: str) -> str:
    question = f"Approve {text}?"
    return f"{question} -> {await ctx.ask(question)}"


async def pieces() -> AsyncIterator[str]:
    for n in range(500):
        yield f"{n:04d} "


@workflow
async def stream(ctx: Context, text: str) -> None:
    await ctx.say(pieces())


@workflow
async def chat(ctx: Context, text: str) -> str:
    turn = (len(ctx.transcript) + 1) // 2
    return f"turn {turn} first={ctx.transcript[0].text[:20]} ".ljust(200, "x")


async def double(n: int) -> int:
    return 2 * n


@workflow
async def steps(ctx: Context, count: int) -> int:
    return sum([await ctx.step(double, n) for n in range(count)])


async def ticks(count: int) -> AsyncIterator[str]:
    for n in range(count):
        yield f"{n:04d} "
        await asyncio.sleep(1)


@workflow
async def slow(ctx: Context, seconds: int) -> None:
    await ctx.say(ticks(seconds))


@workflow
async def fail(ctx: Context, text: str) -> str:
    raise ConnectionError("The bank is away.")


agents = [echo, ask, fail, stream, chat, steps, slow]
if model_url := os.environ.get("BENCH_MODEL_URL"):
    agents.append(Agent("agent", OpenAIChat("paced", base_url=model_url, api_key="none")))
