"""Runs sleep, wait for events, race and vote, and a bank posts the events.

Each wait has a ticket of its own. Each event's data is a number that no other event has.
"""

import asyncio

from rejoinder import RequestWithdrawn
from rejoinder.orchestrations import quorum

from ..agents import LATER, SOON, BankAway, draw, outside, script
from ..history import Exchange, bank_of, managers_of
from . import act


async def begin(number: str, what: str, seconds: float) -> str:
    ticket = f"w{await draw()}"
    outside().record("began", ticket, number=number, what=what, seconds=seconds)
    return ticket


async def note(kind: str, ticket: str, outcome: str | int, shaky: bool = False) -> None:
    world = outside()
    world.record(kind, ticket, outcome=outcome)
    if shaky and ticket not in world.turned_away:
        world.turned_away.add(ticket)
        world.record("failed", ticket, outcome=outcome)
        raise BankAway


async def watched(ctx, number, what, seconds, wait, *, shaky=False):
    """Wait, and note outside the server that it began and how it ended."""
    ticket = await ctx.step(begin, number, what, seconds)
    await ctx.step(note, "waits", ticket, "")
    try:
        outcome = await wait()
    except TimeoutError:
        outcome = None
    except RequestWithdrawn:
        outcome = "withdrawn"
    await ctx.step(note, "woke", ticket, "time" if outcome is None else outcome, shaky)
    return outcome


def payment(ctx, seconds=None):
    return ctx.wait_for("paid", int, key="account", timeout=seconds)


async def won(race):
    return (await race).value


@script
async def nap(ctx, number):
    for seconds in (SOON, LATER):
        await watched(ctx, number, "sleep", seconds, lambda s=seconds: ctx.sleep(s))


@script
async def listen(ctx, number):
    await watched(ctx, number, "listen", LATER, lambda: payment(ctx, LATER))


@script
async def shaky_listen(ctx, number):
    await watched(ctx, number, "listen", LATER, lambda: payment(ctx, LATER), shaky=True)


@script
async def rush(ctx, number):
    """An event against a timer, and then against a step, which only a running turn can hear."""

    async def linger():
        await asyncio.sleep(0.25)

    await watched(ctx, number, "race", SOON, lambda: won(ctx.race(payment(ctx), ctx.sleep(SOON))))
    await watched(ctx, number, "race", 0, lambda: won(ctx.race(payment(ctx), ctx.step(linger))))


@script
async def chase(ctx, number):
    async def ask():
        await ctx.ask("Give up?", bool, to="manager")
        return "answered"

    def race():
        return won(ctx.race(payment(ctx), ask(), ctx.sleep(LATER)))

    await watched(ctx, number, "race", LATER, race)


@script
async def board(ctx, number):
    async def vote():
        agreed = await quorum(ctx, "Merge?", to="manager", need=2, timeout=LATER / 2)
        return "carried" if agreed else "lost"

    await watched(ctx, number, "vote", LATER / 2, vote)


@script
async def drain(ctx, number):
    """Takes every event that is kept."""
    while isinstance(await watched(ctx, number, "drain", 0, lambda: payment(ctx, 0)), int):
        pass


def waits_in(chat):
    pending = (wait for turn in chat.turns.values() for wait in turn.response["pending"])
    return [wait["id"] for wait in pending if wait["type"] != "request"]


def listens(chat):
    return any(word in str(e.new) for e in chat.sent for word in ("listen", "rush", "chase"))


async def _post(client, data, key):
    body = {"name": "paid", "key": "account", "data": data}
    return await client.exchange(Exchange(bank_of(client.chat.owner), "POST", "/events", body, key))


@act(16, listens)
async def pay_in(client):
    """With a key, the bank may send its event twice: at once, or after it has heard nothing."""
    data = next(client.scene.outside.numbers)
    key = client.scene.new_key(bank_of(client.chat.owner)) if client.chance(0.5) else None
    if key and client.chance(0.3):
        client.scene.launch(_post(client, data, key))
    if not (await _post(client, data, key)).ok and key:
        await _post(client, data, key)


@act(0.6)
async def pay_as_a_wait_begins(client):
    message = client.message(client.dice.choice(("listen", "rush", "chase")))
    client.scene.launch(client.post(client.draft([message], client.chat.tip)))
    await asyncio.sleep(client.dice.random() ** 2 * 0.15)
    await pay_in(client)


@act(4, waits_in)
async def withdraw_wait(client):
    if listens(client.chat) and client.chance(0.5):
        client.scene.launch(pay_in(client))
    await client.call("DELETE", f"/requests/{client.recent(waits_in(client.chat))}")


@act(14, lambda chat: any("board" in str(e.new) for e in chat.sent))
async def vote_twice(client):
    """The second vote may come from whoever cast the first."""
    managers = managers_of(client.chat.owner)
    for _ in range(2):
        entries = [entry for manager in managers for entry in await client.inbox(manager)]
        if votes := [entry["call_id"] for entry in entries if entry["prompt"] == "Merge?"]:
            await client.post(client.bare(client.dice.choice(managers), [client.answer(votes[-1])]))
