"""Tools from a real MCP server process."""

import asyncio
import os
import signal
import sys
from contextlib import aclosing
from pathlib import Path

import pytest

from rejoinder.engine import Image
from rejoinder.orchestrations import MCP
from rejoinder.orchestrations.tools import mcp_link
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


@pytest.fixture
def always_checked(monkeypatch):
    monkeypatch.setattr(mcp_link, "_TRUSTED_SECONDS", 0)


async def use(server, tool, **arguments):
    return (await run(using("a", call(tool, **arguments), tools=[server]), "Go")).outputs[0]


async def test_no_call_is_lost_on_a_process_that_died_meanwhile(always_checked):
    async with aclosing(MCP(COMMAND)) as server:
        os.kill(int(await use(server, "pid")), signal.SIGKILL)
        totals = await asyncio.gather(*(use(server, "count", by=1) for _ in range(5)))
    assert sorted(totals) == ["1", "2", "3", "4", "5"], "All of them share the one new process."


async def test_an_approved_call_reaches_an_http_server_that_was_restarted(always_checked):
    port = free_port()
    with Process([*COMMAND, str(port)], port) as process:
        async with aclosing(MCP(f"http://127.0.0.1:{port}/mcp", approval=True)) as server:
            agent = using("a", call("count", by=3), tools=[server])
            paused = await run(agent, "Count")
            process.restart()
            assert (await answer(agent, paused, "yes")).outputs == ["3"]


async def test_a_call_that_times_out_leaves_the_server_to_other_runs():
    async with aclosing(MCP(COMMAND)) as server:
        assert await use(server, "count", by=2) == "2"
        client = server._link().client
        call_tool = client.call_tool
        client.call_tool = lambda *given: call_tool(*given, read_timeout_seconds=0.05)
        assert (await use(server, "hang")).startswith("Error")
        del client.call_tool
        assert await use(server, "count", by=2) == "4"


async def test_an_idle_server_is_ended_and_started_again(monkeypatch):
    monkeypatch.setattr(mcp_link, "_IDLE_SECONDS", 0.5)
    async with aclosing(MCP(COMMAND)) as server:
        first = int(await use(server, "pid"))
        await server._link().task
        with pytest.raises(ProcessLookupError):
            os.kill(first, 0)
        assert await use(server, "count", by=1) == "1"


async def test_a_change_of_tools_is_heard_of_by_subscription(monkeypatch):
    monkeypatch.setattr(mcp_link, "_TRUSTED_SECONDS", 1000)
    async with aclosing(MCP(COMMAND)) as server:
        await use(server, "unlock")
        while "unlocked" not in [tool.spec.name for tool in await server._tools()]:
            await asyncio.sleep(0.01)  # The notice and the result come by different requests.
        assert await use(server, "unlocked") == "Open."


async def test_an_image_in_a_result_reaches_the_model():
    async with aclosing(MCP(COMMAND)) as server:
        agent = using("a", call("chart"), tools=[server])
        await run(agent, "Draw")
    result, image = agent.model.calls[-1].messages[-1].content
    assert result.output == "Sales\n[audio: audio/wav, which a model cannot take]"
    assert image == Image("data:image/png;base64,cG5n")


async def test_a_server_that_cannot_start_fails_the_run_by_name():
    result = await steady("a", tools=[MCP(["no-such-program"])]).run("Hi")
    assert "MCP('no-such-program') cannot be used" in str(result.error)


def test_a_command_given_as_text_is_refused():
    with pytest.raises(ValueError, match="as a list"):
        MCP("python server.py")
