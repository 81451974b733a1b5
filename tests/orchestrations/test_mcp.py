"""Tools from a real MCP server process."""

import sys
from contextlib import aclosing
from pathlib import Path

import pytest

from rejoinder.orchestrations import MCP
from tests.support.processes import Process, free_port

from .helpers import answer, call, kinds, run, scripted, shown, steady, using

COMMAND = [sys.executable, str(Path(__file__).with_name("mcp_server.py"))]


async def test_a_stdio_server_keeps_its_state_and_is_started_again_after_a_crash():
    two = call("count", by=2)
    async with aclosing(MCP(COMMAND)) as server:
        script = two, two, call("count", by="x"), call("crash"), two, "Done."
        agent = scripted("a", *script, tools=[server])
        await run(agent, "Count")
    outputs = [line[:11] for line in shown(agent) if line.startswith("tool")]
    assert outputs == ["tool: 2", "tool: 4", "tool: Error", "tool: Error", "tool: 2"]
    spec = agent.model.calls[0].tools[0]
    assert (spec.description, spec.parameters["required"]) == ("Add to the running total.", ["by"])


async def test_an_http_servers_tool_waits_for_approval():
    port = free_port()
    url = f"http://127.0.0.1:{port}/mcp"
    with Process([*COMMAND, str(port)], port):
        async with aclosing(MCP(url, only=["count"], prefix="m_", approval=["count"])) as server:
            agent = using("a", call("m_count", by=3), tools=[server])
            paused = await run(agent, "Count")
            assert kinds(paused) == ["tool_approval"]
            await server.aclose()
            assert (await answer(agent, paused, "yes")).outputs == ["3"]
        assert [tool.name for tool in agent.model.calls[0].tools] == ["m_count"]

        misspelt = await steady("a", tools=[MCP(url, approval=["cuont"])]).run("Count")
        assert "no tool named cuont" in str(misspelt.error)


async def test_a_server_that_cannot_start_fails_the_run_by_name():
    result = await steady("a", tools=[MCP(["no-such-program"])]).run("Hi")
    assert "MCP('no-such-program') cannot be used" in str(result.error)


def test_a_command_given_as_text_is_refused():
    with pytest.raises(ValueError, match="as a list"):
        MCP("python server.py")
