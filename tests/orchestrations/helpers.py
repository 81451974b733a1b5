"""Short ways to script agents, and to read what they were shown."""

import pytest

from rejoinder import Checkpoint, Message
from rejoinder.engine import ToolCall, ToolResult
from rejoinder.orchestrations import Agent, OpenAIChat, OpenAIResponses, Prompt
from rejoinder.testing import ScriptedModel
from tests.support.model_server import ModelServer

call = ScriptedModel.call
HELLO = Prompt("Be brief.", [Message("user", "Hello")])
both = pytest.mark.parametrize("kind", [OpenAIChat, OpenAIResponses])


async def ask(kind, script, prompt=HELLO, **options):
    """One call of a model over HTTP: its reply, the pieces written, and what the server got."""
    written = []
    with ModelServer(script) as server:
        model = kind("m", base_url=server.url, **options)
        return await model.reply(prompt, written.append), written, server.calls


def scripted(name, *lines, **options):
    """An agent that gives these replies in turn, or what one function makes of each prompt."""
    script = lines[0] if lines and callable(lines[0]) else lines
    return Agent(name, ScriptedModel(script), **options)


def steady(name, **options):
    """An agent that always says its name, in capitals."""
    return scripted(name, lambda _: name.upper(), **options)


def using(name, tool, /, **options):
    """An agent that calls its first tool, and then reports the output."""
    return scripted(name, lambda prompt: output(prompt) or tool, **options)


def output(prompt):
    part = prompt.messages[-1].content[0]
    return part.output if isinstance(part, ToolResult) else None


def shown(agent, n=-1):
    """The agent's nth prompt, a line per message. It checks that calls and results are paired."""
    lines, awaited = [], []
    for message in agent.model.calls[n].messages:
        if message.role == "tool":
            result = message.content[0]
            assert result.call_id == awaited.pop(0)
            lines.append(f"tool: {result.output}")
            continue
        assert not awaited
        calls = [part for part in message.content if isinstance(part, ToolCall)]
        awaited = [part.id for part in calls]
        words = [message.text, *(f"{part.name}()" for part in calls)]
        lines.append(f"{message.role}: {' '.join(filter(None, words))}")
    assert not awaited
    return lines


async def run(workflow, *input, after=None, **options):
    """A run that must not fail, from the stored bytes of the one before."""
    if after is not None:
        options["checkpoint"] = Checkpoint.loads(after.checkpoint.dumps())
    result = await workflow.run(*input, **options)
    if result.error:
        raise result.error
    return result


async def answer(workflow, paused, value, kind=None, **options):
    """Answer the one pending request, or the one of this kind."""
    (pending,) = [p for p in paused.pending if kind in (None, p.kind)]
    return await run(workflow, after=paused, answers={pending.id: value}, **options)


def kinds(result):
    return [pending.kind for pending in result.pending]
