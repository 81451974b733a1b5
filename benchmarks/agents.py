"""What the benchmarks serve. Each part names those that it needs."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable

from rejoinder import Agent, Context, Graph, Message, OpenAIChat, workflow
from rejoinder.orchestrations import ModelError, Prompt, Reply
from rejoinder.testing import ScriptedModel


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


@workflow
async def deltas(ctx: Context, text: str) -> None:
    """The input is "COUNT MILLISECONDS": so many deltas, so far apart."""
    count, gap = map(int, text.split())

    async def words() -> AsyncIterator[str]:
        for _ in range(count):
            yield "word "
            if gap:
                await asyncio.sleep(gap / 1000)

    await ctx.say(words())


@workflow
async def asks(ctx: Context, count: int) -> int:
    return sum(await ctx.gather(*(ctx.ask(f"Number {n}?", int) for n in range(count))))


@workflow
async def messages(ctx: Context, count: int) -> None:
    for n in range(count):
        await ctx.say(f"Message {n}.")


@workflow
async def state(ctx: Context, count: int) -> int:
    for n in range(count):
        ctx.state.set(str(n), "x" * 100)
    return len(ctx.state.get("0", ""))


@workflow
async def fail(ctx: Context, text: str) -> str:
    raise ConnectionError("The bank is away.")


class SmallWindow:
    """A model that answers at once, and refuses a prompt of over 4,000 characters."""

    async def reply(self, prompt: Prompt, write: Callable[[str], None]) -> Reply:
        if sum(len(message.text) for message in prompt.messages) > 4000:
            raise ModelError("The prompt is too long.")
        return Reply(Message("assistant", "x" * 200))


small = Agent("small", SmallWindow())
scripted = Agent("scripted", ScriptedModel(lambda p: f"{len(p.messages)} messages.", keep=0))
if model_url := os.environ.get("BENCH_MODEL_URL"):  # where paced_model.py listens
    agent = Agent("agent", OpenAIChat("paced", base_url=model_url, api_key="none"))
