"""A workflow object of its own for each leg.

Agent Framework keeps a run's state on the workflow and its executors, so two runs must never share
one. A function that builds the workflow gives a new one. A workflow that was built once is copied.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from functools import partial, wraps
from typing import Any

import agent_framework as af

from ..attempt import here
from ..declared import is_storable_class
from ..storage import ATOMS, Storage
from . import sessions

Path = tuple[str, ...]

WORKFLOW_MODULES = ("agent_framework._workflows.", "agent_framework_orchestrations.")
_MISSING = object()
_FRAMEWORK_ATTRIBUTES = {
    *vars(af.FunctionExecutor(lambda message: None, input=str)),
    *("_response_handlers", "is_request_response_capable"),
}


def install() -> None:
    """A workflow that serves as a tool is copied for each call, as all users share its tool."""
    original = af.WorkflowAgent.run

    @wraps(original)
    def run(self: Any, *arguments: Any, **named: Any) -> Any:
        if (place := here()) is not None and place.in_tool:
            self = copy.deepcopy(self, _shared_by_copies(self))
        return original(self, *arguments, **named)

    af.WorkflowAgent.run = run


def walk(workflow: Any, above: Path = ()) -> Iterator[tuple[Path, Any, Any]]:
    """Each executor with its path and its workflow, those of sub-workflows included."""
    for id, executor in workflow.executors.items():
        yield (*above, id), executor, workflow
        if isinstance(executor, af.WorkflowExecutor):
            yield from walk(executor.workflow, (*above, id))


def maker(specimen: Any, build: Callable[[], Any] | None) -> Callable[[], Any]:
    """What makes new workflows like `specimen`, which is itself never run."""
    for path, executor, _ in walk(specimen):
        if isinstance(executor, af.AgentExecutor) and _has_random_id(executor):
            raise ValueError(
                f"An agent in this workflow has no name, so its id ({path[-1]}) would differ "
                "after a restart. Give each agent a name=."
            )
    if build is not None:
        first = {path: executor for path, executor, _ in walk(specimen)}
        second = {path: executor for path, executor, _ in walk(build())}
        if first.keys() != second.keys():
            raise ValueError(
                f"The executor {min(first.keys() ^ second.keys())[-1]!r} has another id each time "
                "that the workflow is built, so a pause could not be resumed. Give it a fixed id."
            )
        # It may reuse executors, or define their classes anew, which the codec would not know.
        if all(
            a is not second[path] and type(a) is type(second[path]) for path, a in first.items()
        ):
            return build
    shared = _shared_by_copies(specimen)
    return lambda: copy.deepcopy(specimen, dict(shared))


def _has_random_id(executor: Any) -> bool:
    agent = executor.agent
    return not agent.name and executor.id == agent.id and executor.id.count("-") == 4


def _shared_by_copies(workflow: Any) -> dict[int, Any]:
    """All that a workflow refers to but for its own parts and data: clients, tools and so on."""
    shared: dict[int, Any] = {}
    todo, seen = [workflow], set()
    while todo:
        item = todo.pop()
        if type(item) in ATOMS or id(item) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, dict):
            todo += [*item, *item.values()]
        elif isinstance(item, list | tuple | set | frozenset):
            todo += item
        elif _belongs_to_a_run(item) and hasattr(item, "__dict__"):
            todo += vars(item).values()
        elif not _belongs_to_a_run(getattr(item, "__self__", item)):
            shared[id(item)] = item
    return shared


def _belongs_to_a_run(item: Any) -> bool:
    cls = type(item)
    if isinstance(item, af.BaseAgent | af.AgentSession | af.Message | af.Content):
        return True
    is_part = any(base.__module__.startswith(WORKFLOW_MODULES) for base in cls.__mro__)
    return is_part or (is_storable_class(cls) and not hasattr(cls, "__members__"))


def prepare(workflow: Any, originals: Mapping[Path, Any], storage: Storage) -> None:
    """Make a new workflow ready to be hosted. `originals` are executors as they were built."""
    # The state that comes in is a copy already, and that which goes out is copied as it is stored.
    state = workflow._runner.state
    state.import_state, state.export_state = state._committed.update, state._committed.copy
    parts = list(walk(workflow))
    sessions.keep_shared(executor for _, executor, _ in parts)
    for path, executor, owner in parts:
        owner._runner.context._checkpoint_storage = None  # Its own storage may be a pickle.
        if type(executor).on_checkpoint_save is af.Executor.on_checkpoint_save:
            executor.on_checkpoint_save = partial(_changed, executor, originals[path], storage)
            executor.on_checkpoint_restore = partial(_put_back, executor, {})


async def _changed(executor: Any, original: Any, storage: Storage) -> dict[str, Any]:
    """The data on an executor that has no `on_checkpoint_save`, where it is not as it was built.

    Programs written for one process keep what they need after a pause in plain attributes.
    """
    built = vars(original)
    return {
        name: value
        for name, value in vars(executor).items()
        if name not in _FRAMEWORK_ATTRIBUTES
        and value is not built.get(name, _MISSING)
        and storage.is_data(value)
        and value != built.get(name, _MISSING)
    }


async def _put_back(executor: Any, replaced: dict[str, Any], state: dict[str, Any]) -> None:
    """After a crash one state follows another. What the later one lacks is again as it was built.

    `replaced` holds those first values, for the attributes that a state has overwritten.
    """
    attributes = vars(executor)
    for name in state.keys() - replaced.keys():
        replaced[name] = attributes.get(name, _MISSING)
    for name, value in (replaced | state).items():
        if value is _MISSING:
            attributes.pop(name, None)
        else:
            attributes[name] = value
