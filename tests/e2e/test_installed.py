"""The package as users get it: installed in a new environment, and run outside the checkout."""

import shutil
import subprocess
import sys
import tomllib
import zipfile

import pytest

from tests.frameworks.model import Model
from tests.support.processes import ROOT, Process, clean_environment, free_port, wait_until
from tests.support.strict import checked_client, checked_http

from .protocol.wire import Api, answers, text

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

APP = """
from refunds import agents
from server import OWNER

assert OWNER == "the user"
"""

FOUR_FRAMEWORKS = """
import agent_framework as af
import agents as sdk
import pydantic_ai
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

from rejoinder.orchestrations import MCP, host


def confirm(state):
    return {"messages": [("ai", f"Booked for {interrupt('Which day?')}.")]}


@af.executor(id="shout")
async def shout(text: str, ctx: af.WorkflowContext[None, str]) -> None:
    await ctx.yield_output(text.upper())


calculator = pydantic_ai.Agent("test", name="calculator")


@calculator.tool_plain(requires_approval=True)
def total() -> int:
    return 42


graph = StateGraph(MessagesState).add_node(confirm).add_edge(START, "confirm").compile()
served = [
    host(graph, name="booking"),
    host(af.WorkflowBuilder(start_executor=shout).build(), name="shout"),
    host(calculator),
    host(sdk.Agent(name="helper")),
]
tools = MCP("http://127.0.0.1:1/mcp")  # It is never called, but needs its extra to be made.
"""


def run(*command):
    result = subprocess.run(command, env=clean_environment(), capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture(scope="module", params=["wheel", "git"])
def source(request, tmp_path_factory):
    """The URL from which pip gets the package."""
    if request.param == "git":
        return f"git+file://localhost{ROOT}"  # An older pip takes no named URL without a host.
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    (file,) = folder.glob("*.whl")
    with zipfile.ZipFile(file) as wheel:
        tops = {name.split("/")[0] for name in wheel.namelist() if ".dist-info/" not in name}
    assert tops == {"rejoinder"}
    return file.as_uri()


def install(folder, requirement):
    """The command, in an environment that has only this and what it depends on."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    pip = sys.executable, "-m", "pip", "--python", folder / "bin/python"
    run(*pip, "install", "--no-compile", "--constraint", ROOT / "constraints.txt", requirement)
    return folder / "bin/rejoinder"


@pytest.fixture(scope="module")
def rejoinder(source, tmp_path_factory):
    return install(tmp_path_factory.mktemp("bare"), f"rejoinder @ {source}")


@pytest.fixture
def project(tmp_path):
    (tmp_path / "server.py").write_text('OWNER = "the user"\n')
    shutil.copy(ROOT / "tests/e2e/apps/refunds.py", tmp_path)
    (tmp_path / "app.py").write_text(APP)
    return tmp_path


def test_a_refund_pauses_is_killed_and_pays_once(rejoinder, project, store_url, serve):
    server = serve(
        "app.py",
        store=store_url,
        cwd=project,
        env={"EFFECTS": "effects"},
        program=[rejoinder, "serve"],
    )
    with checked_client(f"{server.url}/v1") as client:

        def approve(response, call):
            answer = {"type": "function_call_output", "call_id": call.call_id, "output": "true"}
            return client.responses.create(
                model="refund", previous_response_id=response.id, input=[answer]
            )

        paused = client.responses.create(model="refund", input="A-17")
        manager, finance = (item for item in paused.output if item.type == "function_call")
        assert "A-17" in manager.arguments
        server.restart()
        half = approve(paused, manager)
        server.restart()
        paid, again = approve(half, finance), approve(half, finance)

    assert paid.output_text == again.output_text == "Paid 40 for A-17."
    assert (project / "effects").read_text() == "look_up A-17\npay A-17 40\n"


def test_with_every_extra_it_hosts_agents_of_four_frameworks(source, project, serve):
    metadata = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = ",".join(metadata["optional-dependencies"])
    rejoinder = install(project / "venv", f"rejoinder[{extras}] @ {source}")
    (project / "hosted.py").write_text(FOUR_FRAMEWORKS)

    with Model() as model:
        server = serve(
            "hosted.py:served",
            store=f"sqlite:///{project}/runs.db",
            cwd=project,
            env=model.env,
            program=[rejoinder, "serve"],
        )
        with Api(server) as api:
            assert text(api.create("shout", "hello")) == "HELLO"
            assert text(api.create("helper", "Hi")) == "Heard: Hi"
            booking, sum = api.create("booking", "A table"), api.create("calculator", "Add")
            server.restart()
            assert text(api.go_on(booking, answers(booking, "Friday"))) == "Booked for Friday."
            assert "42" in text(api.go_on(sum, answers(sum, "yes")))


def test_the_demo_serves_its_agents_and_its_console(rejoinder, project):
    port = free_port()
    with (
        Process([rejoinder, "demo"], port, env={"REJOINDER_PORT": str(port)}, cwd=project) as demo,
        checked_http(f"http://127.0.0.1:{port}") as client,
    ):
        wait_until(lambda: "curl" in demo.output(), "the demo to print a line to try")
        agent = client.get("/v1/models").json()["data"][0]["id"]
        reply = client.post("/v1/responses", json={"model": agent, "input": "Hello"})
        assert reply.json()["status"] == "completed"
        console = client.get("/", follow_redirects=True)
        assert console.headers["content-type"].startswith("text/html")
