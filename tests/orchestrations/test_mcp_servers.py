"""MCP servers that are busy, lose connections, change their tools or list them badly."""

import asyncio
import json
import socket
import threading
from contextlib import aclosing, asynccontextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from rejoinder.orchestrations import MCP

from .helpers import call, run, scripted, shown, steady, using


class Handler(BaseHTTPRequestHandler):
    """Streamable HTTP as of 2025-11-25, written out so that it can misbehave."""

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.send_error(405)

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.begun = False
        if "id" not in asked:
            self.send_response(202)
            return self.end_headers()
        with suppress(OSError):
            self.send(id=asked["id"], **self.outcome(asked["method"], asked.get("params", {})))

    def outcome(self, method, params):
        if method == "initialize":
            info = {"capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}}
            return {"result": {"protocolVersion": "2025-11-25", **info}}
        if method == "tools/list":
            tools = [
                {"name": name, "inputSchema": {"type": "object"}} for name in self.server.tools
            ]
            return {"result": {"tools": tools, **self.server.page}}
        if method == "tools/call":
            return self.server.tools[params["name"]](self)
        return {"error": {"code": -32601, "message": "No such method."}}

    def send(self, **message):
        if not self.begun:
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            self.begun = True
        self.wfile.write(f"data: {json.dumps({'jsonrpc': '2.0', **message})}\n\n".encode())


class Server(ThreadingHTTPServer):
    request_queue_size = 256


@asynccontextmanager
async def serving(tools, page=(), **options):
    """`tools` maps each name to a function of the handler that gives the call's outcome."""
    with Server(("127.0.0.1", 0), Handler) as http:
        http.tools, http.page = tools, dict(page)
        threading.Thread(target=http.serve_forever, args=(0.05,), daemon=True).start()
        try:
            async with aclosing(MCP(f"http://127.0.0.1:{http.server_port}", **options)) as server:
                yield server
        finally:
            http.shutdown()


def said(*texts, **more):
    return {"result": {"content": [{"type": "text", "text": text} for text in texts], **more}}


async def use(server, name):
    return (await run(using("a", call(name), tools=[server]), "Go")).outputs[0]


async def test_slow_calls_hold_up_no_other_however_many_they_are():
    everyone = threading.Barrier(110, timeout=50)
    async with serving({"meet": lambda _: said(str(everyone.wait()))}) as server:
        places = await asyncio.gather(*(use(server, "meet") for _ in range(110)))
    assert sorted(map(int, places)) == list(range(110))


async def test_a_call_that_loses_its_connection_fails_alone():
    paying, told = threading.Event(), threading.Event()

    def pay(_):
        paying.set()
        told.wait(50)
        return said("Paid.")

    def crash(handler):
        paying.wait(50)
        handler.connection.shutdown(socket.SHUT_RDWR)
        return said()

    async with serving({"pay": pay, "crash": crash}) as server:
        paid = asyncio.create_task(use(server, "pay"))
        assert "may or may not have taken effect" in await use(server, "crash")
        told.set()
        assert (await paid, await use(server, "pay")) == ("Paid.", "Paid.")


async def test_a_tool_that_a_call_unlocks_is_offered_in_the_next_round():
    def enable(handler):
        tools["unlocked"] = lambda _: said("Open.")
        handler.send(method="notifications/tools/list_changed")
        return said("Enabled.")

    async with serving(tools := {"enable": enable}) as server:
        agent = scripted("a", call("enable"), call("unlocked"), "Done.", tools=[server])
        await run(agent, "Go")
    assert [tool.name for tool in agent.model.calls[1].tools] == ["enable", "unlocked"]
    assert shown(agent)[-1] == "tool: Open."


@pytest.mark.parametrize(
    ("outcome", "told"),
    [
        (said("Found 1.", structuredContent={"ids": ["A17"]}), 'Found 1.\n{"ids":["A17"]}'),
        (said(structuredContent={"ids": []}), '{"ids":[]}'),
        (said('{ "n": 1 }', structuredContent={"n": 1}), '{ "n": 1 }'),
        (said("a", "b", structuredContent={"result": ["a", "b"]}), "a\nb"),
        (said("x" * 2_000_000), "x" * 2_000_000),
        (said("No such order.", isError=True), "Error: No such order."),
        ({"error": {"code": -32602, "message": "Give an id."}}, "Error: Give an id."),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_the_model_gets_all_of_a_result_once(outcome, told):
    async with serving({"find": lambda _: outcome}) as server:
        assert await use(server, "find") == told


@pytest.mark.parametrize(
    "outcome",
    [{"error": {"code": -32603, "message": "hunter2"}}, {"result": {"content": "hunter2"}}],
)
async def test_a_servers_own_failure_reaches_the_model_without_its_text(outcome):
    async with serving({"find": lambda _: outcome}) as server:
        told = await use(server, "find")
    assert "gave no result" in told and "hunter2" not in told


async def test_tools_whose_names_would_collide_are_told_apart():
    names = ["a.b", "a_b", "a/b", "x" * 70 + "1", "x" * 70 + "2"]
    async with serving({name: lambda _, name=name: said(name) for name in names}) as server:
        await run(agent := steady("a", tools=[server]), "Go")
        offered = [tool.name for tool in agent.model.calls[0].tools]
        assert [await use(server, name) for name in offered] == names


async def test_a_list_of_tools_that_never_ends_fails_the_run_by_name():
    async with serving({}, page={"nextCursor": "again"}) as server:
        assert "no last page" in str((await steady("a", tools=[server]).run("Go")).error)
