"""One attempt at a leg: what it has finished, and what it says.

After a crash the framework runs the leg again. Each model call and tool call passes through a hook
of its adapter, which looks here first, and a call that had finished gets its saved result.

For that, a call needs a key that is the same at every attempt, whichever task gets there first.
Keys form a tree of *places*: the leg, its nodes, and the tool calls in those. A call's key is made
of its place, a label, and how many calls with that label the place has had.

The hooks are installed on the frameworks' classes, since agents may be called from anywhere in a
user's code. They find their place in a context variable, and do nothing outside a hosted run.
"""

from __future__ import annotations

import asyncio
import re
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

from rejoinder.engine import (
    Context,
    Message,
    NotStorable,
    Progress,
    ToolCall,
    ToolResult,
    Usage,
    UsageError,
    Writer,
)

from .storage import Storage

_place: ContextVar[Place | None] = ContextVar("rejoinder.place", default=None)
_HOW_TO_ALLOW = re.compile(r"Name it in the annotation .*@workflow\(allow=")


def here() -> Place | None:
    """The place of the running code, if a hosted run is running it."""
    place = _place.get()
    return None if place is None or place.attempt.over else place


def hosted_context() -> Context:
    """Inside a hosted agent's tool or node: the `ctx` that has its `caller` and `deps`."""
    if (place := here()) is None:
        raise UsageError("hosted_context() works only in code that a hosted agent is running.")
    return place.attempt.ctx


def digest(*texts: str) -> str:
    data = "\0".join(texts).encode(errors="surrogatepass")
    return blake2b(data, digest_size=12).hexdigest()


def _explained(error: NotStorable) -> NotStorable:
    """The codec's refusal, with advice for someone who has no `@workflow` to change."""
    text = _HOW_TO_ALLOW.sub("Use host(..., allow=", str(error))
    if "allow=" not in text:
        text += " A dataclass, model or enum that is not found by itself goes in host(..., allow=)."
    return NotStorable(text)


@dataclass(frozen=True)
class Manner:
    """How one hosted object behaves, as far as an attempt needs to know."""

    name: str | None
    """Its own name. What it says under that goes out under the hosted workflow's."""
    quiet: bool
    """All that it says is a note, as a function makes the answer."""
    signals: tuple[type[Exception], ...]
    """What its framework raises to pause or steer a run. They are no failures."""


class Attempt:
    """Its methods may be called from any thread, as sync nodes and tools run in threads."""

    def __init__(
        self,
        ctx: Context,
        progress: Progress,
        storage: Storage,
        manner: Manner,
        announced: Collection[str],
    ) -> None:
        self.ctx, self.progress, self.storage, self.manner = ctx, progress, storage, manner
        self.over = False
        self._announced = announced
        """The ids of the tool calls that are in the transcript already."""
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()
        self._unstorable: NotStorable | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            with Place(self, "", in_tool=False).entered(nullcontext()):
                yield
        finally:
            self.over = True
            self.check()

    def check(self) -> None:
        """Frameworks catch what a hook raises, and would go on without what was not saved."""
        if self._unstorable is not None:
            raise self._unstorable from None

    def get(self, key: str, default: Any = None) -> Any:
        return self.storage.thaw(self.progress[key]) if key in self.progress else default

    def set(self, key: str, value: Any) -> None:
        """Save a value with the next commit."""
        self.soon(lambda: self.progress.__setitem__(key, self.storage.freeze(value)))

    def keep(self, state: Any) -> str:
        """Store the framework's state for the next leg, and return its name."""
        try:
            return self.progress.keep(self.storage.freeze(state))
        except NotStorable as error:
            raise _explained(error) from None

    def discard(self, key: str) -> None:
        def remove() -> None:
            if key in self.progress:
                del self.progress[key]

        self.soon(remove)

    async def commit(self) -> None:
        if not self.on_loop:  # A sync node runs an event loop of its own.
            return self.commit_blocking()
        self.check()
        await self.progress.commit()

    def commit_blocking(self) -> None:
        """For sync code. On the loop's own thread it cannot wait, and leaves that to the next."""
        if not (self.on_loop or self.over):
            asyncio.run_coroutine_threadsafe(self.commit(), self._loop).result()

    @property
    def on_loop(self) -> bool:
        return threading.get_ident() == self._thread

    def soon(self, act: Callable[[], object]) -> None:
        """Do something on the event loop, in the order in which this thread asks."""
        if not self.on_loop:
            self._loop.call_soon_threadsafe(self.soon, act)
        elif not self.over and self._unstorable is None:
            try:
                act()
            except NotStorable as error:
                self._unstorable = _explained(error)

    def say(self, text: str, author: str | None = None, *, note: bool = False) -> None:
        Voice(self, author, note=note).end(text)

    def say_last(self, text: str, author: str | None = None) -> None:
        """Say what is known only at the leg's end. It ends with the step, so it is said once."""
        self.progress.message(None if author == self.manner.name else author).write(text)

    def record_tool(self, call: ToolCall, output: str) -> None:
        messages = [Message("tool", [ToolResult(call.id, output)])]
        if call.id not in self._announced:
            messages.insert(0, Message("assistant", [call]))
        self.soon(lambda: [self.progress.message().end(message) for message in messages])


class Voice:
    """One message or note, which opens with its first words."""

    def __init__(self, attempt: Attempt, author: str | None, *, note: bool = False) -> None:
        self._attempt, self._note = attempt, note or attempt.manner.quiet
        self._author = None if author == attempt.manner.name else author
        self._pieces: list[str] = []
        self._writer: Writer | None = None

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def write(self, text: str) -> None:
        if text:
            self._pieces.append(text)
            self._attempt.soon(lambda: self._open().write(text))

    def end(self, whole: str = "") -> None:
        """Finish it. `whole` is its full text, of which all or none may have been streamed."""
        if whole.startswith(written := self.text):
            self.write(whole[len(written) :])
        if self._pieces:
            self._attempt.soon(lambda: self._open().end())

    def cut_off(self) -> None:
        if self._pieces:
            self._attempt.soon(lambda: self._open().cut_off())

    def _open(self) -> Writer:
        if self._writer is None:
            progress = self._attempt.progress
            self._writer = (progress.note if self._note else progress.message)(self._author)
        return self._writer


class Place:
    """The leg, a node or a tool call: somewhere that calls are made from."""

    def __init__(self, attempt: Attempt, key: str, *, in_tool: bool) -> None:
        self.attempt, self.key, self.in_tool = attempt, key, in_tool
        self.last_reply: str | None = None
        """The key of its latest model call, unless a tool has acted on that reply."""
        self._counts: Counter[str] = Counter()

    def next_key(self, *label: str) -> str:
        self.attempt.check()
        name = digest(self.key, *label)
        self._counts[name] += 1
        return f"{name}.{self._counts[name]}"

    def model_call(self, *label: str) -> ModelCall:
        self.last_reply = self.next_key("model", *label)
        return ModelCall(self, self.last_reply)

    def agent_call(self, agent: str, task: object) -> ModelCall:
        """A model call of a run of an agent. One tool may run the same agent on several tasks."""
        return self.model_call(agent, str(task) if self.in_tool else "")

    def tool_call(self, call: ToolCall, *, by_model: bool = True) -> ToolRun:
        self.last_reply = None
        return ToolRun(self, self.next_key("tool", call.name, call.id), call, by_model)

    def node(self, name: str, key: str) -> AbstractContextManager[Place]:
        inner = Place(self.attempt, key, in_tool=self.in_tool)
        return inner.entered(self.attempt.progress.node(name, key))

    @contextmanager
    def entered(self, shown: AbstractContextManager[None]) -> Iterator[Place]:
        """Run code here. `shown` puts it in the trace, and gives it a `step_key()` of its own."""
        token, signal = _place.set(self), None
        try:
            with shown:
                try:
                    yield self
                except self.attempt.manner.signals as raised:
                    signal = raised
        except Exception:
            self.begin_again()
            raise
        finally:
            _place.reset(token)
        if signal is not None:
            raise signal

    def begin_again(self) -> None:
        """Its code has failed. The last reply may be the cause, so a retry must get a new one."""
        if self.last_reply is not None:
            self.attempt.discard(self.last_reply)
        self.last_reply = None
        self._counts.clear()


class _Call:
    def __init__(self, place: Place, key: str) -> None:
        self.place, self.attempt, self.key = place, place.attempt, key
        self.done = key in self.attempt.progress
        """An earlier attempt finished it."""

    @property
    def result(self) -> Any:
        return self.attempt.get(self.key)


class ModelCall(_Call):
    def __init__(self, place: Place, key: str) -> None:
        super().__init__(place, key)
        # A stream or a callback may begin in one task and end in another, and must affect neither.
        self._context = self._report_from = copy_context()

    @contextmanager
    def running(self, voice: Voice | None = None) -> Iterator[None]:
        shown = self.attempt.progress.step("model", self.key)
        self._context.run(shown.__enter__)
        self._report_from = self._context.copy()
        try:
            yield
        except BaseException as error:
            self._context.run(shown.__exit__, type(error), error, error.__traceback__)
            if voice is not None and isinstance(error, Exception):
                voice.cut_off()
            raise
        self._context.run(shown.__exit__, None, None, None)

    def report(self, usage: Usage | None) -> None:
        if usage is not None:
            self._report_from.run(self.attempt.ctx.report, usage)

    def finish(self, result: Any, usage: Usage | None) -> None:
        self.report(usage)
        self.attempt.set(self.key, result)


class ToolRun(_Call):
    def __init__(self, place: Place, key: str, call: ToolCall, by_model: bool) -> None:
        super().__init__(place, key)
        self._call, self._is_in_chat = call, by_model and not place.in_tool

    def running(self) -> AbstractContextManager[Place]:
        shown = self.attempt.progress.step(f"tool:{self._call.name}", self.key)
        return Place(self.attempt, self.key, in_tool=True).entered(shown)

    def finish(self, result: Any, output: str) -> None:
        """Save its result. `output` is that result as the model reads it."""
        self.attempt.set(self.key, result)
        self.record(output)

    def record(self, output: str) -> None:
        """Put the call and its result in the transcript, for other agents and for later turns."""
        if self._is_in_chat and f"recorded {self.key}" not in self.attempt.progress:
            self.attempt.set(f"recorded {self.key}", True)
            self.attempt.record_tool(self._call, output)
