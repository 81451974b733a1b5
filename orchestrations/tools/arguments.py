"""A call's arguments, between the model that writes them and the tool that runs with them."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from rejoinder.engine import ToolCall

from ..schemas import unfenced
from .functions import Tool


def mended(arguments: str, schema: Mapping[str, Any]) -> str:
    """Undo a second JSON encoding, of the whole or of a value. All else stays as it was written."""
    text = unfenced(arguments).strip()
    if text in ("", "null", '""'):
        return "{}"
    value = _decoded(text)
    if isinstance(value, str) and isinstance(inner := _decoded(value), dict):
        text, value = value, inner
    if not isinstance(value, dict):
        return arguments.strip()
    properties, fixed = schema.get("properties") or {}, {}
    for name, given in value.items():
        misplaced = isinstance(given, str) and not _admits_text(properties.get(name), schema)
        if misplaced and isinstance(inner := _decoded(given), list | dict):
            fixed[name] = inner
    return json.dumps(value | fixed, ensure_ascii=False) if fixed else text


def _decoded(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _admits_text(schema: Any, root: Mapping[str, Any], depth: int = 0) -> bool:
    """False only if the schema surely takes no string."""
    if not isinstance(schema, Mapping) or depth > 8:
        return True
    if isinstance(reference := schema.get("$ref"), str):
        defined = root.get("$defs") or root.get("definitions") or {}
        return _admits_text(defined.get(reference.rpartition("/")[2]), root, depth + 1)
    if isinstance(choices := schema.get("anyOf") or schema.get("oneOf"), list):
        return any(_admits_text(choice, root, depth + 1) for choice in choices)
    kind = schema.get("type")
    return not isinstance(kind, str | list) or "string" in kind


def plain(arguments: dict[str, Any]) -> Any:
    return to_jsonable_python(arguments, fallback=str)


def as_routed(tool: Tool, call: ToolCall, routed: dict[str, Any] | None) -> dict[str, Any]:
    """A call's arguments as they were when it was routed, though a default has changed since."""
    arguments = tool.parse(call.arguments)
    if routed is None or (now := plain(arguments)) == routed:
        return arguments
    written = json.loads(unfenced(call.arguments))
    return tool.parse(json.dumps(_with_old_defaults(written, routed, now)))


def _with_old_defaults(written: Any, then: Any, now: Any) -> Any:
    """What the model wrote stays as it is: a validator need not take its own output."""
    if all(isinstance(value, dict) for value in (written, then, now)):
        changed = [key for key in then if key in now and then[key] != now[key]]
        return written | {
            key: _with_old_defaults(written.get(key, then[key]), then[key], now[key])
            for key in changed
        }
    if all(
        isinstance(value, list) and len(value) == len(written) for value in (written, then, now)
    ):
        return list(map(_with_old_defaults, written, then, now))
    return written
