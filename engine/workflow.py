"""A definition: code with a name and a version, and no state of any run."""

from __future__ import annotations

import asyncio
import inspect
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import UnionType
from typing import Annotated, Any, Generic, Protocol, TypedDict, Unpack, get_origin, overload

from .answers.inputs import adapter, reader
from .codec import Types, annotations_of
from .codec.annotations import unresolved
from .context import Context, In, Notify, Out
from .diagram import Edge, mermaid
from .errors import UsageError
from .journal.checkpoint import Checkpoint, rows_of
from .runtime.catalog import Catalog
from .runtime.events import Event, StatusEvent
from .runtime.frames import Frame
from .runtime.result import Result
from .runtime.run import Run
from .runtime.scheduler import Strand
from .runtime.steps import Seconds
from .runtime.turns import Input
from .values.caller import Caller
from .values.messages import Message

_WithInput = Callable[[Any, In], Awaitable[Out]]
_WithoutInput = Callable[[Any], Awaitable[Out]]
Body = _WithInput[In, Out] | _WithoutInput[Out]
Allow = Iterable[Any] | Mapping[str, type]

NO_INPUT: Any = object()
_ANYONE = Caller()
_CALLERS_KEPT = 64


class RunOptions(TypedDict, total=False):
    checkpoint: Checkpoint | None
    answers: Mapping[str, Any] | None
    """Answers by request id. The whole batch is checked before any is taken."""
    withdraw: Iterable[str]
    """Ids of requests that will not be answered."""
    deps: Any
    caller: Caller
    options: Mapping[str, Any]
    """What a client's request would bring: instructions, tools, sampling fields."""
    versions: Iterable[Workflow]
    """Older versions that the checkpoint's unfinished calls may need."""
    seed: str | int
    """Makes request ids and step keys repeatable. Random by default."""
    clock: Callable[[], float]
    """The time by which requests lapse. `time.time` by default."""
    cancel: asyncio.Event
    """Set it to end the run as `cancelled`."""


@dataclass(frozen=True, slots=True)
class WorkflowTool:
    """A workflow offered to an agent as a tool."""

    workflow: Workflow
    name: str
    description: str
    approval: bool | Callable[..., bool]
    to: str | None
    notify: Notify | None
    timeout: Seconds | None


class Workflow(Generic[In, Out]):
    """`async def fn(ctx, value)`, made durable. Most are made by `@workflow` or `Graph.build`.

    `allow` names types to store that no annotation declares. `parts` are sub-workflows that `fn`
    reaches only indirectly, and `edges` the (source, target, label) between them in a diagram.
    """

    _transparent = False
    """It only stands for a map in a graph: its calls are that graph's nodes."""

    def __init__(
        self,
        fn: Body[In, Out],
        *,
        name: str | None = None,
        version: int = 1,
        description: str | None = None,
        allow: Allow = (),
        parts: Iterable[Workflow] = (),
        edges: Iterable[Edge] = (),
    ) -> None:
        if not callable(fn):
            raise TypeError(f"A workflow is an async function, not {fn!r}. Name it with name=.")
        self.name: str = name if name is not None else getattr(fn, "__name__", "")
        if not isinstance(self.name, str) or not re.fullmatch(r"[^\s/:][^/:\r\n]*", self.name):
            raise ValueError(f"A workflow needs a name without '/' or ':', not {self.name!r}.")
        if type(version) is not int or version < 0:
            raise ValueError(f"The version of {self.name} is a whole number, not {version!r}.")
        self.version = version
        self.description = (inspect.getdoc(fn) or "") if description is None else description
        self.parts = tuple(parts)
        self.edges = tuple(edges)
        self._fn: Callable[..., Awaitable[Any]] = fn
        self._is_function = type(self) is Workflow
        """As a graph's node, it shares the graph's state."""
        self.input_name = _input_parameter(fn, self.name)
        """The name of the parameter that takes its input; None if it takes none."""
        self._types = Types([fn], allow, lambda: [part._types for part in self.parts])
        self._joined: dict[Types, Types] = {}

    @cached_property
    def input_type(self) -> Any:
        return annotations_of(self._fn).get(self.input_name or "", Any)

    @cached_property
    def output_type(self) -> Any:
        return annotations_of(self._fn).get("return", Any)

    @cached_property
    def _default(self) -> Any:
        """Its input when none is given."""
        given = inspect.signature(self._fn).parameters.get(self.input_name or "")
        return None if given is None or given.default is given.empty else given.default

    @cached_property
    def _adapt(self) -> Callable[[Any], Any] | None:
        return adapter(self.input_type)

    @cached_property
    def _read_input(self) -> Callable[[Sequence[Message]], Any]:
        if names := self._unresolved_input():
            raise UsageError(
                f"{self.name} cannot read its input, as the annotation names {min(names)}, which "
                "is not defined at run time. Define or import it at the top of the module, "
                "outside `if TYPE_CHECKING`."
            )
        return reader(self.input_type)

    def _unresolved_input(self) -> set[str]:
        return unresolved(self._fn, self.input_name or "")

    def _typed(self, value: In, /) -> Out:
        """Never called. It lets a type checker match `ctx.call` with what this takes and gives."""
        raise NotImplementedError

    def _types_within(self, outer: Types) -> Types:
        try:
            return self._joined[outer]
        except KeyError:
            if len(self._joined) >= _CALLERS_KEPT:
                self._joined.clear()
            return self._joined.setdefault(outer, self._types.within(outer))

    def _enter(self, frame: Frame, strand: Strand, value: Any) -> Awaitable[Any]:
        if self.input_name is None:
            return self._fn(Context(frame))
        return self._fn(Context(frame), self._adapt(value) if self._adapt else value)

    async def run(self, input: Any = NO_INPUT, **options: Unpack[RunOptions]) -> Result:
        """Run until every turn has returned or paused, with no server and no store.

        A checkpoint is restored and checked, answers are taken, and then `input` begins a new
        turn. A checkpoint alone resumes what failed or was cancelled. A refusal raises
        `InvalidAnswer`, `WorkflowChanged` or `CheckpointUnreadable`, and nothing has run.
        """
        return await drive(self, input, options)

    async def stream(
        self, input: Any = NO_INPUT, **options: Unpack[RunOptions]
    ) -> AsyncIterator[Event]:
        """As `run`, yielding events as they happen. The last, a `StatusEvent`, has the result."""
        events: asyncio.Queue[Event | None] = asyncio.Queue()

        def listen(run: Run) -> None:
            run.emit = events.put_nowait

        task = asyncio.create_task(drive(self, input, options, listen))
        task.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while (event := await events.get()) is not None:
                yield event
        finally:
            task.cancel()
            await asyncio.wait([task])
        result = task.result()
        yield StatusEvent(self.name, "", result.status, result)

    def as_tool(
        self,
        *,
        name: str | None = None,
        description: str | None = None,
        approval: bool | Callable[..., bool] = False,
        to: str | None = None,
        notify: Notify | None = None,
        timeout: Seconds | None = None,
    ) -> WorkflowTool:
        """Offer this workflow to an agent. It may pause inside."""
        description = self.description if description is None else description
        return WorkflowTool(self, name or self.name, description, approval, to, notify, timeout)

    def to_mermaid(self) -> str:
        return mermaid(self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}, version {self.version}>"


def _input_parameter(fn: Body, name: str) -> str | None:
    usage = f"Workflow {name} must be written `async def {name}(ctx, value)`"
    if not any(map(inspect.iscoroutinefunction, (fn, inspect.unwrap(fn), type(fn).__call__))):
        raise TypeError(f"{usage}: it is not an async function.")
    signature = inspect.signature(fn)
    for count in (2, 1):
        try:
            names = list(signature.bind(*[None] * count).arguments)
        except TypeError:
            continue
        if not _admits_context(annotations_of(fn).get(names[0], Any)):
            raise TypeError(f"{usage}: its first parameter, {names[0]}, gets the Context.")
        return names[-1] if count == 2 else None
    raise TypeError(f"{usage}: put several inputs into one model or dict.")


def _admits_context(annotation: Any) -> bool:
    kind = get_origin(annotation) or annotation
    if not isinstance(kind, type) or kind in (Any, object, Context, UnionType, Annotated):
        return True
    return bool(getattr(kind, "_is_protocol", False))


class _Decorator(Protocol):
    @overload
    def __call__(self, fn: _WithInput[In, Out], /) -> Workflow[In, Out]: ...
    @overload
    def __call__(self, fn: _WithoutInput[Out], /) -> Workflow[Any, Out]: ...


@overload
def workflow(fn: _WithInput[In, Out], /) -> Workflow[In, Out]: ...
@overload
def workflow(fn: _WithoutInput[Out], /) -> Workflow[Any, Out]: ...
@overload
def workflow(
    *,
    name: str | None = None,
    version: int = 1,
    description: str | None = None,
    allow: Allow = (),
    parts: Iterable[Workflow] = (),
    edges: Iterable[Edge] = (),
) -> _Decorator: ...
def workflow(fn: Body | None = None, /, **options: Any) -> Any:
    """Make `async def fn(ctx, value)` a workflow. The options are those of `Workflow`."""
    return (lambda fn: Workflow(fn, **options)) if fn is None else Workflow(fn, **options)


async def drive(
    top: Workflow,
    input: Any,
    options: RunOptions,
    prepare: Callable[[Run], None] | None = None,
    *,
    takeover: bool = False,
) -> Result:
    """One whole run in this process. A `takeover` goes on after a crash, resuming no failure."""
    if unknown := options.keys() - RunOptions.__optional_keys__:
        raise TypeError(f"run() got an unexpected keyword argument {min(unknown)!r}")
    checkpoint, answers = options.get("checkpoint"), options.get("answers") or {}
    if not isinstance(checkpoint, Checkpoint | None):
        raise TypeError("checkpoint= takes a Checkpoint: read bytes with Checkpoint.loads.")
    if not isinstance(answers, Mapping):
        raise TypeError("answers= takes a mapping from the id of each request to its answer.")
    ids = options.get("withdraw", ())
    withdraw = [ids] if isinstance(ids, str) else list(ids)
    checkpoint = checkpoint or Checkpoint()
    if input is NO_INPUT and not (rows_of(checkpoint) or answers or withdraw):
        input = top._default
    catalog = Catalog([top, *options.get("versions", ())])
    run = Run(
        catalog.latest(top.name) or top,
        checkpoint,
        catalog,
        caller=options.get("caller", _ANYONE),
        deps=options.get("deps"),
        options=options.get("options", {}),
        seed=str(options["seed"]) if "seed" in options else None,
        clock=options.get("clock", time.time),
    )
    if prepare is not None:
        prepare(run)

    async def watch(cancel: asyncio.Event) -> None:
        await cancel.wait()
        run.stop()

    watcher = asyncio.create_task(watch(options["cancel"])) if "cancel" in options else None
    try:
        new = None if input is NO_INPUT else Input.of(input)
        resume = new is None and not (answers or withdraw or takeover)
        await run.restore(
            new_turn=new is not None, resume=resume, answering=answers, withdraw=withdraw
        )
        run.accept(run.read(answers), new)
        return await run.finish()
    finally:
        if watcher is not None:
            watcher.cancel()
        await run.close()
