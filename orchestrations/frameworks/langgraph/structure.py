"""Reading a compiled graph: its picture, and the user's code in it."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any, get_type_hints

from langgraph.graph import START
from langgraph.pregel import Pregel

from ..adapter import Outline
from ..declared import closure_of

_LEAVE_REPLIES_ALONE = ("HumanInTheLoop", "TodoList", "ModelCallLimit", "ToolCallLimit")
"""The beginnings of the names of LangChain's own middleware that only counts or asks."""


def function_of(node: Any) -> Any:
    function = getattr(node.bound, "func", None) or getattr(node.bound, "afunc", None)
    return function and inspect.unwrap(function)


def code_of(graph: Any) -> Iterator[Any]:
    if builder := getattr(graph, "builder", None):
        yield from builder.schemas
    for node in graph.nodes.values():
        yield (function := function_of(node))
        for tool in getattr(node.bound, "tools_by_name", {}).values():
            yield from (getattr(tool, "func", None), getattr(tool, "coroutine", None))
        for subgraph in node.subgraphs:
            yield from code_of(subgraph) if isinstance(subgraph, Pregel) else ()
        yield from _response_formats(function)


def _response_formats(function: Any, depth: int = 3) -> Iterator[Any]:
    """`create_agent` keeps its `response_format` only in the closures of its model node."""
    for held in closure_of(function):
        if type(held).__name__.endswith("Strategy"):
            yield getattr(held, "schema", None)
        elif depth:
            yield from _response_formats(held, depth - 1)


def outline(name: str, graph: Any) -> Outline:
    nodes = {id: node for id, node in graph.nodes.items() if id != START}
    parts = [
        outline(id, node.subgraphs[0]) if _has_subgraph(node) else Outline(id)
        for id, node in nodes.items()
    ]
    builder = getattr(graph, "builder", None)
    edges = [] if builder is None else sorted(set(_edges(builder)))
    return Outline(name, parts, [edge for edge in edges if {*edge[:2]} <= nodes.keys()])


def _edges(builder: Any) -> Iterator[tuple[str, str, str]]:
    yield from ((source, target, "") for source, target in builder.edges)
    for sources, target in builder.waiting_edges:
        yield from ((source, target, "") for source in sources)
    for source, branches in builder.branches.items():
        for branch in branches.values():
            # A router that does not say where it may go is not drawn.
            ends = (branch.ends or {}).items()
            yield from ((source, to, "" if when == to else str(when)) for when, to in ends)
    for source, node in builder.nodes.items():
        yield from ((source, target, "") for target in node.ends or ())


def _has_subgraph(node: Any) -> bool:
    return bool(node.subgraphs) and isinstance(node.subgraphs[0], Pregel)


def is_chat(graph: Any) -> bool:
    """Whether its state has "messages", and they are more than a list of texts."""
    channel = graph.channels.get("messages")
    if channel is None or not hasattr(graph, "builder"):
        return channel is not None
    return get_type_hints(graph.builder.state_schema).get("messages") != list[str]


def may_rewrite_replies(graph: Any) -> bool:
    """Whether middleware, such as a guardrail, gets to see a reply after the model has made it."""
    hooks = (name.rpartition(".") for name in graph.nodes)
    return any(
        hook in ("after_model", "after_agent") and not owner.startswith(_LEAVE_REPLIES_ALONE)
        for owner, _, hook in hooks
    )
