"""The command line, as a user runs it."""

import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest

from tests.support.processes import Server, clean_environment, free_port
from tests.support.strict import checked_client, checked_http

REFUNDS = Path(__file__).parent / "apps" / "refunds.py"
PROGRAM = [sys.executable, "-m", "rejoinder.server"]

APP = """
from rejoinder import workflow

@workflow
async def greet(ctx, text: str) -> str:
    return {reply!r}

agents = [greet]
"""


@pytest.fixture
def rejoinder(tmp_path):
    def run(*arguments, stdin="", **env):
        return subprocess.run(
            [*PROGRAM, *map(str, arguments)],
            input=stdin,
            cwd=tmp_path,
            env=clean_environment() | env,
            capture_output=True,
            text=True,
            timeout=120,
        )

    return run


def the_one_line(result):
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    return line


@pytest.mark.parametrize(
    ("source", "arguments", "cause"),
    [
        (None, ["app.py"], "no file app.py"),
        (None, ["app"], "no module app"),
        ("x = (", ["app.py"], "SyntaxError"),
        ("\nimport not_installed", ["app"], "line 2): ModuleNotFoundError"),
        (APP.replace("agents", "others"), ["app.py"], "no `agents`"),
        ("agents = [print]", ["app.py"], "@workflow"),
        (APP, ["app.py:great"], "It defines greet"),
        (APP, ["app.py", "--store", "postgres://db"], "redis://"),
        (APP, ["app.py", "--store", "redis://:hunter2@127.0.0.1:{closed}"], "127.0.0.1:{closed}"),
        (APP, ["app.py", "--workers", "2"], "--workers needs Redis"),
        (APP, ["app.py", "--lease-seconds", "soon"], "lease_seconds"),
        (APP, ["app.py", "--host", "0.0.0.0"], "--allow-unauthenticated"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_mistake_at_start_is_one_line(rejoinder, tmp_path, source, arguments, cause):
    if source is not None:
        (tmp_path / "app.py").write_text(source.format(reply="Hello"))
    closed = free_port()

    result = rejoinder("serve", *[a.format(closed=closed) for a in arguments], "--port", 0)

    assert cause.format(closed=closed) in the_one_line(result)
    assert "hunter2" not in result.stderr


def test_a_busy_port_is_one_line(rejoinder):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        line = the_one_line(rejoinder("serve", REFUNDS, REJOINDER_PORT=str(port)))

    assert f"Port {port}" in line


def test_the_demo_prints_a_curl_line_that_works(sqlite_url):
    with Server(store=sqlite_url, program=[*PROGRAM, "demo"]) as server:
        [curl] = [line for line in server.output().splitlines() if line.strip().startswith("curl")]
        reply = subprocess.run(curl, shell=True, capture_output=True, text=True, check=True)

        assert "scripted model" in server.output()
    assert "Which delivery date should I record?" in reply.stdout


def test_reload_serves_the_edited_file_and_outlives_a_broken_one(tmp_path, sqlite_url):
    app = tmp_path / "app.py"
    app.write_text(APP.format(reply="Hello"))

    def until(holds):
        deadline = time.monotonic() + 90
        while not holds():
            assert time.monotonic() < deadline, server.output()
            time.sleep(0.2)

    def says(text):
        try:
            with checked_http(server.url) as http:
                reply = http.post("/responses", json={"input": "Hi"}, timeout=5)
        except httpx.TransportError:
            return False
        return text in reply.text

    with Server("app.py", store=sqlite_url, args=["--reload"], cwd=tmp_path) as server:
        assert says("Hello")
        app.write_text("x = (")
        until(lambda: "SyntaxError" in server.output())
        app.write_text(APP.format(reply="Goodbye"))
        until(lambda: says("Goodbye"))
        assert "Traceback" not in server.output()
        server.stop()


def test_chat_takes_its_answers_from_a_pipe(rejoinder, serve, tmp_path):
    server = serve(REFUNDS, env={"EFFECTS": str(tmp_path / "effects")})

    result = rejoinder("chat", "--url", server.url, "refund", stdin="A17\nperhaps\nyes\nyes\n")

    assert (result.returncode, result.stdout) == (0, "Paid 40 for A17.\n")
    assert "order: A17, amount: 40" in result.stderr.replace('"', "")
    assert "perhaps" in result.stderr
    assert "no agent 'other'" in the_one_line(rejoinder("chat", "--url", server.url, "other"))


def test_a_reply_cannot_drive_the_terminal(rejoinder, serve, tmp_path):
    app = tmp_path / "app.py"
    app.write_text(APP.format(reply="a\x1b]52;c;AAAA\x07b\x9b2Jc\rd [bold]e[/bold]"))

    result = rejoinder("chat", "--url", serve(app).url, "greet", stdin="Hi\n")

    assert result.stdout == "a\ufffd]52;c;AAAA\ufffdb\ufffd2Jc\ufffdd [bold]e[/bold]\n"


def test_chat_with_no_server_says_so(rejoinder):
    result = rejoinder("chat", "--url", f"127.0.0.1:{free_port()}", "greet")

    assert "Is `rejoinder serve` running" in the_one_line(result)


def test_graph_prints_mermaid(rejoinder):
    result = rejoinder("graph", "rejoinder.examples.delivery:delivery")

    assert result.stdout.startswith("flowchart")
    assert '"dispatch"' in result.stdout and '"calendar"' in result.stdout


def test_inspect_and_check_work_beside_a_running_server(rejoinder, serve, store_url, tmp_path):
    effects, store = tmp_path / "effects", ("--store", store_url)
    client = checked_client(serve(REFUNDS, store=store_url, env={"EFFECTS": str(effects)}).url)
    refund = client.responses.create(model="refund", input="A17")
    date = client.responses.create(model="date", input="Delivery")
    (tmp_path / "new.py").write_text(REFUNDS.read_text().replace("look_up", "find_order"))

    tree = rejoinder("inspect", refund.id, *store).stdout
    same = rejoinder("check", REFUNDS, *store, EFFECTS=str(effects))
    changed = rejoinder("check", "new.py", *store, EFFECTS=str(effects))

    assert "step look_up  result 40" in tree
    assert tree.count("PENDING ask approve") == 2
    assert (same.returncode, same.stdout) == (0, "Checked 2 paused responses: all would resume.\n")
    assert changed.returncode == 1
    assert refund.id in changed.stdout and "find_order" in changed.stdout
    assert date.id not in changed.stdout
    assert effects.read_text() == "look_up A17\n"
    assert "no response" in the_one_line(rejoinder("inspect", f"resp_{'0' * 48}", *store))
