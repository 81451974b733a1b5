"""A program written against a release works in every later one.

public_api.txt lists what is promised. Lines may be added to it, and a line may only change so that
every call that it allowed still works. `python -m tests.test_public_api` prints today's list.
"""

import dataclasses
import inspect
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from typing import get_overloads

import typer
from pydantic import BaseModel

from rejoinder.engine.workflow import RunOptions
from rejoinder.examples.refund import refund
from rejoinder.server import cli, create_app
from rejoinder.server.settings import Settings

MODULES = ("", ".engine", ".orchestrations", ".testing", ".server")
MADE_BY_REJOINDER = {
    "Progress",
    "Writer",
    "Context",
    "Workflow",
    "WorkflowTool",
    "Transcript",
    "Pending",
    "Result",
}


def signature(function):
    """Names, kinds and defaults. Annotations may be refined without breaking a caller."""
    parameters = [
        parameter.replace(annotation=parameter.empty, default=default_of(parameter))
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in ("self", "cls")
    ]
    awaited = " async" if inspect.iscoroutinefunction(function) else ""
    return f"{inspect.Signature(parameters)}{awaited}".replace("Ellipsis", "...")


def default_of(parameter):
    is_plain = isinstance(parameter.default, str | int | float | tuple | None)
    return parameter.default if is_plain or parameter.default is parameter.empty else ...


def is_method(member):
    return inspect.isfunction(member) or inspect.ismethod(member)


def members(kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("rejoinder")]
    if issubclass(kind, BaseException):
        yield f" is a {', '.join(base.__name__ for base in kind.__mro__[1:-2])}"
    is_made = dataclasses.is_dataclass(kind) or any("__init__" in vars(base) for base in ours)
    if issubclass(kind, BaseModel):
        yield f" has {', '.join(kind.model_fields) or 'no fields'}"
    elif is_made and kind.__name__ not in MADE_BY_REJOINDER:
        yield signature(kind)
    for name in sorted({name for base in ours for name in vars(base)} - set(dir(BaseModel))):
        if not name.startswith("_"):
            member = getattr(kind, name, None)
            yield f".{name}{signature(member) if is_method(member) else ''}"


def public_api():
    seen = set()
    for module in (import_module(f"rejoinder{suffix}") for suffix in MODULES):
        for name in sorted(module.__all__):
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            forms = (get_overloads(value) or [value]) if inspect.isfunction(value) else ()
            yield from [f"{path}{signature(form)}" for form in forms] or [path]
            if inspect.isclass(value) and value not in seen:
                seen.add(value)
                yield from (f"{path}{member}" for member in members(value))
    yield f"options of a run: {', '.join(RunOptions.__annotations__)}"
    for name in Settings.model_fields:
        yield f"setting {name}"
    for name, command in typer.main.get_command(cli.app).commands.items():
        options = {option for parameter in command.params for option in parameter.opts}
        if name in ("serve", "demo"):  # their flags are the settings
            options -= {f"--{setting.replace('_', '-')}" for setting in Settings.model_fields}
        yield " ".join(["rejoinder", name, *sorted(options)])
    for route in create_app([refund], console=False).routes:
        methods = getattr(route, "methods", {"WEBSOCKET"}) - {"HEAD"}
        yield f"{' '.join(sorted(methods))} {route.path}"


def test_the_public_api_is_as_promised():
    promised = Path(__file__).with_name("public_api.txt").read_text().splitlines()
    assert list(public_api()) == promised


def test_importing_rejoinder_loads_neither_the_server_nor_a_model_sdk():
    code = "import rejoinder, rejoinder.testing, sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"rejoinder.server", "starlette", "openai", "mcp", "hiredis"}.isdisjoint(loaded)
    assert "rejoinder.engine" in loaded


if __name__ == "__main__":
    print(*public_api(), sep="\n")
