"""Agents with a secret in everything that goes wrong, and in their model's reasoning."""

from dataclasses import replace

from rejoinder import Agent, Context, tool, workflow
from rejoinder.orchestrations import sequential
from rejoinder.testing import ScriptedModel


def connect(*_: object) -> str:
    raise ConnectionError("The password is hunter2.")


@workflow
async def inner(ctx: Context, text: str) -> str:
    return await ctx.step(connect)


def script(prompt):
    if prompt.messages[-1].role == "tool":
        return " ".join(message.content[0].output for message in prompt.messages[-2:])
    return [
        replace(ScriptedModel.call("plain"), memo="hunter2"),
        ScriptedModel.call("inner", text=""),
    ]


model = ScriptedModel(script)
plain = tool(name="plain")(lambda: connect())
tools = Agent("tools", model, tools=[plain, inner])
agents = [
    tools,
    sequential(
        "noted", [tools, Agent("last", ScriptedModel(lambda prompt: prompt.messages[-1].text))]
    ),
    Agent("predicate", model, tools=[tool(name="plain", approval=connect)(lambda: "")]),
    Agent("instructions", model, instructions=connect),
    Agent("model", ScriptedModel(connect)),
]
