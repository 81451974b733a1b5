"""Tools made from functions and from workflows."""

from __future__ import annotations

import asyncio
import functools
import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Annotated, Any, Generic, ParamSpec, TypeVar, get_type_hints, overload

from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter, create_model

from rejoinder.engine import Context, WorkflowTool

from .models import ToolSpec
from .requests import Notify, Reviewer, Timeout
from .schemas import as_text, read_docstring, read_json, schema_of, takes_text

P = ParamSpec("P")
R = TypeVar("R")
NeedsApproval = bool | Callable[[dict[str, Any]], Any]

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
# A few slow tools would fill the loop's default pool, and hold up every other turn.
_THREADS = ThreadPoolExecutor(max_workers=256, thread_name_prefix="rejoinder-tool")


async def invoke(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a user's function from inside a step: on the loop if async, otherwise in a thread."""
    if inspect.iscoroutinefunction(fn):
        return await fn(*args, **kwargs)
    call = functools.partial(copy_context().run, _in_thread, fn, args, kwargs)
    result = await asyncio.get_running_loop().run_in_executor(_THREADS, call)
    return await result if inspect.isawaitable(result) else result


def _in_thread(fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    try:
        return fn(*args, **kwargs)
    except StopIteration as error:  # A future that is given one never finishes.
        raise RuntimeError("The function raised StopIteration.") from error


def tool_name(name: str) -> str:
    """The nearest name that providers accept."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]


class Tool(ABC):
    def __init__(self, spec: ToolSpec, approval: NeedsApproval, reviewer: Reviewer) -> None:
        if not _NAME.fullmatch(spec.name):
            raise ValueError(
                f"{spec.name!r} cannot name a tool: give name= up to 64 letters, digits, _ or -."
            )
        self.spec = spec
        self.approval = approval
        self.reviewer = reviewer.require(approval, f"The tool {spec.name!r}", "approval=True")

    @abstractmethod
    def parse(self, arguments: str) -> dict[str, Any]:
        """The model's arguments by name. If they do not fit, a ValueError that says how."""


class StepTool(Tool):
    """A tool that runs as one step."""

    @abstractmethod
    async def run(self, ctx: Context, arguments: dict[str, Any]) -> str: ...


class _Parameters:
    """Named, typed parameters. Aliases keep names like `json` or `_id` clear of pydantic's own."""

    def __init__(self, tool: str, declared: Mapping[str, tuple[Any, Any, str | None]]) -> None:
        fields: dict[str, Any] = {}
        for n, (name, (annotation, default, about)) in enumerate(declared.items()):
            alias = Field(alias=name, description=about) if about else Field(alias=name)
            fields[f"p{n}"] = (Annotated[annotation, alias], default)
        self._names = list(declared)
        try:
            model = create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)
            self._adapter: TypeAdapter[Any] = TypeAdapter(model)
            self.schema = schema_of(self._adapter)
        except PydanticUserError as error:
            raise TypeError(
                f"The tool {tool!r} has a parameter that a model cannot write as JSON. "
                "Reach live objects through a `ctx: Context` parameter and ctx.deps."
            ) from error

    def parse(self, arguments: str) -> dict[str, Any]:
        parsed = read_json(self._adapter, arguments)
        return {name: getattr(parsed, f"p{n}") for n, name in enumerate(self._names)}


class FunctionTool(StepTool, Generic[P, R]):
    """What `@tool` makes. It can still be called as the function."""

    def __init__(
        self,
        fn: Callable[P, R],
        name: str | None,
        description: str | None,
        approval: NeedsApproval,
        reviewer: Reviewer,
    ) -> None:
        inner = fn.func if isinstance(fn, functools.partial) else fn
        name = name or str(getattr(inner, "__name__", type(inner).__name__))
        summary, about = read_docstring(inner)
        hints = get_type_hints(
            inner if inspect.isroutine(inner) else type(inner).__call__, include_extras=True
        )
        bound = fn.keywords if isinstance(fn, functools.partial) else {}
        declared = {}
        self._contexts = []
        for key, parameter in inspect.signature(fn).parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"The tool {name!r} takes {key!r}, which has to be passed by name.")
            if hints.get(key) is Context:
                self._contexts.append(key)
            elif key not in bound:
                default = ... if parameter.default is parameter.empty else parameter.default
                declared[key] = (hints.get(key, Any), default, about.get(key))
        self._fn = fn
        self._parameters = _Parameters(name, declared)
        spec = ToolSpec(name, description or summary, self._parameters.schema)
        super().__init__(spec, approval, reviewer)
        functools.update_wrapper(self, fn, updated=())

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._fn(*args, **kwargs)

    def parse(self, arguments: str) -> dict[str, Any]:
        return self._parameters.parse(arguments)

    async def run(self, ctx: Context, arguments: dict[str, Any]) -> str:
        return as_text(await invoke(self._fn, **arguments, **dict.fromkeys(self._contexts, ctx)))


class CallTool(Tool):
    """A workflow as a tool. It runs as a call of its own, so it may pause."""

    def __init__(self, offered: WorkflowTool) -> None:
        self.workflow = workflow = offered.workflow
        name = tool_name(offered.name)
        takes = str if takes_text(workflow.input_type) else workflow.input_type
        key = workflow.input_name
        self._parameters = _Parameters(name, {key: (takes, ..., None)} if key else {})
        reviewer = Reviewer(offered.to, offered.notify, offered.timeout)
        spec = ToolSpec(name, offered.description, self._parameters.schema)
        super().__init__(spec, offered.approval, reviewer)

    def parse(self, arguments: str) -> dict[str, Any]:
        return self._parameters.parse(arguments)


@overload
def tool(fn: Callable[P, R], /) -> FunctionTool[P, R]: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    approval: NeedsApproval = False,
    to: str | None = None,
    notify: Notify | None = None,
    timeout: Timeout | None = None,
) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...
def tool(
    fn: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    approval: NeedsApproval = False,
    to: str | None = None,
    notify: Notify | None = None,
    timeout: Timeout | None = None,
) -> Any:
    """Make a function, sync or async, into a tool described by its annotations and docstring.

    A parameter annotated `Context` is filled in, and hidden from the model. `approval` is True, or
    a predicate on the dict of validated arguments; `to`, `notify` and `timeout` are those of the
    approval's `ctx.ask`.
    """

    def decorate(fn: Callable[P, R]) -> FunctionTool[P, R]:
        return FunctionTool(fn, name, description, approval, Reviewer(to, notify, timeout))

    return decorate if fn is None else decorate(fn)
