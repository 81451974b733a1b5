"""A LangGraph checkpointer for one attempt at a leg.

It keeps only what a run needs in order to go on: for the graph and for each running subgraph
(each has a *namespace*), the latest checkpoint and the writes of the tasks that have finished
since. Every change goes into the leg's progress as it is made. History and branches are the
engine's business.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Collection, Iterator, Sequence
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple, copy_checkpoint

from ..attempt import Attempt

Writes = Sequence[tuple[str, Any]]
Space = dict[str, Any]
"""A namespace's "checkpoint", "metadata", "parent" and "deltas", and its "tasks" by id."""

ROOT = ""
_INTERRUPT, _ERROR = "__interrupt__", "__error__"
_SPACE, _TASK, _VALUE = "space ", "task ", "value "


class Saver(BaseCheckpointSaver):
    def __init__(
        self,
        attempt: Attempt,
        spaces: dict[str, Space],
        on_writes: Callable[[str, str, Writes], None],
    ) -> None:
        super().__init__()
        self._attempt, self._on_writes = attempt, on_writes
        self.spaces = spaces
        self._blocking: set[str] = set()
        """Subgraphs that were called with `invoke` from async code, and so block the event loop."""
        self._catch_up()

    def _catch_up(self) -> None:
        attempt = self._attempt
        for key in attempt.progress:  # in order, so that each namespace comes before any task
            if key.startswith(_SPACE):
                name, space, channels = attempt.get(key)
                # A channel that this leg has not changed is still as the last leg left it.
                before = _values(self.spaces[name]) if name in self.spaces else {}
                _values(space).update(
                    {c: attempt.get(_value_key(name, space, c), before.get(c)) for c in channels}
                )
                self._replace(name, space)
            elif key.startswith(_TASK):
                name, task_id, task = attempt.get(key)
                self.spaces[name]["tasks"][task_id] = task

    def get_tuple(self, config: Any) -> Any:
        if self._attempt.on_loop:
            self._blocking.add(_namespace(config))
        return self._latest(config)

    async def aget_tuple(self, config: Any) -> Any:
        return self._latest(config)

    def _latest(self, config: Any) -> Any:
        if (space := self.spaces.get(_namespace(config))) is None:
            return None
        checkpoint, parent = copy_checkpoint(space["checkpoint"]), space["parent"]
        writes = [(id, *write) for id, (_, each) in space["tasks"].items() for write in each]
        here, before = _at(config, checkpoint["id"]), parent and _at(config, parent)
        return CheckpointTuple(here, checkpoint, dict(space["metadata"]), before, writes)

    def list(self, config: Any, **_: Any) -> Iterator[Any]:
        return iter(filter(None, [self._latest(config)]))

    async def alist(self, config: Any, **_: Any) -> AsyncIterator[Any]:
        for each in self.list(config):
            yield each

    def put(self, config: Any, checkpoint: Any, metadata: Any, new_versions: Any) -> Any:
        self._attempt.soon(lambda: self._put(config, checkpoint, metadata, new_versions))
        self._wait(config)
        return _at(config, checkpoint["id"])

    async def aput(self, config: Any, checkpoint: Any, metadata: Any, new_versions: Any) -> Any:
        self._attempt.soon(lambda: self._put(config, checkpoint, metadata, new_versions))
        await self._attempt.commit()
        return _at(config, checkpoint["id"])

    def _put(self, config: Any, checkpoint: Any, metadata: Any, changed: Collection[str]) -> None:
        name, values = _namespace(config), checkpoint["channel_values"]
        space = {
            "checkpoint": checkpoint,
            "metadata": dict(metadata),
            "parent": config["configurable"].get("checkpoint_id"),
            "deltas": _deltas(self.spaces.get(name), metadata),
        }
        # In this order, a value that cannot be stored leaves the last superstep whole.
        for channel in values.keys() & changed:
            self._attempt.set(_value_key(name, space, channel), values[channel])
        bare = {**space, "checkpoint": {**checkpoint, "channel_values": {}}}
        self._attempt.set(_SPACE + name, [name, bare, list(values)])
        current = {_SPACE + name, *(_value_key(name, space, channel) for channel in values)}
        for gone, old in self._replace(name, space).items():
            keys = {_SPACE + gone, *(_value_key(gone, old, channel) for channel in _values(old))}
            for key in keys.union(f"{_TASK}{gone} {id}" for id in old["tasks"]) - current:
                self._attempt.discard(key)

    def _replace(self, name: str, space: Space) -> dict[str, Space]:
        """Begin a namespace's next superstep. Returns what that makes needless."""
        inside = f"{name}|" if name else ""
        # A subgraph's namespace has its task's id in it, unless it keeps its state between calls.
        done = [
            n
            for n in self.spaces
            if n == name or (n.startswith(inside) and ":" in n[len(inside) :])
        ]
        gone = {each: self.spaces.pop(each) for each in done}
        self.spaces[name] = {**space, "tasks": {}}
        return gone

    def put_writes(self, config: Any, writes: Writes, task_id: str, task_path: str = "") -> None:
        self._attempt.soon(lambda: self._put_writes(config, writes, task_id, task_path))
        self._wait(config)

    async def aput_writes(
        self, config: Any, writes: Writes, task_id: str, task_path: str = ""
    ) -> None:
        self._attempt.soon(lambda: self._put_writes(config, writes, task_id, task_path))
        await self._attempt.commit()

    def _put_writes(self, config: Any, writes: Writes, task_id: str, task_path: str) -> None:
        name = _namespace(config)
        space = self.spaces.get(name)
        # A task that failed is to run again, and one of an earlier superstep is in the checkpoint.
        failed = any(channel == _ERROR for channel, _ in writes)
        if (
            failed
            or not space
            or space["checkpoint"]["id"] != config["configurable"]["checkpoint_id"]
        ):
            return
        self._on_writes(task_id, task_path, writes)
        space["tasks"][task_id] = task = task_path, [tuple(write) for write in writes]
        self._attempt.set(f"{_TASK}{name} {task_id}", [name, task_id, task])

    def _wait(self, config: Any) -> None:
        if _namespace(config) not in self._blocking:
            self._attempt.commit_blocking()

    def get_delta_channel_history(self, *, config: Any, channels: Sequence[str]) -> Any:
        deltas = self.spaces.get(_namespace(config), {}).get("deltas", {})
        return {channel: deltas.get(channel, {"writes": []}) for channel in channels}

    async def aget_delta_channel_history(self, *, config: Any, channels: Sequence[str]) -> Any:
        return self.get_delta_channel_history(config=config, channels=channels)


def pending(spaces: dict[str, Space]) -> list[tuple[str, Any]]:
    """The interrupts that wait, in the order of their nodes, each with its own namespace.

    An interrupt in a subgraph is also among the writes of each graph around that.
    """
    found: dict[str, tuple[list[str], str, Any]] = {}
    for name in sorted(spaces, key=len):
        for path, writes in spaces[name]["tasks"].values():
            for interrupt in (i for channel, each in writes if channel == _INTERRUPT for i in each):
                if name == ROOT or interrupt.id in found:
                    paths = found[interrupt.id][0] if interrupt.id in found else []
                    found[interrupt.id] = [*paths, path], name, interrupt
    return [(name, interrupt) for _, name, interrupt in sorted(found.values(), key=lambda f: f[0])]


def held_by(space: Space, channel: str) -> list[Any]:
    """A channel's value or, for a `DeltaChannel`, all that its value is made of."""
    history = space["deltas"].get(channel, {})
    value = _values(space).get(channel, history.get("seed"))
    return [value, *(written for _, _, written in history.get("writes", ()))]


def _deltas(before: Space | None, metadata: Any) -> dict[str, Any]:
    """A `DeltaChannel` is in no checkpoint. It is made of a snapshot and the writes since."""
    deltas: dict[str, Any] = {}
    if before is None:
        return deltas
    for channel in metadata.get("counters_since_delta_snapshot", ()):
        values = _values(before)
        history = (
            {"seed": values[channel]} if channel in values else before["deltas"].get(channel, {})
        )
        tasks = sorted(before["tasks"].items(), key=lambda task: (task[1][0], task[0]))
        new = [(id, *write) for id, (_, writes) in tasks for write in writes if write[0] == channel]
        deltas[channel] = {**history, "writes": [*history.get("writes", ()), *new]}
    return deltas


def _values(space: Space) -> dict[str, Any]:
    values: dict[str, Any] = space["checkpoint"]["channel_values"]
    return values


def _value_key(name: str, space: Space, channel: str) -> str:
    return f"{_VALUE}{name} {channel} {space['checkpoint']['channel_versions'].get(channel)}"


def _namespace(config: Any) -> str:
    return str(config["configurable"].get("checkpoint_ns", ROOT))


def _at(config: Any, checkpoint_id: str) -> dict[str, Any]:
    place = {"thread_id": config["configurable"]["thread_id"], "checkpoint_ns": _namespace(config)}
    return {"configurable": {**place, "checkpoint_id": checkpoint_id}}
