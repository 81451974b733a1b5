"""Real processes for tests to start, freeze and kill."""

from __future__ import annotations

import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Self, TypeVar

import pytest

from .telemetry import QUIET

T = TypeVar("T")

ROOT = Path(__file__).resolve().parents[2]

_random = random.SystemRandom()
_given_ports: set[int] = set()


def free_port() -> int:
    """A port below those the system gives to clients, so it stays free across a restart."""
    while True:
        port = _random.randrange(12000, 32000)
        if port not in _given_ports:
            with socket.socket() as probe, suppress(OSError):
                probe.bind(("127.0.0.1", port))
                _given_ports.add(port)
                return port


def wait_until(condition: Callable[[], T], what: str, seconds: float = 60) -> T:
    """The first true value of `condition`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {seconds} s for {what}.")
        time.sleep(0.03)
    return value


def find_program(name: str) -> str | None:
    """A program from PATH, or from what `make` installed in .tools."""
    folders = [os.environ.get("PATH", ""), "/usr/sbin", *map(str, ROOT.glob(".tools/*/bin"))]
    return shutil.which(name, path=os.pathsep.join(folders))


def require_program(name: str) -> str:
    return find_program(name) or pytest.skip(f"{name} is not installed; install it to run this")


def clean_environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """This process's environment, without the settings of whoever runs the tests, or telemetry."""
    ours = ("OPENAI_", "REJOINDER_", "OTEL_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    return {**kept, **QUIET, "PYTHONUNBUFFERED": "1", **(extra or {})}


class Process:
    """A program in a process group of its own, so that a signal reaches its workers too."""

    def __init__(
        self,
        command: Sequence[str | Path],
        port: int,
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | Path | None = None,
    ) -> None:
        self.command_line = [str(part) for part in command]
        self.port = port
        self.env = dict(env or {})
        self.cwd = cwd
        self._process: subprocess.Popen[bytes] | None = None
        self._log: Path | None = None
        self._earlier_output = ""

    def __enter__(self) -> Self:
        return self if self.running else self.start()

    def __exit__(self, *exception: object) -> None:
        self.kill()

    @property
    def pid(self) -> int:
        assert self._process, "The process was never started."
        return self._process.pid

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def ready(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def start(self, *, wait: bool = True) -> Self:
        assert not self.running, "The process is running already."
        self.kill()
        with tempfile.NamedTemporaryFile(prefix="rejoinder-", suffix=".log", delete=False) as log:
            self._log = Path(log.name)
            self._process = subprocess.Popen(
                self.command_line,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                env=clean_environment(self.env),
                cwd=self.cwd,
                start_new_session=True,
            )
        return self.wait_ready() if wait else self

    def wait_ready(self) -> Self:
        try:
            wait_until(lambda: not self.running or self.ready(), f"{self.command_line} to be ready")
            if not self.running:
                raise RuntimeError(f"{self.command_line} exited with status {self.wait()}.")
        except BaseException as error:
            self.kill()
            error.add_note(self.output())
            raise
        return self

    def wait(self, seconds: float = 60) -> int:
        """Wait for the process to end, and return its exit status."""
        assert self._process, "The process was never started."
        return self._process.wait(seconds)

    def kill(self) -> None:
        """kill -9, of the process and its children."""
        if self._log:
            self._signal_group(signal.SIGKILL)
            self.wait()
            self._earlier_output = self.output()
            self._log.unlink()
            self._log = None

    def stop(self, seconds: float = 60) -> int:
        """SIGTERM. Returns the exit status."""
        assert self._process, "The process was never started."
        self._process.terminate()
        try:
            return self.wait(seconds)
        finally:
            self.kill()

    def restart(self) -> Self:
        """kill -9, then start again on the same port."""
        self.kill()
        return self.start()

    def freeze(self) -> None:
        self._signal_group(signal.SIGSTOP)

    def thaw(self) -> None:
        self._signal_group(signal.SIGCONT)

    def output(self) -> str:
        """All that it has printed, on both streams and across restarts."""
        return self._earlier_output + (self._log.read_text(errors="replace") if self._log else "")

    def _signal_group(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)


class Server(Process):
    """`rejoinder serve`. It is ready when /readyz says so."""

    def __init__(
        self,
        *targets: str | Path,
        store: str,
        env: Mapping[str, str] | None = None,
        args: Sequence[str] = (),
        cwd: str | Path | None = None,
        port: int | None = None,
        program: Sequence[str | Path] = (sys.executable, "-m", "rejoinder.server", "serve"),
    ) -> None:
        port = port or free_port()
        command = [*program, *targets, "--port", str(port), "--store", store, *args]
        super().__init__(command, port, env=env, cwd=cwd)
        self.store = store
        self.url = f"http://127.0.0.1:{port}"

    def ready(self) -> bool:
        connection = HTTPConnection("127.0.0.1", self.port, timeout=5)
        try:
            connection.request("GET", "/readyz")
            return connection.getresponse().status == 200
        except (OSError, HTTPException):
            return False
        finally:
            connection.close()
