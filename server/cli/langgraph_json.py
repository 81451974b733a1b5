"""Reading a `langgraph.json`: the graphs that it names, and the environment that they need."""

from __future__ import annotations

import asyncio
import inspect
import os
import sys
from itertools import takewhile
from pathlib import Path
from typing import Any

from dotenv import dotenv_values
from pydantic import BaseModel, ValidationError

from .mistakes import Mistake

# To serve without one of these would be to serve another program than the one described.
_UNSUPPORTED = {
    "auth": "Rejoinder has its own authentication (docs/security.md)",
    "store": "compile the graph with a store of its own",
}


class Graph(BaseModel):
    path: str
    description: str | None = None


class _File(BaseModel, extra="allow"):
    graphs: dict[str, str | Graph]
    dependencies: list[str] = []
    env: str | dict[str, Any] | None = None


def read_graphs(source: str) -> dict[str, Graph]:
    """Its graphs by name, each path as a target. It also makes the process ready to import them."""
    path = Path(source).resolve()
    try:
        described = _File.model_validate_json(path.read_text("utf-8-sig"))
    except (OSError, UnicodeError) as error:
        raise Mistake(f"{source} cannot be read: {error}") from None
    except ValidationError as error:
        fault = error.errors()[0]
        place = "".join(f"{step}: " for step in fault["loc"][:2])
        raise Mistake(f"{source} is not a langgraph.json: {place}{fault['msg']}.") from None
    if not described.graphs:
        raise Mistake(f'{source} has no graphs. Name one: "graphs": {{"agent": "./app.py:graph"}}.')
    for key, advice in _UNSUPPORTED.items():
        if (described.model_extra or {}).get(key):
            raise Mistake(f'{source} sets "{key}", which is not supported. Remove it: {advice}.')
    folder, env = path.parent, described.env
    for name, value in (_read_env(folder / env) if isinstance(env, str) else env or {}).items():
        if value is not None:
            os.environ.setdefault(name, str(value))
    for local in (folder / each for each in described.dependencies if each.startswith(".")):
        sys.path[:0] = [str(each.resolve()) for each in (local, local / "src") if each.is_dir()]
    graphs = {n: Graph(path=g) if isinstance(g, str) else g for n, g in described.graphs.items()}
    for graph in graphs.values():
        file, _, name = graph.path.rpartition(":")
        if file.endswith(".py"):
            graph.path = f"{_importable((folder / file).resolve())}:{name}"
    return graphs


def _read_env(file: Path) -> dict[str, str | None]:
    """A missing file is usual: it is not checked in, and production sets real variables."""
    try:
        return dotenv_values(file, encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise Mistake(f"{file} cannot be read: {error}") from None


def _importable(file: Path) -> str:
    """A file in a package is imported as part of it, so that its relative imports work."""
    packages = list(takewhile(lambda folder: (folder / "__init__.py").is_file(), file.parents))
    if not packages or not file.is_file():
        return str(file)
    sys.path.insert(0, str(packages[-1].parent))
    return ".".join([*(package.name for package in reversed(packages)), file.stem])


def built(graph: Any) -> Any:
    """A path may name a function that makes the graph. It is called once, with an empty config."""
    if inspect.isfunction(graph):
        takes_config = "config" in inspect.signature(graph).parameters
        graph = graph(config={"configurable": {}}) if takes_config else graph()
    return asyncio.run(graph) if inspect.iscoroutine(graph) else graph
