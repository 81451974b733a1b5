"""A turn's input, in the form that a graph takes."""

from __future__ import annotations

import dataclasses
import inspect
import json
from collections.abc import Iterable
from typing import Any, get_args, get_type_hints

from langchain_core.messages import RemoveMessage
from langgraph.channels import LastValue
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from rejoinder.engine import PublicError, clip

from ..adapter import Leg, parse_input
from ..declared import is_storable_class
from .structure import function_of
from .values import to_messages


def input_of(graph: Any, leg: Leg, earlier: Iterable[Any] | None) -> Any:
    """`earlier` are the messages that the graph's state holds, or None if it is no chat."""
    if leg.value is not None:
        return leg.value[0]
    if not hasattr(graph, "builder"):
        return _for_entrypoint(graph, leg)
    schema = graph.builder.input_schema
    fields = _fields(schema)
    if "messages" in fields and earlier is not None:
        if isinstance(graph.channels["messages"], LastValue):  # The input replaces what it holds.
            first = [] if leg.rewritten else earlier
        else:
            first = [RemoveMessage(REMOVE_ALL_MESSAGES)] if leg.rewritten else []
        return {"messages": [*first, *to_messages(leg.prompt)]}
    if leg.text.lstrip().startswith("{"):
        return _from_json(leg.text, fields)
    if "messages" in fields:
        return {"messages": [leg.text]}
    texts = [name for name, hint in fields.items() if hint is str]
    for candidates in (texts, [name for name in texts if _is_required(schema, name)]):
        if len(candidates) == 1:
            return {candidates[0]: leg.text}
    raise PublicError(
        f"This graph's input is a JSON object with the fields {', '.join(fields)}. To take "
        "plain text, it must be served with host(graph, input=...)."
    )


def _fields(schema: Any) -> dict[str, Any]:
    if hasattr(schema, "model_fields"):
        return {name: field.annotation for name, field in schema.model_fields.items()}
    return get_type_hints(schema)


def _is_required(schema: Any, name: str) -> bool:
    if hasattr(schema, "model_fields"):
        return bool(schema.model_fields[name].is_required())
    if dataclasses.is_dataclass(schema):
        return not hasattr(schema, name)  # A default is an attribute of the class.
    return name in getattr(schema, "__required_keys__", ())


def _from_json(text: str, fields: dict[str, Any]) -> dict[str, Any]:
    given: dict[str, Any] = parse_input(text, dict[str, Any])
    if fields and (unknown := given.keys() - fields.keys()):
        problem = f"The input has the field {clip(min(unknown))}"
        raise PublicError(f"{problem}, but this graph takes only {', '.join(fields)}.")
    for name, hint in fields.items():
        if name in given and any(map(is_storable_class, (hint, *get_args(hint)))):
            given[name] = parse_input(json.dumps(given[name]), hint)
    return given


def _for_entrypoint(graph: Any, leg: Leg) -> Any:
    function = function_of(next(iter(graph.nodes.values())))
    first = next(iter(inspect.signature(function).parameters))
    hint = get_type_hints(function).get(first, str)
    if first == "messages" or "Message" in str(hint):
        return list(to_messages(leg.messages))
    return leg.text if hint in (str, Any) else parse_input(leg.text, hint)
