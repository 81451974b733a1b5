"""What the replicas serve: one workflow, which runs the script that a message names.

A message reads `claim #7 secret7.`: a script, a number that no other message has, and a word that
is never said back. Each turn first says what it can see of the conversation. Each once-only request
has a ticket, and whatever settles it is booked outside the server, against a new receipt.
"""

import asyncio
import re
from itertools import count

from rejoinder import Agent, Context, Message, Request, RequestWithdrawn, tool, workflow
from rejoinder.testing import ScriptedModel

from .history import Effect

SOON, LATER = 0.1, 600
"""Timeouts: one that races the clients, and one that only a jump of the clock reaches."""

SCRIPTS = {}


def script(function):
    SCRIPTS[function.__name__] = function
    return function


class BankAway(Exception):
    """The one failure that the scripts are meant to have."""


class Outside:
    """The world that steps act on. It outlives every replica."""

    def __init__(self, world, history):
        self._world, self._history = world, history
        self.numbers = count(1)
        self.turned_away = set()

    def record(self, kind, ticket, **details):
        if not self._world.over:
            self._history.effects.append(Effect(self._world.now, kind, ticket, details))


def outside():
    return asyncio.get_running_loop().host.outside


@workflow
async def desk(ctx: Context, messages: list[Message]) -> None:
    if not (order := re.match(r"(\w+) (#\d+)", messages[-1].text if messages else "")):
        await ctx.say("Pardon?")
        return
    name, number = order.groups()
    # Two replies to one `offer` differ, so that a client can tell which of them it continues.
    mark = f"m{await ctx.step(draw)}" if name == "offer" else number
    last = ctx.state.get("mark", "nothing")
    ctx.state.set("mark", mark)
    heard = re.findall(r"#\d+", " ".join(m.text for m in ctx.transcript if m.role == "user"))
    await ctx.say(f"[{number} is {mark}, after {last}, hearing {' '.join(heard)}]")
    await SCRIPTS[name](ctx, number)


@workflow
async def counter(ctx: Context, text: str) -> str:
    """What chat windows talk to. It records each request that it makes, and the answer."""
    who = f"{ctx.caller.user}@{ctx.caller.tenant}"
    if text == "ask":
        ticket = await ctx.step(draw)

        async def announce(request, call_id):
            await _record_window("asked", {"number": ticket, "call_id": call_id, "who": who})

        answer = await ctx.ask("Which account?", notify=announce)
        await ctx.step(_record_window, "answered", {"number": ticket, "answer": answer})
    return "ok"


async def _record_window(kind: str, details: dict) -> None:
    outside().record(f"window {kind}", "", **details)


async def draw() -> int:
    return next(outside().numbers)


class Approve(Request[bool], name="approve"):
    prompt: str


class Account(Request[str], name="account"):
    prompt: str


async def book(ticket: str, outcome: str, shaky: bool = False) -> str:
    """Act on how a request was settled. If `shaky`, the first try fails."""
    world = outside()
    await asyncio.sleep(0.004)
    if shaky and ticket not in world.turned_away:
        world.turned_away.add(ticket)
        world.record("failed", ticket, outcome=outcome)
        raise BankAway
    receipt = f"r{next(world.numbers)}"
    world.record("booked", ticket, outcome=outcome, receipt=receipt)
    return f"[{ticket} has receipt {receipt}]"


async def settle(ctx, number, kind=Approve, *, to=None, timeout=None, shaky=False):
    """Ask a once-only request, and book its outcome."""
    ticket = f"t{await ctx.step(draw)}"

    async def announce(request, call_id):
        about = {"number": number, "to": to, "timeout": timeout, "takes_text": kind is Account}
        outside().record("asked", ticket, call_id=call_id, **about)

    try:
        answer = await ctx.ask(kind(prompt=f"{ticket}?"), to=to, timeout=timeout, notify=announce)
        outcome = {True: "yes", False: "no"}.get(answer) or answer.partition(" secret")[0]
    except TimeoutError:
        outcome = "timed out"
    except RequestWithdrawn:
        outcome = "withdrawn"
    await ctx.say(await ctx.step(book, ticket, outcome, shaky))


@script
async def chat(ctx, number):
    """No step and no pause: the whole turn can be one write."""


@script
async def offer(ctx, number):
    """`desk` has drawn its mark."""


@script
async def slow(ctx, number):
    async def words():
        for word in ("One, ", "two."):
            yield word
            await asyncio.sleep(0.03)

    await ctx.say(words())


@script
async def quick(ctx, number):
    """A pause with no step before or after it."""
    await ctx.say(f"Taken as {await ctx.ask('Sure?', bool)}.")


@script
async def choose(ctx, number):
    await ctx.say(f"Taken as {await ctx.ask('This one?', bool, repeatable=True)}.")


@script
async def confirm(ctx, number):
    await settle(ctx, number)


@script
async def shaky_confirm(ctx, number):
    await settle(ctx, number, shaky=True)


@script
async def question(ctx, number):
    await settle(ctx, number, Account)


@script
async def claim(ctx, number):
    await settle(ctx, number, to="manager")


@script
async def shaky_claim(ctx, number):
    await settle(ctx, number, to="manager", shaky=True)


@script
async def claim_then_question(ctx, number):
    await settle(ctx, number, to="manager", timeout=LATER)
    await settle(ctx, number, Account)


@script
async def hurry(ctx, number):
    await settle(ctx, number, timeout=SOON)
    await settle(ctx, number, Account)


@script
async def both(ctx, number):
    await ctx.gather(
        settle(ctx, number, shaky=True), settle(ctx, number, to="manager", timeout=LATER)
    )


@script
async def both_shaky(ctx, number):
    await ctx.gather(
        settle(ctx, number, timeout=LATER, shaky=True),
        settle(ctx, number, to="manager", shaky=True),
    )


@tool(approval=True, to="manager")
async def pay(ticket: str) -> str:
    """Pay a claim."""
    return await book(ticket, "yes")


def _clerk_says(prompt):
    if any(message.role == "tool" for message in prompt.messages[-1:]):
        return "Done."
    return ["Wait.", ScriptedModel.call("pay", ticket=f"t{next(outside().numbers)}")]


_clerk = Agent("clerk", ScriptedModel(_clerk_says, keep=0), tools=[pay])


@script
async def clerk(ctx, number):
    """An agent, whose replay depends on the transcript."""
    await ctx.call(_clerk, [])
