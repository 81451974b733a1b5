"""Values as a client sees them: ordinary JSON, with no tags and no way back."""

from __future__ import annotations

import json
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import fields
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from math import isfinite
from typing import Any
from uuid import UUID

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from ..codec import Json
from ..codec.classes import kind_of, take_apart
from ..codec.values import MAX_DEPTH
from ..errors import NotStorable, clip
from ..values.messages import Message, Transcript

_MESSAGE_FIELDS = {field.name for field in fields(Message)}


def to_plain(value: Any) -> Json:
    """A tree that any JSON library can write. An integer beyond 64 bits becomes text."""
    return _show(value, 63)


def to_json_text(value: Any) -> str:
    # Python refuses to print an integer of more than 4,300 digits.
    return json.dumps(_show(value, 14_000), ensure_ascii=False)


def _show(value: Any, bits: int) -> Json:
    try:
        return _plain(value, bits, 0)
    except RecursionError:
        raise NotStorable(
            "Cannot show a value as JSON: it contains itself or is nested too deeply."
        ) from None


def _plain(value: Any, bits: int, depth: int) -> Json:
    if depth >= MAX_DEPTH:
        raise RecursionError
    if isinstance(value, Enum):
        return _plain(value.value, bits, depth)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return _whole_characters(value)
    if isinstance(value, int):
        return int(value) if value.bit_length() <= bits else str(Decimal(value))
    if isinstance(value, float):
        return float(value) if isfinite(value) else json.dumps(value)
    if isinstance(value, Message):
        value = {"role": value.role, "text": value.text, "author": value.author}
    elif isinstance(value, BaseModel):
        return _plain(_dump(value), bits, depth)
    elif kind_of(type(value)) == "dataclass":
        value = take_apart(value)["fields"]
    if isinstance(value, Mapping):
        return _object(value, bits, depth + 1)
    if isinstance(value, list | tuple | Transcript | set | frozenset):
        items = [_plain(each, bits, depth + 1) for each in value]
        return sorted(items, key=_order) if isinstance(value, set | frozenset) else items
    if isinstance(value, bytes):
        return b64encode(value).decode()
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return to_jsonable_python(value)
    if isinstance(value, Decimal | UUID) or kind_of(type(value)) == "text":
        return _whole_characters(str(value))
    raise NotStorable(
        f"Cannot show a value of type {type(value).__name__} as JSON. "
        "Convert it to plain values, a dataclass or a pydantic model."
    )


def _dump(model: BaseModel) -> Any:
    """By pydantic, so that the model's own serializers and excluded fields are respected."""
    try:
        return model.model_dump(mode="json", warnings=False)
    except (ValueError, TypeError):  # Bytes that are not text, or half a surrogate pair.
        pass
    try:
        return model.model_dump(warnings=False)
    except (ValueError, TypeError) as error:
        raise NotStorable(f"Cannot show a {type(model).__name__} as JSON: {error}.") from error


def _object(value: Mapping[Any, Any], bits: int, depth: int) -> Json:
    if value.keys() == _MESSAGE_FIELDS and isinstance(value["content"], list | tuple):
        # A message inside a model, which pydantic dumped as it would any dataclass.
        text = "".join(str(p.get("text", "")) for p in value["content"] if isinstance(p, dict))
        value = {"role": value["role"], "text": text, "author": value["author"]}
    shown = {}
    for key, each in value.items():
        name = _plain(key, bits, depth)
        name = name if isinstance(name, str) else json.dumps(name, ensure_ascii=False)
        if name in shown:
            raise NotStorable(f"Cannot show a dict as JSON: two keys both read {clip(name)}.")
        shown[name] = _plain(each, bits, depth)
    return shown


def _order(item: Json) -> tuple[int, Any]:
    return (0, item) if isinstance(item, int | float) else (1, json.dumps(item))


def _whole_characters(text: str) -> str:
    if text.isascii():
        return str.__str__(text)
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
