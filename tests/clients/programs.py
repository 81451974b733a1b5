"""Running a client's code in its own environment, cut off from all but one local port."""

import json
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tests.support.processes import ROOT, clean_environment, require_program

HERE = Path(__file__).parent
TOOLS = ROOT / ".tools" / "clients"
RUNTIMES = ("python", "npm-latest", "npm-previous")

_NO_TELEMETRY = {
    "AGENT_FRAMEWORK_USER_AGENT_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "ENABLE_INSTRUMENTATION": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "LOGFIRE_SEND_TO_LOGFIRE": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
}


def fenced(port):
    """The environment of a client that reports to nobody, and can reach only `port` on loopback."""
    env = {k: v for k, v in clean_environment().items() if not k.lower().endswith("_proxy")}
    return (
        env
        | _NO_TELEMETRY
        | {
            "FENCE_PORT": str(port),
            "OPENAI_BASE_URL": f"http://127.0.0.1:{port}/v1",
            "PYTHONPATH": str(HERE / "fence"),
        }
    )


def launch(runtime, source, port, **streams):
    """Start source code with the packages of `runtime`. It can reach only `port` on loopback."""
    folder = TOOLS / runtime
    assert (folder / "installed").exists(), f"{folder} is not set up; run `make test-clients`."
    if not runtime.startswith("npm"):
        command = [folder / "bin" / "python", "-c", source]
    else:
        fence = HERE / "fence" / "fence.cjs"
        command = [require_program("node"), "-r", fence, "--input-type=module", "--eval", source]
    return subprocess.Popen(
        command, cwd=folder, env=fenced(port), encoding="utf-8", stdout=subprocess.PIPE, **streams
    )


def run(runtime, source, port):
    """The exit status of source code, what it printed, and its complaints."""
    with launch(runtime, source, port, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE) as program:
        try:
            printed, complaints = program.communicate(timeout=150)
        finally:
            program.kill()
    return program.returncode, printed, complaints


@dataclass
class Chat:
    replies: list[str]
    """The text that the client gave its user in each turn."""
    used: list[list[str]]
    """Each call of the client's own tools: the name, and the city or the kind of request."""
    error: str | None


class Driver:
    """One of the programs in drivers/, which holds a chat for each line of JSON that it reads."""

    def __init__(self, runtime, port, name=None):
        name = name or ("python_clients.py" if runtime == "python" else "npm_clients.mjs")
        source = (HERE / "drivers" / name).read_text()
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._program = launch(runtime, source, port, stdin=subprocess.PIPE, stderr=self._log)

    def chat(self, **job):
        print(json.dumps(job), file=self._program.stdin, flush=True)
        if not (line := self._program.stdout.readline()):
            self._log.seek(0)
            raise RuntimeError(f"The client's program ended: {self._log.read()}")
        return Chat(**json.loads(line))

    def close(self):
        with self._log, self._program:
            self._program.kill()
