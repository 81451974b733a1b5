"""Workflows in which features meet: approvers, deadlines, failures, retries and deletions."""

import uuid

from desk import effect, passage, record

from rejoinder import (
    Agent,
    Context,
    Message,
    OpenAIChat,
    RequestWithdrawn,
    tool,
    workflow,
)
from rejoinder.orchestrations import OpenAIResponses, handoff
from rejoinder.testing import ScriptedModel


async def verdict(ctx, to, seconds=()):
    """How a yes-or-no request ended, in one word."""
    try:
        agreed = await ctx.ask("Agreed?", bool, to=to, timeout=float(*seconds) or None)
    except TimeoutError:
        return "lapsed"
    except RequestWithdrawn:
        return "withdrawn"
    return "approved" if agreed else "declined"


async def claim_aloud(ctx, name):
    await ctx.step(effect, name, await verdict(ctx, "manager"))
    await ctx.say("Claimed.")


def secrets_in(messages):
    return f"Secrets seen: {sum('secret-' in message.text for message in messages)}."


def new_offer():
    return uuid.uuid4().hex


async def attempt(name):
    record(name, "attempt")
    await passage(name)


@workflow
async def shop(ctx: Context, text: str) -> str:
    """Does what the first line says. WHO is a role, or `me`; SECONDS is a timeout."""
    match text.partition("\n")[0].split():
        case ["claim", name, who, *seconds]:
            outcome = await verdict(ctx, None if who == "me" else who, seconds)
            await ctx.step(effect, name, outcome)
            return f"The claim is {outcome}."
        case ["payout", name, who, *seconds]:
            await verdict(ctx, None if who == "me" else who, seconds)
            await ctx.step(record, name, await ctx.ask("Which account?"))
            return "Paid out."
        case ["charge", name]:
            await verdict(ctx, None)
            await ctx.step(attempt, name)
            return "Charged."
        case ["order", name, seconds]:
            await ctx.gather(ctx.call(charge, name), ctx.call(ship, f"{name}-ship {seconds}"))
            return "Ordered."
        case ["both", name]:
            await ctx.gather(claim_aloud(ctx, name), verdict(ctx, None))
        case ["work", name]:
            await ctx.step(attempt, name)
            return "Worked."
        case ["offer"]:
            ctx.state.set("offers", [*ctx.state.get("offers", []), await ctx.step(new_offer)])
            return ctx.state.get("offers")[-1]
        case ["buy"]:
            return " ".join(ctx.state.get("offers"))
        case ["outgrow"]:
            return "x" * 60_000
        case ["look"]:
            return secrets_in(ctx.transcript)
    return "Noted."


@workflow
async def charge(ctx: Context, name: str) -> None:
    await verdict(ctx, None)
    await ctx.step(attempt, name)


@workflow
async def ship(ctx: Context, text: str) -> None:
    name, seconds = text.split()
    await ctx.step(record, name, await verdict(ctx, "manager", [seconds]))


@workflow
async def refund(ctx: Context, messages: list[Message]) -> str:
    """Its first step depends on its input, so a replay without that input would differ."""
    match messages[-1].text.split():
        case ["claim", name, *_]:
            await ctx.step(len, messages[-1].text)
            await ctx.step(effect, name, await verdict(ctx, "manager"))
    return "Noted."


@tool(approval=True, to="manager")
async def pay(name: str) -> str:
    await effect(name, "approved")
    return "Paid."


def clerk(prompt):
    last = prompt.messages[-1]
    match last.text.split() if last.role == "user" else []:
        case ["claim", name, *_]:
            return ["One moment, secret-agent.", ScriptedModel.call("pay", name=name)]
        case ["reveal"]:
            return "It is secret-word."
    return secrets_in(prompt.messages)


def provided(name, model, **options):
    return Agent(name, model("scripted"), settings={"service_tier": "flex"}, **options)


agents = [
    shop,
    refund,
    Agent("clerk", ScriptedModel(clerk), tools=[pay]),
    provided("by_chat", OpenAIChat),
    provided("by_responses", OpenAIResponses),
    provided("wary_by_chat", OpenAIChat, trust_client=False),
    provided("wary_by_responses", OpenAIResponses, trust_client=False),
    handoff("team", [provided("member", OpenAIChat)]),
]
