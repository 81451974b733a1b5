"""Finding the workflows that a command line names."""

from __future__ import annotations

import importlib
import importlib.util
import sys
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from rejoinder.engine import Workflow
from rejoinder.engine.host import Catalog
from rejoinder.orchestrations.frameworks.adapter import UNNAMED
from rejoinder.orchestrations.frameworks.host import NotHostable, host

from ..background.schedule import Schedule
from .langgraph_json import built, read_graphs
from .mistakes import Mistake


@dataclass
class Served:
    agents: list[Workflow] = field(default_factory=list)
    deps: Any = None
    authenticate: Any = None
    schedules: list[Schedule] = field(default_factory=list)


def load_targets(targets: list[str]) -> Served:
    """Each is `file.py` or `module`, whose `agents` are served, or either followed by `:name`.

    A `langgraph.json` stands for the targets that it lists.
    """
    served = Served()
    for target in targets:
        if target.endswith(".json"):
            for name, graph in read_graphs(target).items():
                _add(served, graph.path, name=name, description=graph.description)
        else:
            _add(served, target)
    try:
        Catalog(served.agents)
    except ValueError as error:
        raise Mistake(str(error)) from None
    return served


def _add(served: Served, target: str, **definition: Any) -> None:
    source, colon, name = target.rpartition(":")
    if not colon or not name.isidentifier():
        source, name = target, "agents"
    module = _import(source)
    value = getattr(module, name, None)
    if value is None or (not colon and isinstance(value, ModuleType)):  # `import agents`
        defined = [key for key, held in vars(module).items() if _could_be_served(held)]
        hint = f" It defines {', '.join(defined)}." if defined else ""
        raise Mistake(f"{source} has no `{name}`. List what to serve in `agents = [...]`.{hint}")
    values = list(value) if isinstance(value, list | tuple) else [value]
    if not values:
        raise Mistake(f"`{name}` in {source} is empty. List the workflows to serve in it.")
    for each in values:
        agent = each if isinstance(each, Workflow) else _hosted(each, source, name, definition)
        if agent not in served.agents:
            served.agents.append(agent)
    schedules = getattr(module, "schedules", [])
    for schedule in schedules if isinstance(schedules, list | tuple) else [schedules]:
        # A module may have something else of that name, as it could before there were any.
        if isinstance(schedule, Schedule) and schedule not in served.schedules:
            served.schedules.append(schedule)
    for shared in ("deps", "authenticate"):
        own, earlier = getattr(module, shared, None), getattr(served, shared)
        if own is not None and earlier is not None and own is not earlier:
            raise Mistake(f"Two targets define `{shared}`, and a server has only one.")
        setattr(served, shared, earlier if own is None else own)


def _could_be_served(value: Any) -> bool:
    names = ("Agent", "Pregel", "Workflow")
    return any(cls.__name__ in names for cls in type(value).__mro__)


def _hosted(value: Any, source: str, variable: str, definition: dict[str, Any]) -> Workflow:
    """Another framework's agent. With no name of its own, it takes its variable's."""
    try:
        target = built(value) if definition else value
        agent = host(target, **definition)
        return host(target, name=variable) if agent.name == UNNAMED and not definition else agent
    except NotHostable as error:
        raise Mistake(
            f"`{variable}` in {source} must be a workflow or a list of them: decorate a function "
            f"with @workflow, and finish a Graph with .build(). Nor can it be hosted: {error}"
        ) from None
    except Exception as error:
        reason = " ".join(f"{type(error).__name__}: {error}".split())
        raise Mistake(f"`{variable}` in {source} cannot be hosted. {reason}") from None


def _import(source: str) -> ModuleType:
    is_file = source.endswith(".py") or "/" in source
    path = Path(source).resolve()
    if is_file and not path.is_file():
        raise Mistake(f"There is no file {source}.")
    folder = str(path.parent if is_file else Path.cwd())
    if folder not in sys.path:
        sys.path.insert(0, folder)
    try:
        return _import_file(path) if is_file else importlib.import_module(source)
    except Exception as error:
        missing = getattr(error, "name", None) if isinstance(error, ModuleNotFoundError) else None
        if not is_file and missing and f"{source}.".startswith(f"{missing}."):
            raise Mistake(f"There is no module {source}. A file's name ends in .py.") from None
        frames = [
            f for f in traceback.extract_tb(error.__traceback__) if f.filename.startswith(folder)
        ]
        place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
        reason = " ".join(f"{type(error).__name__}: {error}".split())
        raise Mistake(f"{source} cannot be loaded{place}: {reason}") from None


def _import_file(path: Path) -> ModuleType:
    name = path.stem
    while (loaded := sys.modules.get(name)) is not None:
        if getattr(loaded, "__file__", None) == str(path):
            return loaded
        name += "_"  # another module has its name
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError("it is not a Python file")
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
