"""The workflows of the stored checkpoints in this folder, which every release must resume.

Neither a stored file nor the code before its pause may ever change. For a new record or form of
value, add a sample: `python -m tests.engine.samples` writes those that have no file yet.
"""

import math
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum, Flag
from pathlib import PurePosixPath
from typing import Generic, NamedTuple, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import BaseModel, ConfigDict, PrivateAttr

from rejoinder import Caller, Graph, Message, Question, Request, step_key, workflow
from rejoinder.engine import Declined, File, Image, ToolCall, ToolResult, Transcript, Usage

from ..helpers import World, answer, asker, node

T = TypeVar("T")
OPTIONS = {"seed": "sample", "clock": lambda: 1000, "caller": Caller("acme", "ann", ["staff"])}


class Colour(Enum):
    RED = 1


class Rights(Flag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: int
    y: int


@dataclass
class Line:
    sku: str
    count: int = 1


class Page(BaseModel, Generic[T]):
    model_config = ConfigDict(extra="allow")
    items: list[T]
    seen: datetime | None = None
    _cursor: int = PrivateAttr(3)


class Approve(Request[bool], name="approve"):
    line: Line


PARTS = [
    "text",
    Declined("no"),
    Image(url="data:image/png;base64,AA==", detail="low"),
    File(data="AA==", filename="a.txt"),
    ToolCall("call_1", "look_up", "{}", client=True, memo="opaque"),
    ToolResult("call_1", "gone", error=True),
]
VALUES = [
    [None, True, -1, 1.5, -0.0, "é", {"b": 1, "a": []}],
    [2**70, math.nan, -math.inf, "\ud800", b"\x00\xff", Decimal("1.10"), UUID(int=1)],
    [(1, 2), {1, 2}, frozenset([3]), {2: "b", 1: "a"}, {"$": "tuple", "v": []}],
    [date(2026, 1, 2), time(3, 4, tzinfo=UTC), timedelta(1, 2, 3), datetime(2026, 1, 2)],
    datetime(2026, 11, 1, 1, 30, fold=1, tzinfo=ZoneInfo("America/New_York")),
    datetime(2026, 1, 2, tzinfo=timezone(timedelta(hours=1), "CET")),
    [Colour.RED, Rights.READ | Rights.WRITE, Point(1, 2), PurePosixPath("a/b"), Usage(1, 2)],
    [Page[Line](items=[Line("a")], more=1), Page[int](items=[], seen="2026-01-02T00:00+02:00")],
    [Message("assistant", PARTS, "bot", truncated=True), Transcript([Message("user", "apart")])],
]


async def get_values(messages, transcript):
    return [VALUES, messages, transcript]


@workflow(allow=[Colour, Rights, Point, PurePosixPath, Line, Page])
async def values(ctx, messages: list[Message]):
    got = await ctx.step(get_values, messages, ctx.transcript)
    await ctx.step(len, VALUES)  # their fingerprint is stored too
    await ctx.ask("go")
    ctx.deps.append(got)


async def words():
    yield "streamed "
    yield "reply"


@workflow(version=3)
async def approval(ctx, line: Line):
    ctx.state.set("sku", line.sku)
    asked = ctx.ask(Approve(line=line), to="manager", timeout=60, notify=lambda request, id: None)
    return [await asked, ctx.state.get("sku")]


@workflow
async def calls(ctx, text: str):
    if ctx.state.get("a/b") is None:
        ctx.state.set("a/b", text)
        await ctx.restart("again", latest=True)
    await ctx.note("working")
    said = [
        await ctx.say("hello"),
        await ctx.say(words()),
        await ctx.append(Message("tool", PARTS)),
    ]
    said.append(await ctx.say(await ctx.append(Message("assistant", "draft"))))
    try:
        await ctx.gather(ctx.step(ctx.deps.do, "broken"), ctx.ask("dropped"))
    except ConnectionError as error:
        failure = str(error)
    with suppress(TimeoutError):
        await ctx.ask("lapses", timeout=0)
    return [
        [text, ctx.state.get("a/b"), failure, ctx.is_pending(Question), sorted(ctx.caller.roles)],
        [message.text for message in said if message.said],
        await ctx.gather(
            ctx.step(ctx.deps.do, "step"),
            ctx.call(node("finished"), (1, 2)),
            ctx.ask("answered", int),
            ctx.call(approval, Line("a", 2)),
            ctx.call(asker("child"), on_request=lambda asked: ctx.ask("go", int, repeatable=True)),
        ),
    ]


@workflow
async def each(ctx, n: int):
    return await ctx.ask("go", int) if n == 2 else await ctx.step(ctx.deps.do, n)


start, quick, aside, merge = map(node, ["start", "quick", "aside", "merge"])
inner = Graph("inner", start).map(start, each, limit=1).build()
graph = (
    Graph("graph", start).fan_out(start, [quick, inner, aside]).join([quick, inner], merge).build()
)


async def get_key(world):
    await world.do("pay")
    return step_key()


@workflow
async def failing(ctx, text: str):
    if text == "queued":
        return text
    await ctx.ask("go")
    try:
        key = await ctx.step(get_key, ctx.deps)
    except ConnectionError:
        await ctx.step(ctx.deps.do, "apologise")
        raise
    return [key, await ctx.step(ctx.deps.do, "confirm")]


async def make_values():
    return await values.run("hello", **OPTIONS)


async def make_calls():
    options = {**OPTIONS, "deps": World("broken")}
    lapsed = await calls.run(checkpoint=(await calls.run("hi", **options)).checkpoint, **options)
    return await answer(calls, lapsed, {"answered": 7}, **options)


async def make_graph():
    return await graph.run([1, 2, 3], deps=World(), **OPTIONS)


async def make_failing():
    paused = await failing.run("first", **OPTIONS)
    return await answer(failing, paused, {"go": ""}, input="queued", deps=World("pay"), **OPTIONS)


MAKERS = {"values": make_values, "calls": make_calls, "graph": make_graph, "failing": make_failing}
