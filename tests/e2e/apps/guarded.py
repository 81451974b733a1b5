"""Workflows for the security tests. Each notes what it does in $DESK, under a name it is given."""

import json

from desk import passage, record

from rejoinder import Agent, Context, Message, Request, tool, workflow
from rejoinder.engine import File
from rejoinder.orchestrations import handoff, magentic
from rejoinder.testing import ScriptedModel


class Approve(Request[bool], name="approve"):
    order: str


@workflow
async def echo(ctx: Context, text: str) -> str:
    return text


@workflow
async def attach(ctx: Context, text: str) -> Message:
    return Message("assistant", [File(f"data:text/plain,{text}")])


@workflow
async def recall(ctx: Context, text: str) -> str:
    return json.dumps([message.text for message in ctx.transcript if message.role == "user"])


@workflow
async def chat(ctx: Context, text: str) -> str:
    return f"{ctx.transcript[0].text} {len(ctx.transcript)} ".ljust(200, "x")


@workflow
async def hoard(ctx: Context, text: str) -> str:
    """Keeps every input in its state, so that its journal grows."""
    ctx.state.set("turns", turns := ctx.state.get("turns", 0) + 1)
    ctx.state.set(str(turns), text)
    return "".join(ctx.state.get(str(turn), "?")[0] for turn in range(1, turns + 1))


@workflow
async def whoami(ctx: Context, text: str) -> str:
    return json.dumps([ctx.caller.tenant, ctx.caller.user, sorted(ctx.caller.roles)])


@workflow
async def question(ctx: Context, text: str) -> str:
    return f"{text}: {await ctx.ask('Which date?')}"


@workflow
async def refund(ctx: Context, text: str) -> str:
    """Takes `refund NAME [SECONDS]`, with anything on the next line, or else just chats."""
    match text.partition("\n")[0].split():
        case ["refund", name, *seconds]:
            await ctx.say("A private remark.")
        case _:
            return f"You said {text}."
    try:
        approved = await ctx.ask(
            Approve(order=name),
            to="manager",
            notify=lambda request, call_id: record(request.order, call_id),
            timeout=float(seconds[0]) if seconds else None,
        )
    except TimeoutError:
        await ctx.step(record, name, "lapsed")
        return "Nobody answered."
    if not approved:
        return "Declined."
    await ctx.step(record, name, f"paid-to-{ctx.caller.user}")
    return "Paid."


@workflow
async def countersign(ctx: Context, name: str) -> list[bool]:
    roles = "manager", "finance"
    return await ctx.gather(*(ctx.ask(Approve(order=f"{name}-{to}"), to=to) for to in roles))


@workflow
async def poll(ctx: Context, voters: int) -> str:
    try:
        await ctx.gather(*(ctx.ask(f"Vote {n}?", bool, timeout=1) for n in range(voters)))
    except TimeoutError:
        return "Too late."
    return "Counted."


@workflow
async def verdict(ctx: Context, text: str) -> str:
    if text != "ask":
        return f"You said {text}."
    return f"The verdict is {await ctx.ask('Your verdict?', to='manager')}."


@workflow
async def slow(ctx: Context, name: str) -> str:
    await ctx.step(record, name, "before")
    await ctx.say("Working. ")
    await ctx.step(passage, name)
    return "Done."


@workflow
async def steps(ctx: Context, text: str) -> str:
    name, count = text.split()
    for number in range(int(count)):
        await ctx.step(record, name, number)
    return "Done."


@workflow
async def bloat(ctx: Context, size: int) -> str:
    ctx.state.set("ballast", "x" * size)
    return "Done."


@workflow
async def crash(ctx: Context, text: str) -> str:
    raise RuntimeError(text)


@tool(approval=True, to="manager")
def close(account: str) -> str:
    record(account, "closed")
    return "closed"


def clerk(prompt):
    last = prompt.messages[-1]
    if last.role == "tool":
        return "The account is dealt with."
    return ScriptedModel.call("close", account=last.text.split()[0])


def chair(prompt):
    asked = prompt.messages[-1].text
    if "progress ledger" not in asked:
        return "The work is done." if "The work is over" in asked else "Do it."
    verdicts = {"is_request_satisfied": True, "is_in_loop": False, "is_progress_being_made": True}
    return json.dumps(verdicts | {"next_speaker": "worker", "instruction_or_question": "Go."})


def agent(name, script, **options):
    return Agent(name, ScriptedModel(script, keep=1), **options)


worker = agent("worker", lambda prompt: "x" * 200)
agents = [
    attach,
    *(echo, recall, chat, hoard, whoami, question, refund, countersign, poll, verdict),
    *(slow, steps, bloat, crash, worker),
    agent("clerk", clerk, tools=[close]),
    handoff("desk", [worker]),
    magentic("planned", [worker], manager=agent("chair", chair), plan_review=True, to="manager"),
]
