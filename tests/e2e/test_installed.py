"""The package as users get it: installed in a new environment, and run outside the checkout."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support.processes import ROOT, Process, clean_environment, free_port, wait_until
from tests.support.strict import checked_client, checked_http

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

APP = """
from refunds import agents
from server import OWNER

assert OWNER == "the user"
"""


def run(*command):
    result = subprocess.run(command, env=clean_environment(), capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture(scope="module", params=["wheel", "git"])
def rejoinder(request, tmp_path_factory):
    """The command, in an environment that has only the package and what it depends on."""
    folder = tmp_path_factory.mktemp(request.param)
    run(sys.executable, "-m", "venv", folder / "venv")
    pip = folder / "venv/bin/pip"
    if request.param == "git":
        source = f"git+{ROOT.as_uri()}"
    else:
        run(pip, "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
        (source,) = folder.glob("*.whl")
        with zipfile.ZipFile(source) as wheel:
            tops = {name.split("/")[0] for name in wheel.namelist() if ".dist-info/" not in name}
        assert tops == {"rejoinder"}
    run(pip, "install", "--no-compile", "--constraint", ROOT / "constraints.txt", source)
    return folder / "venv/bin/rejoinder"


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
