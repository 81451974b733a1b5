"""`ctx`: everything that a workflow can do.

Each call takes its place in the journal when it is made, not when it is awaited.
"""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import AsyncIterable, Awaitable, Callable, Coroutine, Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from typing import (
    Any,
    Generic,
    Literal,
    NoReturn,
    Protocol,
    TypedDict,
    TypeVarTuple,
    Unpack,
    overload,
)

from typing_extensions import TypeVar

from .answers import answer_schema
from .answers.requests import Question, Request, kind_of
from .codec import Json, encode
from .errors import UsageError
from .journal.tree import is_open, state_key, turn_of
from .runtime import calls, speech
from .runtime.asks import Ask, Asking, excluded
from .runtime.events import NoteEvent, UsageEvent
from .runtime.frames import Frame
from .runtime.progress import LongStep, Progress
from .runtime.promise import Done, Promise
from .runtime.races import Race
from .runtime.speech import as_reply
from .runtime.steps import Retry, Seconds, Step, part_of, running_step, seconds
from .runtime.wakeups import EventKey, Sleep, WaitFor
from .values.caller import Caller
from .values.messages import Message, Transcript
from .values.usage import Usage
from .values.waits import Signed, Winner

T = TypeVar("T")
T1 = TypeVar("T1")
T2 = TypeVar("T2")
T3 = TypeVar("T3")
T4 = TypeVar("T4")
Args = TypeVarTuple("Args")
In = TypeVar("In", contravariant=True, default=Any)
Out = TypeVar("Out", covariant=True, default=Any)
Deps = TypeVar("Deps", covariant=True, default=Any)
Call = Coroutine[Any, Any, T]
Users = str | Iterable[str | None]
Notify = Callable[[Any, str], object]


class _How(TypedDict, total=False):
    """The options of `ctx.ask` that do not change the type of its result."""

    to: str | None
    notify: Notify | None
    timeout: Seconds | None
    repeatable: bool
    exclude: Users | None
    waiting: str | None


class Callee(Protocol[In, Out]):
    """A `Workflow`, as `ctx.call` knows it."""

    def _typed(self, value: In, /) -> Out: ...


class Context(Generic[Deps]):
    """`Context[Deps]` tells a type checker what `ctx.deps` is."""

    __slots__ = ("_frame",)

    def __init__(self, frame: Frame) -> None:
        self._frame = frame

    def _track(self, call: Call[T]) -> Call[T]:
        return self._frame.run.scheduler.track(call)

    @overload
    def step(
        self,
        fn: Callable[[*Args], Awaitable[T]],
        *args: *Args,
        retry: int | Retry | None = None,
        timeout: Seconds | None = None,
        name: str | None = None,
    ) -> Call[T]: ...
    @overload
    def step(
        self,
        fn: Callable[[*Args], T],
        *args: *Args,
        retry: int | Retry | None = None,
        timeout: Seconds | None = None,
        name: str | None = None,
    ) -> Call[T]: ...
    def step(
        self,
        fn: Callable[[*Args], Any],
        *args: *Args,
        retry: int | Retry | None = None,
        timeout: Seconds | None = None,
        name: str | None = None,
    ) -> Call[Any]:
        """Run an effect and record its result, or its failure. A sync `fn` runs in a thread.

        `retry` is a number of further attempts or a `Retry`; `timeout` bounds each attempt.
        """
        scope = self._frame.enter()
        step = Step(scope, scope.claim(), fn, args, retry, timeout, name)
        return Promise(self._track(step.run()), "step")

    def long_step(
        self,
        fn: Callable[[Progress, *Args], Awaitable[T]],
        *args: *Args,
        retry: int | Retry | None = None,
        timeout: Seconds | None = None,
        name: str | None = None,
    ) -> Call[T]:
        """A step that saves its progress: `await fn(progress, *args)`.

        What it puts in `progress` and commits is there for its next attempt, on any replica.
        """
        scope = self._frame.enter()
        if callable(fn) and not inspect.iscoroutinefunction(fn):
            raise TypeError("A long step is written `async def work(progress, ...)`.")
        step = LongStep(scope, scope.claim(), fn, args, retry, timeout, name)
        return Promise(self._track(step.run()), "long_step")

    def produce(
        self,
        fn: Callable[[Callable[[str], None], *Args], Awaitable[Message]],
        *args: *Args,
        quiet: bool = False,
        retry: int | Retry | None = None,
        timeout: Seconds | None = None,
        name: str | None = None,
        author: str | None = None,
    ) -> Call[Message]:
        """A step that makes a message: `await fn(write, *args)` streams text and returns the whole.

        The message joins the transcript in the step's commit. `quiet` shows its text as a note.
        It streams under the workflow's name, or under `author`.
        """
        scope = self._frame.enter()
        step = speech.Produce(scope, scope.claim(), fn, args, retry, timeout, name)
        step.quiet, step.author = quiet, author
        return self._track(step.run())

    @overload
    def ask(
        self, request: Request[T], *, signed: Literal[False] = False, **how: Unpack[_How]
    ) -> Call[T]: ...
    @overload
    def ask(
        self, request: str, *, signed: Literal[False] = False, **how: Unpack[_How]
    ) -> Call[str]: ...
    @overload
    def ask(
        self,
        request: str,
        answer_type: type[T],
        *,
        signed: Literal[False] = False,
        **how: Unpack[_How],
    ) -> Call[T]: ...
    @overload
    def ask(
        self, request: str, answer_type: Any, *, signed: Literal[False] = False, **how: Unpack[_How]
    ) -> Call[Any]: ...
    @overload
    def ask(
        self, request: Request[T], *, signed: Literal[True], **how: Unpack[_How]
    ) -> Call[Signed[T]]: ...
    @overload
    def ask(
        self, request: str, *, signed: Literal[True], **how: Unpack[_How]
    ) -> Call[Signed[str]]: ...
    @overload
    def ask(
        self, request: str, answer_type: type[T], *, signed: Literal[True], **how: Unpack[_How]
    ) -> Call[Signed[T]]: ...
    @overload
    def ask(
        self, request: str, answer_type: Any, *, signed: Literal[True], **how: Unpack[_How]
    ) -> Call[Signed[Any]]: ...
    def ask(
        self,
        request: Request[Any] | str,
        answer_type: Any = None,
        *,
        to: str | None = None,
        notify: Notify | None = None,
        timeout: Seconds | None = None,
        repeatable: bool = False,
        exclude: Users | None = None,
        waiting: str | None = None,
        signed: bool = False,
    ) -> Call[Any]:
        """Pause until a person answers.

        `to` names the role that must answer. `notify(request, call_id)` runs as a step once the
        request is committed. After `timeout` the ask raises `TimeoutError`. A request is answered
        once, unless it is `repeatable`, which lets each branch answer it anew.

        The users in `exclude` may not answer. `signed` returns the answer with who gave it.
        `waiting` is what the chat is told while someone else has to answer; "" tells it nothing.
        """
        scope = self._frame.enter()
        if isinstance(request, str):
            request = Question(prompt=request)
        elif not isinstance(request, Request):
            raise TypeError(f"ctx.ask takes text or a Request, not {type(request).__name__}.")
        if isinstance(answer_type, list | tuple | set):
            raise TypeError("ctx.ask takes the answer's type: for a choice, a Literal or an enum.")
        if to is not None and (repeatable or not isinstance(to, str) or not to):
            raise ValueError("to= names one role, and such a request cannot be repeatable.")
        if not isinstance(waiting, str | None):
            raise TypeError(f"waiting= takes text, not {type(waiting).__name__}.")
        asking = Asking(
            request,
            request.__answer_type__ if answer_type is None else answer_type,
            to,
            notify,
            seconds(timeout, "an ask"),
            repeatable,
            self._frame.path,
            excluded(exclude),
            waiting,
            signed,
        )
        answer_schema(asking.answer_type)  # a bad type fails here, not when a client is shown it
        if isinstance(scope.relaying, Asking) and request is scope.relaying.request:
            # Passing a child's request on must not lose who has to answer it, or by when.
            given = {"to": to, "notify": notify, "timeout": asking.timeout, "waiting": waiting}
            changes: dict[str, Any] = {k: v for k, v in given.items() if v is not None}
            if asking.exclude is not None:
                changes["exclude"] = excluded([*asking.exclude, *(scope.relaying.exclude or ())])
            asking = replace(scope.relaying, **changes, signed=signed or scope.relaying.signed)
            asking.repeatable &= asking.to is None
        ask = Ask(scope, scope.claim(), asking)
        return Promise(self._track(ask.run_signed() if signed else ask.run()), "ask")

    def sleep(self, time: Seconds | datetime) -> Call[None]:
        """Pause for so long, or until an aware datetime. No process is held meanwhile."""
        return Promise(self._track(Sleep(self._frame.enter(), time).run()), "sleep")

    @overload
    def wait_for(
        self, name: str, data_type: type[T], *, key: EventKey = "", timeout: Seconds | None = None
    ) -> Call[T]: ...
    @overload
    def wait_for(
        self, name: str, data_type: Any = Any, *, key: EventKey = "", timeout: Seconds | None = None
    ) -> Call[Any]: ...
    def wait_for(
        self, name: str, data_type: Any = Any, *, key: EventKey = "", timeout: Seconds | None = None
    ) -> Call[Any]:
        """Pause until an event with this name and key is posted, and return its data.

        After `timeout` it raises `TimeoutError`.
        """
        wait = WaitFor(self._frame.enter(), name, data_type, key, timeout)
        return Promise(self._track(wait.run()), "wait_for")

    @overload
    def call(
        self,
        child: Callee[T, Out],
        value: T = ...,
        *,
        on_request: Callable[[Any], Any] | None = None,
        quiet: bool = False,
    ) -> Call[Out]: ...
    @overload  # Text and messages are converted to whichever of them the workflow takes.
    def call(
        self,
        child: Callee[str, Out] | Callee[Message, Out] | Callee[list[Message], Out],
        value: str | Message | list[Message],
        *,
        on_request: Callable[[Any], Any] | None = None,
        quiet: bool = False,
    ) -> Call[Out]: ...
    def call(
        self,
        child: Any,
        value: Any = ...,
        *,
        on_request: Callable[[Any], Any] | None = None,
        quiet: bool = False,
    ) -> Call[Any]:
        """Run a sub-workflow, and return its result. `quiet` turns what it says into notes.

        `on_request(request)` sees each of its requests first, and may use this `ctx`. It returns
        the answer, or a request to pass on in its place (the same one, or None, to pass it as is).
        """
        scope = self._frame.enter()
        if not hasattr(child, "_enter"):
            raise TypeError(
                f"ctx.call takes a workflow, not a {type(child).__name__}: decorate a function "
                "with @workflow, and finish a Graph with .build()."
            )
        call = calls.Call(
            scope, child, child._default if value is ... else value, on_request, quiet
        )
        return Promise(self._track(call.run()), "call")

    # The result is a list. As for `asyncio.gather`, only a tuple can give each place its type.
    @overload
    def gather(
        self, a: Awaitable[T1], b: Awaitable[T2], /, *, limit: int | None = None
    ) -> Call[tuple[T1, T2]]: ...
    @overload
    def gather(
        self, a: Awaitable[T1], b: Awaitable[T2], c: Awaitable[T3], /, *, limit: int | None = None
    ) -> Call[tuple[T1, T2, T3]]: ...
    @overload
    def gather(
        self,
        a: Awaitable[T1],
        b: Awaitable[T2],
        c: Awaitable[T3],
        d: Awaitable[T4],
        /,
        *,
        limit: int | None = None,
    ) -> Call[tuple[T1, T2, T3, T4]]: ...
    @overload
    def gather(self, *branches: Awaitable[T], limit: int | None = None) -> Call[list[T]]: ...
    def gather(self, *branches: Awaitable[Any], limit: int | None = None) -> Call[Any]:
        """Run `ctx` calls, or coroutines that make them, at once; results come in the order given.

        Every branch finishes or parks before the first failure, in that order, is raised. At most
        `limit` are under way at a time, counting those that wait for an answer.
        """
        self._take_branches(branches, "gather")
        scope = self._frame.enter()
        if limit is not None and limit < 1:
            raise ValueError(f"The limit of ctx.gather is at least 1, not {limit}.")
        return Promise(self._track(calls.gather(scope, scope.claim(), branches, limit)), "gather")

    def race(self, *branches: Awaitable[Any]) -> Call[Winner]:
        """Run branches at once until one returns or raises. Returns its position and its result.

        The others' requests and waits are withdrawn, and they begin no further step. A step that
        one of them is in finishes, and is recorded.
        """
        self._take_branches(branches, "race")
        if not branches:
            raise ValueError("ctx.race needs at least one branch, or it could never end.")
        return Promise(self._track(Race(self._frame.enter(), branches).run()), "race")

    def _take_branches(self, branches: Iterable[Awaitable[Any]], method: str) -> None:
        for branch in branches:
            if inspect.iscoroutine(branch):
                _ = self._track(branch)
            elif asyncio.isfuture(branch) or not inspect.isawaitable(branch):
                raise TypeError(
                    f"ctx.{method} takes ctx calls and coroutines, not a {type(branch).__name__}. "
                    "Spread a list with *, and start no tasks of your own."
                )

    def say(self, content: str | Message | AsyncIterable[str]) -> Call[Message]:
        """Send an assistant message, streamed as it is made. The transcript holds it once."""
        scope = self._frame.enter()
        if isinstance(content, AsyncIterable):
            return self._track(speech.SayStream(scope, content).run())
        if not isinstance(content, str | Message):
            raise TypeError(
                f"ctx.say takes text, a Message or an async iterable, not {type(content).__name__}."
            )
        key = scope.claim()
        return self._track(speech.say(scope, key, scope.recorded(key, "say"), as_reply(content)))

    def note(self, text: str) -> Call[None]:
        """Report progress, outside the final answer and the transcript.

        Inside a step it is sent at once, awaited or not, and again by each attempt.
        """
        if not isinstance(text, str):
            raise TypeError(f"ctx.note takes text, not {type(text).__name__}.")
        if (step := _step_of(self._frame)) is not None:
            self._frame.run.emit_from_step(NoteEvent(self._frame.path, step.address, text))
            return Done()
        scope = self._frame.enter()
        key = scope.claim()
        return self._track(speech.note(scope, key, scope.recorded(key, "note"), text))

    def append(self, message: Message) -> Call[Message]:
        """Add a message to the transcript, unless it is there, without showing it to the client."""
        scope = self._frame.enter()
        if not isinstance(message, Message):
            raise TypeError(f"ctx.append takes a Message, not {type(message).__name__}.")
        key = scope.claim()
        return self._track(speech.append(scope, key, scope.recorded(key, "append"), message))

    async def restart(self, value: Any = None, *, latest: bool = False) -> NoReturn:
        """Begin this call again with `value` and an empty journal; its state is kept.

        With `latest`, a served workflow that next pauses is resumed by its highest version.
        """
        frame = self._frame
        scope = frame.enter()
        if scope.owner is not frame or scope.prefix.count(".") > ("restarts" in frame.entry.record):
            raise UsageError("ctx.restart belongs in a workflow's own code, not in a branch of it.")
        raise calls.Restart(
            frame.encode(value, f"the value that {frame.path} restarts with"), latest
        )

    @property
    def state(self) -> State:
        return State(self._frame)

    @property
    def transcript(self) -> Transcript:
        """The conversation up to now, this turn's input included."""
        transcript = _visible(self._frame)
        length = _read(self._frame, "transcript", lambda: [len(transcript)])
        return transcript.upto(length[0])

    def is_pending(self, request_type: type[Request[Any]]) -> bool:
        """Whether another turn of this workflow is already waiting on such a request."""
        frame, kind = self._frame, kind_of(request_type)

        def look() -> list[Json]:
            rows = frame.run.journal.rows
            turns = {
                turn_of(address)
                for address, record in rows.items()
                if is_open(record)
                and (record["kind"], record["name"], record["path"]) == ("ask", kind, frame.path)
            }
            others = turns - {frame.turn.entry.address}
            return [any(rows[turn]["status"] != "broken" for turn in others)]

        return bool(_read(frame, f"pending {kind}", look)[0])

    @property
    def caller(self) -> Caller:
        """Who began this turn. It does not become whoever answers later."""
        return self._frame.turn.caller

    @property
    def deps(self) -> Deps:
        """The live objects given to `run` or to the server. They are never stored."""
        deps: Deps = self._frame.run.deps
        return deps

    @property
    def address(self) -> str:
        """The place of this call in its conversation. Those of its calls extend it after a `/`."""
        return self._frame.entry.address

    @property
    def options(self) -> Mapping[str, Any]:
        """Inside a step: the client's instructions, tools and sampling fields."""
        if _step_of(self._frame) is None:
            raise UsageError("Read ctx.options inside a step: each request may bring other ones.")
        return self._frame.run.options

    def report(self, usage: Usage) -> None:
        """Inside an async step: add a model call's tokens to the usage of the response."""
        if (step := _step_of(self._frame)) is None:
            raise UsageError("Report usage inside the step that spent it, so that it counts once.")
        address = (part_of(step) or step).address
        self._frame.run.emit_from_step(UsageEvent(self._frame.path, address, usage))


class State:
    """Values kept between turns. `get` returns a copy: `set` it again after changing it."""

    __slots__ = ("_frame",)

    def __init__(self, frame: Frame) -> None:
        self._frame = frame

    def get(self, key: str, default: Any = None) -> Any:
        frame, stored_key = self._frame, state_key(key)
        home, types = frame.state

        def look() -> list[Json]:
            entry = home.children.get(stored_key)
            return [] if entry is None else [entry.record["value"]]

        found = _read(frame, f"state {key}", look)
        return frame.decode(found[0], None, types, _visible(frame)) if found else default

    def set(self, key: str, value: Any) -> None:
        frame, stored_key = self._frame, state_key(key)
        scope, (home, types) = frame.enter(), frame.state
        where = f"ctx.state[{key!r}] in {frame.path}"
        stored = encode(value, types, frame.run.transcript, where=where)
        place = scope.claim()
        if scope.recorded(place, "write", f"state {key}") is None:
            scope.record(place, "write", f"state {key}")
            frame.run.journal.add(home, stored_key, {"kind": "value", "value": stored})


def _step_of(frame: Frame) -> Step | None:
    step = running_step.get()
    return step if step is not None and step.scope.frame.run is frame.run else None


def _visible(frame: Frame) -> Transcript:
    run = frame.run
    return run.transcript.hiding(run.hidden) if run.hidden and _step_of(frame) else frame.transcript


def _read(frame: Frame, name: str, look: Callable[[], list[Json]]) -> list[Any]:
    """Read what other branches may change. A step needs no record of it: its result is recorded."""
    if _step_of(frame) is not None:
        return look()
    scope = frame.enter()
    key = scope.claim()
    entry = scope.recorded(key, "read", name) or scope.record(key, "read", name, found=look())
    found: list[Any] = entry.record["found"]
    return found
