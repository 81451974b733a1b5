"""Workflows that an operator has to look after: they fail, spend tokens and hold secrets."""

from desk import passage, record

from rejoinder import Agent, Context, Retry, workflow
from rejoinder.engine import Usage, trace_step
from rejoinder.testing import ScriptedModel

deps = {"password": "the-deps'-secret"}


async def transfer(name: str, order: str, bank: dict) -> str:
    await passage(name)
    record(name, order)
    return f"receipt-{order}"


@workflow
async def payout(ctx: Context, text: str) -> str:
    name, order = text.split()
    if not await ctx.ask(f"Pay {order}?", bool, to="manager"):
        return "Declined."
    receipt = await ctx.step(transfer, name, order, ctx.deps, retry=Retry(1, delay=0))
    return f"Paid {ctx.caller.user}: {receipt}."


@workflow
async def notes(ctx: Context, text: str) -> str:
    """Pauses with the text in its state, its question and a step's result."""
    ctx.state.set("notes", [*ctx.state.get("notes", []), await ctx.step(str, text)])
    await ctx.ask(f"Keep {text}?", bool)
    return " ".join(ctx.state.get("notes"))


@workflow
async def review(ctx: Context, text: str) -> str:
    await ctx.ask("Your view?", to="manager")
    return "Reviewed."


@workflow
async def expecting(ctx: Context, text: str) -> str:
    return f"{text}: {await ctx.wait_for('arrived', str, key=text, timeout=3600)}"


@workflow
async def careless(ctx: Context, text: str) -> str:
    raise ValueError(f"no good: {text}")


@workflow
async def spend(ctx: Context, tokens: int) -> str:
    async def think():
        ctx.report(Usage(tokens - 1, 1))

    await ctx.step(think)
    return "Spent."


@workflow
async def staged(ctx: Context, text: str) -> None:
    async def stages(progress):
        with progress.step("first", "1"):
            trace_step(error=KeyError("handled"), sent=text)
        with progress.step("second", "2"):
            raise OSError("not handled")

    await ctx.long_step(stages)


def look_up(order: str) -> str:
    """Find an order."""
    raise ConnectionError("the database is away")


def clerk(prompt):
    done = prompt.messages[-1].role == "tool"
    return "Sorry." if done else ScriptedModel.call("look_up", order="B42")


agents = [
    *(payout, notes, review, expecting, careless, spend, staged),
    Agent("clerk", ScriptedModel(clerk), instructions="Be brief.", tools=[look_up]),
]
