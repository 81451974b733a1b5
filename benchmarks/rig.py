"""The processes that the benchmarks measure, and the tables in which they report."""

from __future__ import annotations

import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.support.processes import ROOT, Process, Server, free_port
from tests.support.redis import RedisServer

HERE = Path(__file__).parent


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="rejoinder-bench-") as folder:
        yield Path(folder)


@contextmanager
def redis(appendfsync: str = "everysec") -> Iterator[RedisServer]:
    with scratch() as folder, RedisServer(folder, f"appendfsync {appendfsync}") as server:
        yield server


def rejoinder(store: str, *agents: str, **env: str) -> Server:
    """Serves these names of agents.py, with default settings and so with every guarantee."""
    return Server(*(f"{HERE}/agents.py:{name}" for name in agents), store=store, env=env)


def script(path: str | Path, *arguments: str | Path, by: str | Path = sys.executable) -> Process:
    """A server whose first argument is its port."""
    port = free_port()
    return Process([by, HERE / path, str(port), *arguments], port)


def allow_many_sockets() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 2**17), most))


def peer_python(name: str) -> Path:
    """A peer's own environment, made on first use from peers/NAME.txt."""
    folder = ROOT / ".tools" / f"bench-{name}"
    python, ready = folder / "bin" / "python", folder / ".ready"
    if not ready.exists():
        print(f"Installing {name} into {folder.relative_to(ROOT)}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        wanted = HERE / "peers" / f"{name}.txt"
        subprocess.run([python, "-m", "pip", "install", "-qq", "-r", wanted], check=True)
        ready.touch()
    return python


def table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    def line(cells: Iterable[object]) -> str:
        return "| " + " | ".join(map(_show, cells)) + " |"

    names = list(header)
    print("", line(names), "|" + "---|" * len(names), sep="\n")
    print(*map(line, rows), sep="\n", flush=True)


def _show(cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:,.0f}" if abs(cell) >= 100 else f"{cell:.3g}"
    return f"{cell:,}" if isinstance(cell, int) else str(cell)
