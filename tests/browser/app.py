"""What the browser tests chat with: the examples, and workflows that wait at a gate or fail."""

import asyncio
import os
from datetime import date, datetime, time
from decimal import Decimal
from enum import IntEnum
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, field_validator

from rejoinder import Agent, Context, Graph, Message, PublicError, Request, tool, workflow
from rejoinder.engine import Citation, Declined, File, Image, Text
from rejoinder.examples.demo import agents as examples
from rejoinder.testing import ScriptedModel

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

    @field_validator("name")
    @classmethod
    def _is_real(cls, name):
        if name == "Nobody":
            raise ValueError("give a real name")
        return name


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


@workflow
async def parrot(ctx: Context, text: str) -> str:
    """Says what it is told."""
    return text


DOT = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAf"
DOT += "FcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


@workflow
async def report(ctx: Context, text: str) -> None:
    """Cites, attaches and declines."""
    cited = (
        Citation(0, 5, "Tea", "https://tea.example/cups"),
        Citation(0, 5, "A trick", "javascript:window.ran=1"),
    )
    parts = [
        Text("Seven cups.", cited),
        Image(f"data:image/png;base64,{DOT}"),
        Image("https://tea.example/pot.png"),
        File("PGI+", filename="notes.html"),
    ]
    await ctx.say(Message("assistant", parts))
    await ctx.say(Message("assistant", [Declined("I cannot say more.")]))


class Ship(Request[bool], name="ship"):
    """Ship this?"""

    parcel: str
    lines: list[dict[str, str | bool]] = Field([{"item_name": "Teapot", "fragile": True}])


@workflow
async def shipping(ctx: Context, gate: str) -> str:
    """Once a manager agrees, it waits at its gate and then needs the courier."""
    if not await ctx.ask(Ship(parcel=gate), to="manager"):
        return "Kept."
    await ctx.step(pass_gate, gate)
    await ctx.step(call_courier, gate, retry=1)
    return "Shipped."


@workflow
async def hasty(ctx: Context, text: str) -> str:
    """Does not catch the timeout of its request."""
    return str(await ctx.ask(Ship(parcel=text), timeout=float(text.split()[-1])))


@workflow
async def interview(ctx: Context, text: str) -> str:
    return f"{await ctx.ask('Your name?')} of {await ctx.ask('Your town?')}"


@workflow
async def patient(ctx: Context, key: str) -> str:
    """Waits for an event, and then for a moment."""
    count = await ctx.wait_for("parcels", int, key=key)
    await ctx.sleep(1)
    await ctx.say(f"{count} came.")
    await ctx.sleep(86_400)
    return "A day has passed."


@tool(approval=True, to="senior", need=2, editable=True)
def wire(account: str, amount: int) -> str:
    """Send money to an account."""
    return f"Sent {amount} to {account}."


def treasure(prompt):
    last = prompt.messages[-1]
    if last.role == "tool":
        return str(last.content)
    return ScriptedModel.call("wire", account=last.text, amount=900)


treasurer = Agent("treasurer", ScriptedModel(treasure), tools=[wire])


async def count_up(ctx: Context, text: str) -> list[int]:
    return list(range(300))


async def invert(number: int) -> float:
    return 1 / (number - 3)


async def each(ctx: Context, number: int) -> float:
    return await ctx.step(invert, number)


async def total(ctx: Context, numbers: list[float]) -> str:
    return str(sum(numbers))


batch = Graph("batch", start=count_up).map(count_up, each).chain(each, total).build()

agents = [*examples, story, recall, marked, booking, survey, typed, impatient, order, parrot]
agents += [report, shipping, hasty, interview, patient, treasurer, batch]
