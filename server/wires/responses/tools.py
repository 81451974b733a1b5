"""Custom tools and tools in a namespace, which agents know as plain function tools.

A request's `tool_forms` option says which of its functions stand for such a tool, so that a call
of one can be shown to the client as it was declared.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import orjson

from ...http.fields import array, identifier, mapping, optional, string
from ...ledger.format.items import Json

FORMS = "tool_forms"
CLIENT_TYPES = (None, "function", "custom", "namespace")
"""A tool of any other type is hosted: the provider would run it, and not the client."""

_TEXT_INPUT = {
    "type": "object",
    "properties": {"input": {"type": "string"}},
    "required": ["input"],
    "additionalProperties": False,
}


def flat_name(raw: Json, at: str) -> str:
    """The function's name for a tool, a call or a choice that may be in a namespace."""
    name = identifier(raw.get("name"), f"{at}.name")
    namespace = optional(string, raw.get("namespace"), f"{at}.namespace")
    return f"{namespace.rstrip('_')}__{name}" if namespace else name


def as_functions(raw: Any, at: str) -> Iterator[tuple[Any, str, Json | None]]:
    """Each function that a declared tool stands for, where it is, and its form if that is other."""
    if mapping(raw, at).get("type") != "namespace":
        yield _as_function(raw, at, {})
        return
    namespace = identifier(raw.get("name"), f"{at}.name")
    for index, inner in enumerate(array(raw.get("tools"), f"{at}.tools")):
        where = f"{at}.tools[{index}]"
        yield _as_function(mapping(inner, where), where, {"namespace": namespace})


def _as_function(tool: Json, at: str, within: Json) -> tuple[Json, str, Json | None]:
    is_custom = tool.get("type") == "custom"
    if not (is_custom or within):
        return tool, at, None
    function = tool | {"name": flat_name(tool | within, at)}
    form = {"name": tool["name"], **within}
    if is_custom:
        form["type"] = "custom_tool_call"
        function |= {"type": "function", "parameters": _TEXT_INPUT}
        function["description"] = _with_grammar(tool, at)
    return function, at, form


def _with_grammar(tool: Json, at: str) -> str:
    description = optional(string, tool.get("description"), f"{at}.description") or ""
    form = optional(mapping, tool.get("format"), f"{at}.format") or {}
    if grammar := optional(string, form.get("definition"), f"{at}.format.definition"):
        return f"{description}\n\nThe input must fit this grammar:\n{grammar}".strip()
    return description


def as_declared(listed: Json, options: Json) -> Json:
    """A listed output item, in the form of its tool if it is a call."""
    form = options[FORMS].get(listed.get("name")) if FORMS in options else None
    if form is None or listed["type"] != "function_call":
        return listed
    item: Json = listed | form
    if item["type"] == "custom_tool_call":
        item["input"] = _input_in(item.pop("arguments"))
    return item


def _input_in(arguments: str) -> str:
    """A model that ignores the schema and writes the input bare is understood too."""
    with suppress(orjson.JSONDecodeError):
        match orjson.loads(arguments):
            case {"input": str(text)}:
                return text
    return arguments
