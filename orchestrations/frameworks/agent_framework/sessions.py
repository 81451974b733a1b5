"""What an agent's session needs, beyond the framework's own checkpoint, to come back as it was."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import agent_framework as af
from agent_framework._sessions import _STATE_CLASS_REGISTRY
from pydantic import BaseModel

from ..storage import Storage

_FRAMEWORK_KEYS = ("_", "tool_approval")
"""The beginnings of the keys under which the framework's tool loop keeps its own books."""


def register_models(classes: Iterable[type]) -> None:
    """Let any replica read the user's pydantic models back from a session's state.

    The framework learns of such a model when it first writes one, so a process that has only just
    started would restore it as a dict. It takes the key "type" for its own use.
    """
    for cls in classes:
        is_model = issubclass(cls, BaseModel) and "type" not in cls.model_fields
        if is_model and cls not in _STATE_CLASS_REGISTRY:
            with suppress(ValueError):  # It was defined twice, and the first has the name.
                af.register_state_type(cls, type_id=f"{cls.__module__}.{cls.__qualname__}")


def keep_shared(executors: Iterable[Any]) -> None:
    """Agents that were built with one session still share it after a restore."""
    agents = [executor for executor in executors if isinstance(executor, af.AgentExecutor)]
    sharers = Counter(id(executor._session) for executor in agents) if len(agents) > 1 else {}
    for executor in agents:
        if sharers.get(id(executor._session), 0) > 1:
            restore = executor.on_checkpoint_restore
            executor.on_checkpoint_restore = partial(_restore_in_place, executor, restore)


async def _restore_in_place(executor: Any, restore: Any, state: dict[str, Any]) -> None:
    shared = executor._session
    await restore(state)
    vars(shared).update(vars(executor._session))
    executor._session = shared


def tool_state(session: Any, storage: Storage) -> dict[str, Any]:
    """A frozen copy of the entries that a tool may change, such as a list of things to do."""
    return {
        key: storage.freeze(value)
        for key, value in (session.state if session else {}).items()
        if not (key.startswith(_FRAMEWORK_KEYS) or _is_history(value)) and storage.can_store(value)
    }


def _is_history(value: Any) -> bool:
    return isinstance(value, dict) and "messages" in value
