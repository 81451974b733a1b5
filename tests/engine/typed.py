"""A program for type checkers to read. It is never run."""

from collections.abc import Callable
from typing import Any, Literal, assert_type

from pydantic import BaseModel

from rejoinder import Agent, Context, Graph, Message, OpenAIChat, Request, Workflow, workflow
from rejoinder.engine import ToolCall
from rejoinder.orchestrations import Prompt, Reply, sequential


class Shop:
    name: str


class Order(BaseModel):
    id: str


class Approve(Request[bool]):
    amount: int


async def pay(order: str, amount: int = 0) -> float:
    return amount


def count(text: str) -> int:
    return len(text)


async def greet(write: Callable[[str], None], name: str) -> Message:
    return Message("assistant", name)


@workflow
async def price(ctx: Context[Shop], order: Order) -> int:
    assert_type(ctx.deps, Shop)
    return len(ctx.deps.address)  # wrong


@workflow(version=2)
async def shout(ctx: Context, text: str) -> str:
    assert_type(ctx.deps, Any)
    return text


@workflow
async def tick(ctx: Context) -> bytes:
    return b""


@workflow
async def repeat(ctx: Context, times: int = 1) -> str:
    return "x" * times


async def guard(ctx: Context[Shop], prompt: Prompt, call_next: Any) -> Reply:
    return Reply(Message("assistant", ctx.deps.name))


async def audit(ctx: Context, call: ToolCall, call_next: Any) -> object:
    return await call_next(call)


model = OpenAIChat("m")
talker = Agent("talker", model, around_model=guard, around_tool=audit)
reader = Agent("reader", "anthropic:claude", output=Order, history=5)
lister = Agent("lister", model, output=list[str])
chooser = Agent("chooser", model, output=Literal["a", "b"])
Agent("misspelt", model, histroy=5)  # wrong
assert_type(price, Workflow[Order, int])
assert_type(shout, Workflow[str, str])
served: list[Workflow] = [price, shout, tick, talker, reader, sequential("s", [talker, reader])]
agents: list[Agent] = [talker, reader, lister, chooser]
Graph("g", start=shout).chain(shout, talker).build()


@workflow
async def everything(ctx: Context, order: Order) -> None:
    assert_type(await ctx.step(pay, "A17", 1, retry=2), float)
    assert_type(await ctx.step(pay, "A17"), float)
    assert_type(await ctx.step(count, "text"), int)
    assert_type(await ctx.produce(greet, "Ann"), Message)
    await ctx.step(pay, 1, "swapped")  # wrong
    await ctx.step(pay)  # wrong
    await ctx.step(count, "one", "too many")  # wrong
    await ctx.produce(greet, 7)  # wrong

    assert_type(await ctx.call(price, order), int)
    assert_type(await ctx.call(repeat), str)
    assert_type(await ctx.call(tick), bytes)
    assert_type(reply := await ctx.call(talker, "Hi"), Message)
    assert_type(await ctx.call(shout, reply), str)
    assert_type(await ctx.call(reader, [reply]), Order)
    assert_type(await ctx.call(lister, "Hi"), list[str])
    await ctx.call(price, "A17")  # wrong
    await ctx.call(shout, order)  # wrong
    await ctx.call(count, "text")  # wrong

    assert_type(await ctx.ask("Why?"), str)
    assert_type(await ctx.ask("How many?", int, to="manager"), int)
    assert_type(await ctx.ask(Approve(amount=1)), bool)
    assert_type((await ctx.ask("Sure?", bool, signed=True, exclude="ann")).value, bool)
    await ctx.ask("Which?", Literal["a", "b"])

    total, approved = await ctx.gather(ctx.call(price, order), ctx.ask("Go on?", bool))
    assert_type(total, int)
    assert_type(approved, bool)
    assert_type(await ctx.gather(*(ctx.step(count, word) for word in "ab"), limit=2), list[int])
