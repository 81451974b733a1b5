"""Workflows for the tests of the other wires. A job's name, as the input, steers them."""

import json

from desk import effect, passage

from rejoinder import Agent, Context, Message, PublicError, Request, tool, workflow
from rejoinder.engine import Citation, Declined, Image, Text, ToolResult
from rejoinder.examples.delivery import delivery
from rejoinder.testing import ScriptedModel


class Approve(Request[bool], name="approve"):
    """Pay?"""

    order: str


@workflow
async def recall(ctx: Context, text: str) -> str:
    """Says the turn's number, which only a run that goes on can know, and what the user said."""
    ctx.state.set("turn", turn := ctx.state.get("turn", 0) + 1)
    if text.startswith("wait "):
        await ctx.step(passage, text.removeprefix("wait "))
    return f"{turn}: {'|'.join(m.text for m in ctx.transcript if m.role == 'user')}"


@workflow
async def pay(ctx: Context, name: str) -> str:
    if ctx.state.get("begun", False):
        return f"You said {name}."
    ctx.state.set("begun", True)
    if name.endswith(" later"):
        await ctx.step(passage, name := name.removesuffix(" later"))
    name, _, to = name.partition("@")
    if not await ctx.ask(Approve(order=name), to=to or None):
        return "Declined."
    await ctx.step(effect, name, "pay")
    return "Paid."


@workflow
async def pair(ctx: Context, text: str) -> str:
    day, guests = await ctx.gather(ctx.ask("Which day?"), ctx.ask("How many?", int, timeout=3600))
    return f"{guests} on {day}."


@workflow
async def chorus(ctx: Context, text: str) -> str:
    await ctx.note("Thinking.")
    await ctx.say("100% null")
    await ctx.note("Still thinking.")
    if text == "fail":
        raise PublicError("The warehouse is closed.")
    return text


@workflow
async def nap(ctx: Context, text: str) -> str:
    if text == "nap":
        await ctx.sleep(3600)
    return f"You said {text}."


@workflow
async def flood(ctx: Context, text: str) -> None:
    async def pieces():
        for _ in range(int(text)):
            yield "x" * 100_000

    await ctx.say(pieces())


@tool
async def work(name: str) -> str:
    """Take a while."""
    await passage(name)
    return "Worked."


def script(prompt):
    """Calls the tool that the user names, and otherwise reports what it was sent."""
    last = prompt.messages[-1]
    results = [
        part.output for m in prompt.messages for part in m.content if type(part) is ToolResult
    ]
    if prompt.instructions.startswith("Summarise"):
        return f"A summary of {last.text.count(':')} lines."
    if last.role == "user" and last.text.startswith("call "):
        _, name, arguments = last.text.split(" ", 2)
        return ["On it.", ScriptedModel.call(name, **json.loads(arguments))]
    seen = {
        "heard": [m.text for m in prompt.messages if m.role == "user"],
        "parts": [type(part).__name__ for part in last.content],
        "results": results,
        "tools": [each.name for each in prompt.tools],
        "settings": dict(prompt.settings),
    }
    return json.dumps(seen)


def rich_reply(prompt):
    if any(message.text == "refuse" for message in prompt.messages):
        return Message("assistant", [Declined("I cannot.")])
    cited = Text("Seven cups.", (Citation(0, 5, "Tea", "https://example.com/tea"),))
    return Message("assistant", [cited, Image("data:image/png;base64,cGljdHVyZQ==")])


painter = Agent("painter", ScriptedModel(rich_reply, keep=0))


@workflow
async def artist(ctx: Context, text: str) -> None:
    await ctx.say("Here.")
    await ctx.call(painter, text)


helper = Agent("helper", ScriptedModel(script, keep=0), tools=[work])


async def slow_script(prompt):
    """Takes as long as the job that the user names, and then calls the client's tool."""
    if prompt.instructions.startswith("Summarise"):
        await passage(prompt.messages[-1].text.split()[-1])
    if not prompt.tools:
        return script(prompt)
    await passage(prompt.messages[-1].text)
    return ScriptedModel.call(prompt.tools[0].name)


slow_helper = Agent("slow_helper", ScriptedModel(slow_script, keep=0))

agents = [slow_helper, artist, nap, recall, pay, pair, chorus, flood, helper, delivery]
