"""Tools made from functions and from workflows."""

from __future__ import annotations

import functools
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from types import SimpleNamespace, UnionType
from typing import (
    Annotated,
    Any,
    Generic,
    ParamSpec,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
    overload,
)

from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter, create_model

from rejoinder.engine import Context, Workflow, WorkflowTool, in_thread

from ..models import ToolSpec
from ..parts import TOOL_NAME, tool_name
from ..quorum import check_need
from ..requests import Notify, Reviewer, Timeout
from ..schemas import read_docstring, read_json, schema_of, takes_text

P = ParamSpec("P")
R = TypeVar("R")
NeedsApproval = bool | Callable[[dict[str, Any]], Any]


async def invoke(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a user's function from inside a step: on the loop if async, otherwise in a thread."""
    if inspect.iscoroutinefunction(fn):
        return await fn(*args, **kwargs)
    return await in_thread(functools.partial(fn, *args, **kwargs))


class Tool(ABC):
    need, editable = 1, False
    """How many different people must approve a call, and whether they may change it."""

    def __init__(self, spec: ToolSpec, approval: NeedsApproval, reviewer: Reviewer) -> None:
        if not TOOL_NAME.fullmatch(spec.name):
            raise ValueError(
                f"{spec.name!r} cannot name a tool: give name= up to 64 letters, digits, _ or -."
            )
        if not isinstance(approval, bool) and not callable(approval):
            raise TypeError(
                f"The tool {spec.name!r} has approval={approval!r}; give True or a predicate, "
                "and name a role with to=."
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
    async def run(self, ctx: Context, arguments: dict[str, Any]) -> object:
        """Its result: any value, an `Image`, a `File`, or a list with those in it."""


class _Parameters:
    """Named, typed parameters. Aliases keep names like `json` or `_id` clear of pydantic's own."""

    def __init__(self, tool: str, declared: Mapping[str, tuple[Any, Any, str | None]]) -> None:
        fields: dict[str, Any] = {}
        for n, (name, (annotation, default, about)) in enumerate(declared.items()):
            alias = Field(alias=name, description=about) if about else Field(alias=name)
            fields[f"p{n}"] = (Annotated[annotation, alias], default)
        self._names = list(declared)
        try:
            # NaN compares false with any limit, so it would slip past an approval's predicate.
            config = ConfigDict(extra="forbid", allow_inf_nan=False)
            model = create_model("Arguments", __config__=config, **fields)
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
        need: int = 1,
        editable: bool = False,
    ) -> None:
        if isinstance(fn, Workflow):
            raise TypeError(f"{fn.name} is a workflow: offer it with {fn.name}.as_tool(...).")
        inner = fn.func if isinstance(fn, functools.partial) else fn
        name = name or str(getattr(inner, "__name__", type(inner).__name__))
        summary, about = read_docstring(inner)
        hints = _parameter_types(name, inner)
        bound = fn.keywords if isinstance(fn, functools.partial) else {}
        declared = {}
        self._contexts = []
        for key, parameter in inspect.signature(fn).parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"The tool {name!r} takes {key!r}, which has to be passed by name.")
            if _is_context(hints.get(key, Context if key == "ctx" else Any)):
                self._contexts.append(key)
            elif key not in bound:
                default = ... if parameter.default is parameter.empty else parameter.default
                declared[key] = (hints.get(key, Any), default, about.get(key))
        self._fn = fn
        self._parameters = _Parameters(name, declared)
        spec = ToolSpec(name, description or summary, self._parameters.schema)
        super().__init__(spec, approval, reviewer)
        check_need(need, f"The tool {name!r}")
        if not approval and (need > 1 or editable):
            raise ValueError(
                f"The tool {name!r} has need= or editable= but asks nobody; set approval=True."
            )
        self.need, self.editable = need, bool(editable)
        functools.update_wrapper(self, fn, updated=())

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._fn(*args, **kwargs)

    def parse(self, arguments: str) -> dict[str, Any]:
        return self._parameters.parse(arguments)

    async def run(self, ctx: Context, arguments: dict[str, Any]) -> object:
        return await invoke(self._fn, **arguments, **dict.fromkeys(self._contexts, ctx))


def _is_context(annotation: Any) -> bool:
    """Whether it is `Context` or `Context[Deps]`, perhaps with `| None`."""
    is_union = get_origin(annotation) in (Union, UnionType)
    members = get_args(annotation) if is_union else [annotation]
    return any((get_origin(member) or member) is Context for member in members)


def _parameter_types(tool: str, fn: Callable[..., Any]) -> dict[str, Any]:
    """Seen through decorators. The return type is left out: only a checker may know it."""
    inner = inspect.unwrap(fn)
    if not inspect.isroutine(inner):
        inner = inspect.unwrap(inner.__init__ if inspect.isclass(inner) else type(inner).__call__)
    if inspect.isasyncgenfunction(inner) or inspect.isgeneratorfunction(inner):
        raise TypeError(f"The tool {tool!r} is a generator; have it return its whole result.")
    written = {k: v for k, v in getattr(inner, "__annotations__", {}).items() if k != "return"}
    try:
        holder = SimpleNamespace(__annotations__=written)
        return get_type_hints(holder, getattr(inner, "__globals__", {}), include_extras=True)
    except NameError as error:
        raise TypeError(
            f"The tool {tool!r} takes a type that is not at the top of its module: {error}."
        ) from None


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
    need: int = 1,
    editable: bool = False,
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
    need: int = 1,
    editable: bool = False,
) -> Any:
    """Make a function, sync or async, into a tool described by its annotations and docstring.

    A parameter annotated `Context` is filled in, and hidden from the model. `approval` is True, or
    a predicate on the dict of validated arguments; `to`, `notify` and `timeout` are those of the
    approval's `ctx.ask`. It takes a yes from `need` different users. With `editable`, a yes may
    bring other `arguments`, which voids the votes before it.
    """

    def decorate(fn: Callable[P, R]) -> FunctionTool[P, R]:
        return FunctionTool(
            fn, name, description, approval, Reviewer(to, notify, timeout), need, editable
        )

    return decorate if fn is None else decorate(fn)
