"""A program that the release and this code both serve, so it uses only what the release has."""

from desk import effect, passage, record

import rejoinder
from rejoinder import Agent, Context, tool, workflow
from rejoinder.orchestrations import handoff
from rejoinder.testing import ScriptedModel


@workflow
async def whence(ctx: Context, text: str) -> str:
    return rejoinder.__file__


async def words(name):
    yield "One "
    await passage(name)
    yield "two."


@workflow
async def shop(ctx: Context, text: str) -> str:
    ctx.state.set("turn", turn := ctx.state.get("turn", 0) + 1)
    match text.split():
        case ["date"]:
            return f"Booked {await ctx.ask('Which date?')}."
        case ["refund", name, *seconds]:
            await ctx.step(record, name, "priced")
            timeout = float(seconds[0]) if seconds else None
            try:
                await ctx.ask("Refund?", bool, to="manager", timeout=timeout)
            except TimeoutError:
                await ctx.step(record, name, "lapsed")
                return "Lapsed."
            await ctx.step(effect, name, "paid")
            return "Paid."
        case ["ship", name]:
            await ctx.step(record, name, "packed")
            await ctx.step(effect, name, "shipped")
            return "Shipped."
        case ["speak", name]:
            await ctx.step(record, name, "before")
            await ctx.say(words(name))
            await ctx.step(record, name, "after")
            return " Done."
    return f"Turn {turn}: {text}"


@tool(approval=True)
def close(account: str) -> str:
    record(account, "closed")
    return "Closed."


def said_by_the_user(prompt):
    return [message.text for message in prompt.messages if message.role == "user"]


def keep_accounts(prompt):
    match said_by_the_user(prompt)[-1].split():
        case ["close", account] if prompt.messages[-1].text.startswith("close"):
            return ScriptedModel.call("close", account=account)
        case ["close", account]:
            return "That is dealt with."
    return "Accounts here."


agents = [
    whence,
    shop,
    Agent("parrot", ScriptedModel(lambda prompt: str(len(said_by_the_user(prompt))))),
    handoff(
        "bank",
        [
            Agent("door", ScriptedModel(lambda prompt: ScriptedModel.call("handoff_to_accounts"))),
            Agent("accounts", ScriptedModel(keep_accounts), tools=[close]),
        ],
    ),
]
