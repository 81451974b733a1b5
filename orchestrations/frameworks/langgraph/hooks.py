"""Giving each node its place, and saving each model call and tool call within a node.

LangGraph saves only whole nodes, and one node may call several models and tools. Each hook is a
context manager around a sync function and its async twin. Its value is a list, which either holds a
saved result or is to be given the real one.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import wraps
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import BaseTool
from langgraph.constants import START
from langgraph.pregel import _runner

from rejoinder.engine import ToolCall

from ...schemas import as_text
from ..adapter import node_name
from ..attempt import Place, digest, here
from ..storage import as_json
from .values import to_usage
from .watcher import running

Hook = Callable[..., AbstractContextManager[list[Any]]]


def install() -> None:
    hooks: tuple[tuple[Any, str, str, Hook], ...] = (
        (_runner, "run_with_retry", "arun_with_retry", _node),
        (BaseChatModel, "_generate_with_cache", "_agenerate_with_cache", _model_call),
        (BaseTool, "run", "arun", _tool_call),
    )
    for owner, sync, coroutine, hook in hooks:
        setattr(owner, sync, _hooked(getattr(owner, sync), hook))
        setattr(owner, coroutine, _hooked_async(getattr(owner, coroutine), hook))


def _hooked(original: Callable[..., Any], hook: Hook) -> Callable[..., Any]:
    @wraps(original)
    def call(*arguments: Any, **named: Any) -> Any:
        if (place := here()) is None:
            return original(*arguments, **named)
        with hook(place, *arguments, **named) as result:
            if not result:
                result.append(original(*arguments, **named))
        if hook is not _node:  # The checkpointer is about to save a node.
            place.attempt.commit_blocking()
        return result[0]

    return call


def _hooked_async(original: Callable[..., Any], hook: Hook) -> Callable[..., Any]:
    @wraps(original)
    async def call(*arguments: Any, **named: Any) -> Any:
        if (place := here()) is None:
            return await original(*arguments, **named)
        with hook(place, *arguments, **named) as result:
            if not result:
                result.append(await original(*arguments, **named))
        if hook is not _node:
            await place.attempt.commit()
        return result[0]

    return call


@contextmanager
def _node(place: Place, task: Any, *_: Any, **__: Any) -> Iterator[list[Any]]:
    if task.name == START:
        yield []
        return
    # A task's id comes from its checkpoint's, so it is the same at every attempt.
    with place.node(node_name(task.name), digest(task.id)):
        yield []


@contextmanager
def _model_call(
    place: Place, /, *_: Any, run_manager: Any = None, **__: Any
) -> Iterator[list[Any]]:
    watcher, run_id = running.get(), getattr(run_manager, "run_id", None)
    if watcher is None or run_id not in watcher.replies:
        yield []
        return
    call, result = watcher.replies[run_id].call, []
    if call.done:
        result.append(ChatResult(generations=[ChatGeneration(message=m) for m in call.result]))
    yield result
    messages = [each.message for each in result[0].generations]
    watcher.finish(run_id, messages[0])
    if not call.done:
        call.finish(messages, to_usage(messages[0]))


@contextmanager
def _tool_call(
    place: Place, tool: Any, tool_input: Any, *_: Any, tool_call_id: str | None = None, **__: Any
) -> Iterator[list[Any]]:
    if isinstance(tool_input, dict):  # It also holds what LangGraph injects, such as the state.
        tool_input = {name: value for name, value in tool_input.items() if name in tool.args}
    text = json.dumps(as_json(tool_input), ensure_ascii=False)
    call = ToolCall(tool_call_id or text, tool.name, text)
    run = place.tool_call(call, by_model=tool_call_id is not None)
    if run.done:
        yield [run.result]
        return
    result: list[Any] = []
    with run.running():
        yield result
    # A node may call a tool for a live object. That cannot be saved, and is got again.
    if place.attempt.storage.can_store(result[0]):
        run.finish(result[0], as_text(as_json(getattr(result[0], "content", ""))))
