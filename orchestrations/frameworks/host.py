"""Recognising an object of another framework, and making a workflow of it."""

from __future__ import annotations

import importlib
import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from typing import Any

from rejoinder.engine import Message, Workflow

from ..requests import Notify, Reviewer, Timeout
from .adapter import UNNAMED, Adapter, node_name
from .declared import classes_of, stored_names
from .loop import Hosted


@dataclass(frozen=True)
class _Framework:
    extra: str
    distribution: str
    least: str
    below: str
    package: str

    @property
    def adapter(self) -> str:
        """The module here whose `adapt(target, build, output)` gives an `Adapter`, or None."""
        return "." + self.extra.replace("-", "_")


# pyproject.toml has the same bounds, for the extras.
FRAMEWORKS = (
    _Framework("agent-framework", "agent-framework-core", "1.26", "2", "agent_framework"),
    _Framework("langgraph", "langgraph", "1.3.6", "2", "langgraph"),
    _Framework("openai-agents", "openai-agents", "0.30", "1", "agents"),
    _Framework("pydantic-ai", "pydantic-ai-slim", "2.84", "3", "pydantic_ai"),
)

_WHAT_IT_TAKES = (
    "Give it a compiled LangGraph graph, an Agent Framework workflow or a function that builds "
    "one, or an Agent of Agent Framework, the OpenAI Agents SDK or pydantic-ai."
)


class NotHostable(TypeError):
    """`host` does not know this object."""


def host(
    target: Any,
    *,
    name: str | None = None,
    version: int = 1,
    description: str | None = None,
    to: str | None = None,
    notify: Notify | None = None,
    timeout: Timeout | None = None,
    allow: Iterable[type] | Mapping[str, type] = (),
    input: Callable[[Any], Any] | None = None,
    output: Callable[[Any], Any] | None = None,
) -> Workflow:
    """Make a workflow of an agent, a graph or a workflow of another framework.

    Args:
        target: The framework's own object, or a function with no arguments that builds it.
        name: By default the one that the target has, or else "agent".
        to: The role that answers its requests; `notify` and `timeout` are as for `ctx.ask`.
            None of the three applies to a handoff's user turn, or to a client's own tool.
        allow: Dataclasses, models and enums that its state holds, if they are not found.
        input: Makes the framework's input from the user's text, or from the messages if its
            parameter is annotated `list[Message]`.
        output: Makes the answer from the framework's result, such as a graph's final state.
    """
    for option, given in (("input", input), ("output", output)):
        if given is not None and (not callable(given) or inspect.iscoroutinefunction(given)):
            raise TypeError(f"{option}= of host takes a plain function, not {given!r}.")
    adapter = adapt(target, output)
    return Hosted(
        adapter,
        stored_names(adapter.classes, classes_of([*adapter.code, input, output]), allow),
        Reviewer(to, notify, timeout),
        None if input is None else _reader(input),
        name=node_name(adapter.name or UNNAMED) if name is None else name,
        version=version,
        description=(adapter.description or "") if description is None else description,
    )


def adapt(target: Any, output: Callable[[Any], Any] | None = None) -> Adapter:
    if isinstance(target, Workflow):
        raise NotHostable(f"{target.name} is a Rejoinder workflow already: use it without host.")
    build = target if _is_builder(target) else None
    built = target if build is None else _build(build)
    packages = {cls.__module__.partition(".")[0] for cls in type(built).__mro__}
    for framework in FRAMEWORKS:
        if any(package.startswith(framework.package) for package in packages):
            adapter: Adapter | None = _load(framework).adapt(built, build, output)
            if adapter is not None:
                return adapter
    what = (
        type(built).__name__ if build is None else f"function that returns a {type(built).__name__}"
    )
    raise NotHostable(f"host does not know a {what}. {_WHAT_IT_TAKES}")


def _is_builder(target: Any) -> bool:
    is_function = inspect.isroutine(target) and not inspect.isbuiltin(target)
    return is_function or isinstance(target, partial)


def _build(build: Callable[[], Any]) -> Any:
    name = getattr(build, "__name__", "The function")
    if inspect.iscoroutinefunction(build):
        raise NotHostable(f"{name} is async, and host cannot await it. Make it a plain function.")
    try:
        inspect.signature(build).bind()
    except TypeError:
        problem = f"{name} takes arguments, and host has none to give it. Use functools.partial."
        raise NotHostable(problem) from None
    return build()


def _load(framework: _Framework) -> Any:
    install = f"pip install 'rejoinder[{framework.extra}]'"
    try:
        found = metadata.version(framework.distribution)
    except metadata.PackageNotFoundError:
        raise ImportError(f"Hosting this needs {framework.distribution}: {install}") from None
    unsupported = (
        f"{framework.distribution} {found} cannot be hosted. Rejoinder supports it from "
        f"{framework.least} to below {framework.below}: {install}"
    )
    if not _numbers(framework.least) <= _numbers(found) < _numbers(framework.below):
        raise ImportError(unsupported)
    try:
        return importlib.import_module(framework.adapter, __package__)
    except (ImportError, AttributeError) as error:
        raise ImportError(
            f"{framework.distribution} {found} lacks what hosting needs ({error}). "
            f"Rejoinder is tested with {framework.least}: {install}"
        ) from error


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def _reader(convert: Callable[[Any], Any]) -> Callable[[Sequence[Message]], Any]:
    """As for a workflow, the parameter's annotation picks messages or text."""
    try:
        first = next(iter(inspect.signature(convert).parameters.values()))
    except (ValueError, StopIteration):  # Built-in types such as `int` have no signature.
        first = None
    if first is not None and re.search(r"\[(\w+\.)*Message\]", str(first.annotation)):
        return lambda messages: convert(list(messages))
    return lambda messages: convert("\n".join(message.text for message in messages))
