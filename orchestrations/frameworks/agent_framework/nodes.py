"""Saving each executor's work, so that a crash repeats none that had finished.

The framework's own checkpoints come only between supersteps, and a whole sub-workflow is one
executor to them. So a leg is instead run again from its start, and each executor that had finished
is skipped:

- Before the leg runs again, `catch_up` gives executors and workflows the state they had reached.
- When the framework then hands a finished executor its message, what it had sent, asked and yielded
  is played back in its place.

A message is known by who sent it and as which of their messages, so it is matched to its record
although parallel executors may finish in another order the second time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import wraps
from typing import Any

import agent_framework as af

from ..adapter import node_name
from ..attempt import Attempt, Place, here
from . import calls
from .instances import Path, walk
from .speech import Speaker

_PREFIX = "node "

running: ContextVar[Nodes | None] = ContextVar("rejoinder.nodes", default=None)


def install() -> None:
    original = af.Executor.execute

    @wraps(original)
    async def execute(self: Any, *arguments: Any, **tracing: Any) -> None:
        nodes, place = running.get(), here()
        if nodes is None or place is None or id(self) not in nodes.paths:
            await original(self, *arguments, **tracing)
            return

        async def run(*arguments: Any) -> None:
            await original(self, *arguments, **tracing)

        await nodes.execute(place, self, run, *arguments)

    af.Executor.execute = execute


class Nodes:
    """The executors of one workflow object, during one attempt."""

    def __init__(self, attempt: Attempt, workflow: Any) -> None:
        self._attempt = attempt
        self._executors = {path: (executor, owner) for path, executor, owner in walk(workflow)}
        self.all = [executor for executor, _ in self._executors.values()]
        self.paths = {id(executor): path for path, (executor, _) in self._executors.items()}
        self.results: list[Any] = []
        """What the workflow yielded that is not text, in order."""
        self._busy = self._begun = 0
        self._committed = 0
        """How many of the records are known to be stored."""
        self._asked_at: dict[str, int] = {}
        """By a request's id, how many executors had begun when the one that made it did."""
        self._records: dict[str, dict[str, Any]] = {}
        self._origins: dict[int, tuple[str, Any]] = {}
        """By `id`, each message's name, and the message itself so that its `id` stays its own."""

    async def catch_up(self) -> None:
        saved = [key for key in self._attempt.progress if key.startswith(_PREFIX)]
        for record in map(self._attempt.get, saved):
            self._records[record["key"]] = record
            executor, owner = self._executors[record["path"]]
            await executor.on_checkpoint_restore(record["executor"])
            state = owner._runner.state
            for key, value in record["state"].items():
                if value:
                    state.set(key, value[0])
                elif state.has(key):
                    state.delete(key)
            state.commit()
            self.results += record["results"]
        # A restore announces the pending requests again, which a parent would pass on again.
        for _, owner in self._executors.values():
            await owner._runner.context.drain_events()

    async def execute(
        self,
        place: Place,
        executor: Any,
        run: Callable[..., Any],
        message: Any,
        sources: list[str],
        state: Any,
        context: Any,
    ) -> None:
        path = self.paths[id(executor)]
        key = place.next_key(executor.id, self._name_of(message, sources))
        self._begun = number = self._begun + 1
        if key in self._records:
            self._number_requests(self._records[key], number)
            return await self._play_back(self._records[key], context)
        is_leaf = not isinstance(executor, af.WorkflowExecutor)
        self._busy += is_leaf
        await self._commit()
        with place.node(node_name(executor.id), key) as inner:
            speaker = Speaker(inner, executor.id) if len(path) == 1 else None
            streams = not self._attempt.manner.quiet and _may_stream(executor)
            watched = _WatchedContext(context, speaker, streams=streams)
            written = _WatchedState(state)
            if speaker is not None:
                calls.end_message.set(speaker.pause)
            await run(message, sources, written, watched)
            record = await self._record(key, path, watched, written)
        self._records[key] = record
        self._number_requests(record, number)
        self._name_messages(key, watched.sent)
        self.results += record["results"]
        self._attempt.set(f"{_PREFIX}{len(self._records):08}", record)
        self._busy -= is_leaf
        # With nothing else running, the commit can wait for the next executor, or the leg's end.
        if self._busy:
            await self._commit()

    async def _commit(self) -> None:
        if self._committed < (count := len(self._records)):
            await self._attempt.commit()
            self._committed = max(self._committed, count)

    def _number_requests(self, record: dict[str, Any], number: int) -> None:
        for event in record["asked"]:
            self._asked_at[event.request_id] = max(number, self._asked_at.get(event.request_id, 0))

    def in_order(self, requests: Iterable[Any]) -> list[Any]:
        """In the order in which their executors began, whichever finished first."""
        return sorted(requests, key=lambda event: self._asked_at.get(event.request_id, 0))

    async def _record(
        self, key: str, path: Path, watched: _WatchedContext, written: _WatchedState
    ) -> dict[str, Any]:
        speaker = watched.speaker
        if speaker is not None:
            speaker.pause()
        return {
            "key": key,
            "path": path,
            "executor": await self._executors[path][0].on_checkpoint_save(),
            "state": written.changes(),
            "sent": watched.sent,
            "asked": watched.asked,
            "yielded": watched.yielded,
            "results": [] if speaker is None else speaker.results,
        }

    async def _play_back(self, record: dict[str, Any], context: Any) -> None:
        self._name_messages(record["key"], record["sent"])
        for message in record["sent"]:
            await context.send_message(message)
        for event in record["asked"]:
            await context.add_request_info_event(event)
        for event in record["yielded"]:
            await context.add_event(event)

    def _name_messages(self, sender: str, messages: list[Any]) -> None:
        self._origins.update({id(m): (f"{sender} {n}", m) for n, m in enumerate(messages)})

    def _name_of(self, message: Any, sources: list[str]) -> str:
        if id(message) in self._origins:
            return self._origins[id(message)][0]
        request = message.original_request_info_event
        return " ".join(sources) if request is None else str(request.request_id)


def _may_stream(executor: Any) -> bool:
    """Middleware that checks or replaces a whole reply must see it before the client does."""
    if not (own := getattr(getattr(executor, "agent", None), "middleware", None)):
        return True
    kinds = af._middleware.categorize_middleware(own)
    return not (kinds["agent"] or kinds["chat"])


class _WatchedState:
    """A workflow's shared state, noting the keys that one executor writes."""

    def __init__(self, state: Any) -> None:
        self._state = state
        self.keys: dict[str, None] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._state, name)

    def changes(self) -> dict[str, list[Any]]:
        """For each of those keys, a list of its value, or an empty one if it was deleted."""
        held = self._state._pending  # `get` would copy each value, and so does storing it.
        return {key: [held[key]] if self._state.has(key) else [] for key in self.keys}

    def set(self, key: str, value: Any) -> None:
        self.keys[key] = None
        self._state.set(key, value)

    def delete(self, key: str) -> None:
        self.keys[key] = None
        self._state.delete(key)


class _WatchedContext:
    """A workflow's runner context, noting all that one executor does through it.

    An executor of the hosted workflow has a `speaker`. One of a sub-workflow yields to its parent.
    """

    def __init__(self, context: Any, speaker: Speaker | None, *, streams: bool) -> None:
        self._context, self.speaker, self._streams = context, speaker, streams
        self.sent: list[Any] = []
        self.asked: list[Any] = []
        self.yielded: list[Any] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def is_streaming(self) -> bool:
        return self.speaker is not None and self._streams

    async def send_message(self, message: Any) -> None:
        self.sent.append(message)
        await self._context.send_message(message)

    async def add_request_info_event(self, event: Any) -> None:
        self.asked.append(event)
        await self._context.add_request_info_event(event)

    async def add_event(self, event: Any) -> None:
        if self.speaker is not None:
            self.speaker.hear(event)
        elif event.type in ("output", "intermediate"):
            self.yielded.append(event)
            await self._context.add_event(event)
