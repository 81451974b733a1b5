"""What the browser tests chat with: the examples, and workflows that wait at a gate or fail."""

import asyncio
import os
from datetime import date, datetime, time
from decimal import Decimal
from enum import IntEnum
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from rejoinder import Context, Graph, PublicError, Request, workflow
from rejoinder.examples.demo import agents as examples

MARKUP = '<script>window.ran = 1</script><img src=x onerror="window.ran = 1"><b>bold</b> &amp;'
MARKED_NAME = '<img src=x onerror="window.ran = 1">'


def is_open(gate: str) -> bool:
    return (Path(os.environ["GATES"]) / gate).exists()


async def pass_gate(gate: str) -> None:
    while not is_open(gate):
        await asyncio.sleep(0.02)


@workflow
async def story(ctx: Context, gate: str) -> None:
    """Stops in the middle of a sentence until its gate opens."""

    async def words():
        yield "Once upon "
        await pass_gate(gate)
        yield "a time."

    await ctx.note("Thinking of a story.")
    await ctx.say(words())


@workflow
async def recall(ctx: Context, text: str) -> str:
    """Repeats all that it has been told."""
    return "Heard: " + ", ".join(m.text for m in ctx.transcript if m.role == "user")


class Marked(BaseModel):
    text: str = Field(title=MARKUP, description=MARKUP)
    choice: Literal[MARKUP] = MARKUP


class Quote(Request[Marked], name="quote"):
    prompt: str
    quoted: str


@workflow(name=MARKED_NAME, description=MARKUP)
async def marked(ctx: Context, text: str) -> None:
    await ctx.note(text)
    await ctx.say(text)
    answer = await ctx.ask(Quote(prompt=text, quoted=text))
    raise PublicError(answer.text)


class Guest(BaseModel):
    name: str
    age: int = Field(ge=0)


class Booking(BaseModel):
    day: date
    seats: int = Field(ge=1, le=8)
    room: Literal["garden", "hall"] = "hall"
    vegan: bool = False
    guests: list[Guest] = []
    voucher: int | None = None
    extras: dict[str, int] = {}


class Book(Request[Booking], name="book"):
    """Book a table."""

    reference: int


@workflow
async def booking(ctx: Context, text: str) -> str:
    """Asks for a model."""
    return (await ctx.ask(Book(reference=2**62 + 1))).model_dump_json()


@workflow
async def survey(ctx: Context, text: str) -> str:
    """Asks three short questions at once."""
    answers = await ctx.gather(
        ctx.ask("Which town?"), ctx.ask("How many?", int), ctx.ask("Again?", bool)
    )
    return repr(list(answers))


class Size(IntEnum):
    SMALL = 1
    LARGE = 2


class Part(BaseModel):
    name: str
    inside: "Part | None" = None


class Seat(BaseModel):
    holder: Guest | None = Guest(name="A guest", age=30)
    companion: Guest | None = None
    remark: str | None = "none yet"
    tags: list[str] = ["window"]


ANSWER_TYPES = {
    "decimal": Decimal,
    "float": float,
    "moment": datetime,
    "time": time,
    "enum": Size,
    "literal": Literal["1", "two"],
    "no number": int | None,
    "no text": str | None,
    "list": list[str],
    "tuple": tuple[int, str],
    "recursive": Part,
    "defaults": Seat,
}


@workflow(allow=[Size, Part, Seat])
async def typed(ctx: Context, name: str) -> str:
    """Asks for an answer of the type that it is told."""
    return f"Got {await ctx.ask('Which?', ANSWER_TYPES[name])!r}"


@workflow
async def impatient(ctx: Context, text: str) -> str:
    try:
        return await ctx.ask("Are you there?", timeout=1)
    except TimeoutError:
        return "Nobody came."


async def receive(ctx: Context, gate: str) -> str:
    return gate


async def split(ctx: Context, gate: str) -> str:
    return gate


async def stock(ctx: Context, gate: str) -> str:
    await ctx.step(pass_gate, gate)
    return gate


async def credit(ctx: Context, gate: str) -> str:
    await ctx.ask("Is their credit good?", bool)
    return gate


async def merge(ctx: Context, gates: list[str]) -> str:
    return gates[0]


async def call_courier(gate: str) -> None:
    if not is_open(f"{gate}-courier"):
        raise PublicError("The courier is away.")


async def ship(ctx: Context, gate: str) -> str:
    await ctx.step(call_courier, gate)
    return "Shipped."


checks = Graph("checks", start=split).fan_out(split, [stock, credit]).join([stock, credit], merge)
order = Graph("order", start=receive).chain(receive, checks.build(), ship).build()

agents = [*examples, story, recall, marked, booking, survey, typed, impatient, order]
