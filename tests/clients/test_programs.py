"""Programs that people chat in: each pauses three ways, and resumes after a kill -9."""

import json
import re
import socket
import subprocess
from contextlib import ExitStack, closing

import openai
import pytest

from tests.support.processes import Process, Server, free_port, require_program
from tests.support.redis import RedisServer
from tests.support.strict import checked_client

from .programs import HERE, TOOLS, Driver, fenced, run

PAGE = (HERE.parents[1] / "docs/guides/chat-programs.md").read_text()
FLOWS = {
    "delivery": ("Book a delivery.", "Which delivery date", "Tuesday", "Delivery confirmed."),
    "research": (
        "Compare teas.",
        "researcher gathers",
        "approve",
        "Two of the three sources agree",
    ),
    "cashier": ("{program}", "pay", "yes", "Paid for {program}."),
}
PROGRAMS = ("chat", "streamed-chat", "connect", "ag-ui", "llm", "litellm")


def from_the_page(heading, server):
    """The first block of set-up under a heading of the manual, for this server."""
    block = re.search(rf"^## {heading}\n.*?^```\w*\n(.*?)^```", PAGE, re.M | re.S)[1]
    return block.replace("http://127.0.0.1:8000", server.url)


def chat_completions(client, stream):
    histories = {model: [] for model in FLOWS}

    def say(model, text):
        history = histories[model]
        history.append({"role": "user", "content": text})
        if stream:
            with client.chat.completions.stream(model=model, messages=history) as chunks:
                completion = chunks.get_final_completion()
        else:
            completion = client.chat.completions.create(model=model, messages=history)
        history.append({"role": "assistant", "content": completion.choices[0].message.content})
        return history[-1]["content"]

    return say


def websocket(client):
    last = {}

    def say(model, text):
        fields = {"input": text}
        if paused := last.get(model):
            answer = {"type": "function_call_output", "call_id": paused.output[-1].call_id}
            fields = {"input": [answer | {"output": text}], "previous_response_id": paused.id}
        with client.responses.connect(websocket_connection_options={"proxy": None}) as connection:
            connection.response.create(model=model, **fields)
            events = [connection.recv()]
            while events[-1].type not in ("response.completed", "error"):
                events.append(connection.recv())
        last[model] = response = events[-1].response
        asked = [item.arguments for item in response.output if item.type == "function_call"]
        return " ".join([response.output_text, *asked])

    return say


def ag_ui(driver):
    def say(model, text):
        chat = driver.chat(model=model, text=text)
        assert chat.error is None
        return chat.replies[0]

    return say


def llm(server, folder):
    """Each agent has a folder of its own, so that `-c` continues its conversation."""

    def say(model, text):
        home, arguments = folder / model, ["-m", model, text]
        if home.exists():
            arguments.append("-c")
        home.mkdir(exist_ok=True)
        models = from_the_page("llm", server).replace("support", model)
        (home / "extra-openai-models.yaml").write_text(models)
        source = f"import os; os.environ['LLM_USER_PATH'] = {str(home)!r}\n"
        source += f"from llm.cli import cli; cli({arguments!r})"
        status, printed, complaints = run("programs", source, server.port)
        assert status == 0, complaints
        return printed

    return say


def litellm(server, folder):
    """Started on asyncio's own loop, since the fence does not see uvloop's connections."""
    (config := folder / "litellm.yaml").write_text(from_the_page("LiteLLM", server))
    bundled = "MODEL_COST_MAP ANTHROPIC_BETA_HEADERS AUTOROUTER_PRESETS BLOG_POSTS POLICY_TEMPLATES"
    env = fenced(server.port) | {f"LITELLM_LOCAL_{name}": "True" for name in bundled.split()}
    env |= {"CONFIG_FILE_PATH": str(config), "LITELLM_MASTER_KEY": "sk-of-this-test"}
    command = [TOOLS / "programs" / "bin" / "uvicorn", "litellm.proxy.proxy_server:app"]
    command += ["--loop", "asyncio", "--port", port := free_port()]
    return Process(command, port, env=env, cwd=folder)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("programs")


@pytest.fixture(scope="module")
def server(folder):
    env, flags = {"PAYMENTS": str(folder / "payments")}, ["--always-store", "--ignore-hosted-tools"]
    with (
        RedisServer(folder, "appendfsync no") as redis,
        Server(HERE / "programs_app.py", store=redis.url, env=env, args=flags) as started,
    ):
        yield started


@pytest.fixture(scope="module")
def paused(server, folder):
    """How each program says something, and what each flow asked it before the server was killed."""
    with ExitStack() as stack:
        proxy = stack.enter_context(litellm(server, folder).start(wait=False))
        client = stack.enter_context(checked_client(f"{server.url}/v1"))
        behind = openai.OpenAI(base_url=f"http://127.0.0.1:{proxy.port}", api_key="sk-of-this-test")
        driver = Driver("npm-programs", server.port, "ag_ui.mjs")
        programs = {
            "chat": chat_completions(client, stream=False),
            "streamed-chat": chat_completions(client, stream=True),
            "connect": websocket(client),
            "ag-ui": ag_ui(stack.enter_context(closing(driver))),
            "llm": llm(server, folder),
            "litellm": chat_completions(stack.enter_context(behind), stream=True),
        }
        asked = {}
        for program, say in programs.items():
            if program == "litellm":
                proxy.wait_ready()
            for model, (opening, *_) in FLOWS.items():
                asked[program, model] = say(model, opening.format(program=program))
        server.restart()
        yield programs, asked


@pytest.mark.parametrize("model", FLOWS)
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_pause_survives_a_kill(paused, folder, program, model):
    (programs, asked), (_, question, answer, outcome) = paused, FLOWS[model]
    assert question in asked[program, model]
    assert outcome.format(program=program) in programs[program](model, answer)
    if model == "cashier":
        assert (folder / "payments").read_text().split().count(program) == 1


@pytest.mark.parametrize("over_socket", [False, True], ids=["http", "websocket"])
def test_codex_completes_a_turn_with_a_tool_of_its_own(server, tmp_path, over_socket):
    """Codex is a binary, which no fence holds. So its proxy for all else is a port of ours."""
    config = from_the_page("Codex CLI", server).replace("support", "coder")
    config += f"supports_websockets = {json.dumps(over_socket)}\n"
    (home := tmp_path / "home").mkdir()
    (home / "config.toml").write_text(_CODEX_OFFLINE + config)
    (tmp_path / "note.txt").write_text("from the client's disk")
    codex = TOOLS / "npm-programs" / "node_modules" / "@openai" / "codex" / "bin" / "codex.js"
    with socket.create_server(("127.0.0.1", 0)) as trap:
        elsewhere = f"http://127.0.0.1:{trap.getsockname()[1]}"
        env = fenced(server.port) | {"HOME": str(home), "CODEX_HOME": str(home)}
        env |= dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), elsewhere)
        env |= {"no_proxy": "127.0.0.1", "REJOINDER_KEY": "none"}
        command = [require_program("node"), codex, "exec", "--skip-git-repo-check", "cat note.txt"]
        done = subprocess.run(
            command, cwd=tmp_path, env=env, input="", capture_output=True, text=True, timeout=120
        )
        trap.setblocking(False)
        with pytest.raises(BlockingIOError):
            pytest.fail(f"Codex turned elsewhere: {trap.accept()[0].recv(200)}")
    assert done.returncode == 0, done.stderr
    assert "from the client's disk" in done.stdout
    assert "Falling back" not in done.stderr


_CODEX_OFFLINE = """
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel.metrics_exporter = "none"
features.plugins = false
features.apps = false
"""
