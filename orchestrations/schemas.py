"""Between Python's types and the JSON that models read and write."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Sequence
from types import UnionType
from typing import Annotated, Any, TypeGuard, Union, get_args, get_origin

from pydantic import TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_json

from rejoinder.engine import Message

_GOOGLE = re.compile(r"^(?:Args|Arguments|Parameters):\n((?:[ \t]+.*\n?)+)", re.MULTILINE)
_GOOGLE_ENTRY = re.compile(r"^([ \t]+)(\w+)(?: \(.*?\))?:(.*(?:\n\1[ \t]+.*)*)", re.MULTILINE)
_SPHINX = re.compile(r"^:param (?:[^:\n]* )?(\w+):(.*(?:\n[ \t]+.*)*)\n?", re.MULTILINE)


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def schema_of(adapter: TypeAdapter[Any]) -> dict[str, Any]:
    """A JSON Schema without the titles, which only repeat the names and cost tokens."""
    schema = adapter.json_schema(schema_generator=_Untitled)
    if "$ref" in schema:  # A recursive type; providers want the object itself at the top.
        schema |= schema["$defs"][schema.pop("$ref").rpartition("/")[2]]
    schema.pop("title", None)
    return schema


def unfenced(text: str) -> str:
    """What is in a code fence, even among prose, unless the text is JSON that merely quotes one."""
    start, end = text.find("```"), text.rfind("```")
    if start == end or text.lstrip().startswith(("{", "[", '"')):
        return text
    return text[start + 3 : end].removeprefix("json")


def read_json(adapter: TypeAdapter[Any], text: str) -> Any:
    """Parse what a model wrote, or raise a ValueError that it can learn from."""
    try:
        return adapter.validate_json(unfenced(text))
    except ValidationError as error:
        faults = [
            ": ".join(filter(None, [".".join(map(str, fault["loc"])), fault["msg"]]))
            for fault in error.errors()[:10]
        ]
        raise ValueError("; ".join(faults)) from None


def as_text(value: object) -> str:
    """Text as it is, anything else as JSON."""
    if isinstance(value, Message):
        return value.text
    if isinstance(value, str):
        return value
    if is_messages(value):
        return "\n\n".join(message.text for message in value)
    return to_json(value, fallback=str, bytes_mode="base64").decode()


def is_messages(value: object) -> TypeGuard[list[Message]]:
    return isinstance(value, list) and bool(value) and all(isinstance(m, Message) for m in value)


def as_input(value: object) -> list[Message]:
    """Whatever a caller passed, as messages: a graph's node may be handed any value."""
    if value is None or value == []:
        return []
    return value if is_messages(value) else [Message("user", as_text(value))]


def takes_text(annotation: Any) -> bool:
    """Whether a workflow with this input type takes text or messages, and not some other value."""
    if get_origin(annotation) in (Union, UnionType):
        return any(takes_text(member) for member in get_args(annotation))
    if get_origin(annotation) is Annotated:
        return takes_text(get_args(annotation)[0])
    return annotation in (str, Any, object, Message, list[Message], Sequence[Message])


def read_docstring(fn: Callable[..., Any]) -> tuple[str, dict[str, str]]:
    """A function's description, and its parameters' from `Args:` or `:param name:`."""
    text = inspect.getdoc(fn) or ""
    found = _SPHINX.findall(text)
    for section in _GOOGLE.findall(text):
        found += [(name, about) for _, name, about in _GOOGLE_ENTRY.findall(section)]
    description = _SPHINX.sub("", _GOOGLE.sub("", text)).strip()
    return description, {name: " ".join(about.split()) for name, about in found}
