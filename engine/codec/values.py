"""Values to JSON trees and back.

What JSON can say exactly is stored as it is. Anything else is an object with the key "$", its tag,
and a payload under "v". A dict that has such a key of its own is tagged too, and so stays data.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace
from enum import Flag
from math import isfinite
from typing import Any

import orjson

from ..errors import CheckpointUnreadable, NotStorable, clip
from ..values.messages import (
    Message,
    OpenTranscript,
    RedactedTranscript,
    Transcript,
    dump_message,
    load_message,
)
from .allowlist import Lookup, NotAllowed, Types
from .classes import State, kind_of, put_together, take_apart
from .envelope import Json
from .ordinary import DICTS, dict_name, plain_scalar
from .scalars import READERS, WRITERS

MAX_DEPTH = 244
"""Levels of JSON. orjson writes 254, and what holds the value needs a few."""

_TRANSCRIPTS = (Transcript, OpenTranscript, RedactedTranscript)
_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}


def encode(
    value: Any, types: Types, transcript: Transcript, hint: Any = None, *, where: str
) -> Json:
    """The stored form of a value. `where` names the value in a `NotStorable`."""
    kind = type(value)
    if kind is str:
        if value.isascii():
            return value
    elif kind is int:
        if -(2**63) <= value < 2**63:
            return value
    elif value is None or kind is bool or (kind is float and isfinite(value)):
        return value
    try:
        return Encoder(types, transcript, hint).write(value, 0)
    except Refused as refused:
        raise NotStorable(f"Cannot store {where}: {refused.describe()}.") from None
    except RecursionError:
        raise NotStorable(f"Cannot store {where}: it is nested too deeply.") from None


def decode(data: Json, types: Types, transcript: Transcript, hint: Any = None) -> Any:
    """A value equal to the one that was encoded, sharing nothing mutable with `data`."""
    if type(data) in _LEAVES:
        return data
    try:
        return _Decoder(types, transcript, hint).read(data)
    except NotAllowed as reason:
        raise CheckpointUnreadable(f"A stored value cannot be read: {reason}.") from None
    except Exception as error:  # Any constructor may be handed anything by damaged data.
        cause = f"{type(error).__name__}: {str(error)[:300]}"
        raise CheckpointUnreadable(f"A stored value cannot be read ({cause}).") from error


def refers_to(data: Json, positions: Collection[int]) -> bool:
    """Whether decoding this stored value gives access to a message at one of these positions."""
    todo, first = [data], min(positions)
    for each in todo:
        if type(each) is list:
            todo += each
        elif type(each) is dict:
            tag, payload = each.get("$"), each.get("v")
            if type(payload) is int and (
                (tag == "at" and payload in positions) or (tag == "upto" and payload > first)
            ):
                return True
            todo += each.values()
    return False


_LEAVES = frozenset({type(None), bool, int, float, str})


class Refused(Exception):
    """Gathers the path to a value that cannot be stored, on its way out of the containers."""

    def __init__(self, value: Any, reason: str) -> None:
        self.kind, self.reason = type(value).__name__, reason
        self.path: list[str] = []

    def at(self, step: str) -> Refused:
        self.path.append(step)
        return self

    def describe(self) -> str:
        steps = self.path[::-1]
        path = "".join(steps if len(steps) <= 12 else [*steps[:12], "…"])
        return f"{'value' + path if path else 'it'} is of type {self.kind}, and {self.reason}"


def _is_text(text: str) -> bool:
    """Whether it has no lone surrogate."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def canonical(tree: Json) -> bytes:
    return orjson.dumps(tree, option=orjson.OPT_SORT_KEYS)


class _Coder:
    __slots__ = ("_hint", "_lookup", "_transcript", "_types")

    def __init__(self, types: Types, transcript: Transcript, hint: Any) -> None:
        self._types, self._transcript, self._hint = types, transcript, hint
        self._lookup: Lookup | None = None

    @property
    def lookup(self) -> Lookup:
        if self._lookup is None:
            self._lookup = Lookup(self._types, self._hint)
        return self._lookup


class Encoder(_Coder):
    __slots__ = ()

    def write(self, value: Any, depth: int) -> Json:
        """`depth` counts the JSON containers around the result."""
        kind = type(value)
        if kind is str:
            if value.isascii() or _is_text(value):
                return value
        elif kind is int:
            if -(2**63) <= value < 2**63:
                return value
        elif value is None or kind is bool:
            return value
        elif kind is float:
            return self._float(value)
        if depth + 3 > MAX_DEPTH:  # No form opens more than three levels before it comes back here.
            raise Refused(value, "it contains itself or is nested too deeply")
        if kind is list:
            return self._items(value, depth + 1)
        if kind is dict:
            for key in value:
                if type(key) is not str or key == "$" or not (key.isascii() or _is_text(key)):
                    return {"$": "dict", "v": self._pairs(value, depth + 3)}
            return self._entries(value, depth + 1, "[{}]")
        if kind is tuple:
            return {"$": "tuple", "v": self._items(value, depth + 2)}
        if kind is set or kind is frozenset:
            return {"$": kind.__name__, "v": sorted(self._items(value, depth + 2), key=canonical)}
        try:
            return self._other(value, kind, depth)
        except (NotAllowed, ValueError) as reason:
            raise Refused(value, str(reason)) from None

    def _other(self, value: Any, cls: Any, depth: int) -> Json:
        if cls is Message:
            if self._transcript.has(value):
                at = {"$": "at", "v": value.position}
                same = value.said == self._transcript[value.position].said
                return at if same else at | {"said": value.said}
            return {"$": "message", "v": self.write(_dump_exactly(value), depth + 1)}
        if cls in _TRANSCRIPTS:
            if self._transcript.starts_with(value):
                return {"$": "upto", "v": len(value)}
            return {"$": "transcript", "v": self._items(value, depth + 2)}
        if cls in WRITERS:
            tag, write = WRITERS[cls]
            return {"$": tag, "v": write(value)}
        kind = kind_of(cls)
        if kind is None:
            if (ordinary := self._ordinary(value, depth)) is not None:
                return ordinary
            raise ValueError(
                "only plain values, pydantic models, dataclasses, enums and named tuples can be "
                "stored. Convert it to one of those, or keep a live object in ctx.deps"
            )
        name = self._name(cls)
        if kind == "enum":
            if not isinstance(value, Flag) and cls.__members__.get(value.name) is not value:
                raise ValueError("it is not one of that enum's named members")
            member = value.value if isinstance(value, Flag) else value.name
            return {"$": "enum", "type": name, "v": self.write(member, depth + 1)}
        if kind == "text":
            if cls(str(value)) != value:
                raise ValueError("its text does not make an equal value")
            return {"$": "text", "type": name, "v": self.write(str(value), depth + 1)}
        state = self._state(value)
        tree = {"$": "object", "type": name, "v": self._entries(state.pop("fields"), depth + 2)}
        return tree | self._entries(state, depth + 1, ".<{}>") if state else tree

    def _ordinary(self, value: Any, depth: int) -> Json:
        """The stored form of a kind of dict, text or number that libraries return, or None."""
        if (name := dict_name(value)) is not None:
            return {"$": "dict", "kind": name, "v": self._pairs(value, depth + 3)}
        plain = plain_scalar(value)
        return None if plain is None else self.write(plain, depth)

    def _float(self, value: float) -> Json:
        return value if isfinite(value) else {"$": "float", "v": value.hex()}

    def _name(self, cls: type) -> str:
        return self.lookup.name_for_writing(cls)

    def _state(self, value: Any) -> State:
        return take_apart(value)

    def _items(self, values: Iterable[Any], depth: int) -> list[Json]:
        tree: list[Json] = []
        try:
            for value in values:
                tree.append(self.write(value, depth))
        except Refused as refused:
            raise refused.at(f"[{len(tree)}]") from None
        return tree

    def _entries(self, values: dict[str, Any], depth: int, step: str = ".{}") -> dict[str, Json]:
        tree = {}
        for key, value in values.items():
            try:
                tree[key] = self.write(value, depth)
            except Refused as refused:
                raise refused.at(step.format(clip(key) if step == "[{}]" else key)) from None
        return tree

    def _pairs(self, values: dict[Any, Any], depth: int) -> list[Json]:
        tree = []
        for key, value in values.items():
            try:
                stored = self.write(key, depth)
            except Refused as refused:
                raise refused.at(".<key>") from None
            try:
                tree.append([stored, self.write(value, depth)])
            except Refused as refused:
                raise refused.at(f"[{clip(stored)}]") from None
        return tree


def _dump_exactly(message: Message) -> dict[str, Any]:
    try:
        data = dump_message(message)
        if load_message(data) == message:
            return data
    except (KeyError, TypeError):
        pass
    raise ValueError("its author is empty, or one of its parts is not a plain content part")


class _Decoder(_Coder):
    __slots__ = ()

    def read(self, data: Json) -> Any:
        kind = type(data)
        if kind is list:
            return [each if type(each) in _LEAVES else self.read(each) for each in data]
        if kind is not dict:
            if kind not in _LEAVES:
                raise TypeError(f"{kind.__name__} is not JSON")
            return data
        if "$" not in data:
            return {k: v if type(v) in _LEAVES else self.read(v) for k, v in data.items()}
        tag, payload = data["$"], data["v"]
        if tag == "at" and type(payload) is int and 0 <= payload < len(self._transcript):
            message = self._transcript[payload]
            return replace(message, said=data["said"] is True) if "said" in data else message
        if tag == "upto" and type(payload) is int and 0 <= payload <= len(self._transcript):
            return self._transcript.upto(payload)
        if tag in ("at", "upto"):
            raise ValueError(f"it refers to message {clip(payload)} of {len(self._transcript)}")
        if tag in ("object", "enum", "text"):
            return self._instance(data)
        if tag in READERS and type(payload) is READERS[tag][0]:
            return READERS[tag][1](payload)
        if tag == "message":
            return load_message(self.read(payload))
        if type(payload) is list:
            items = self.read(payload)
            if tag in _COLLECTIONS:
                return _COLLECTIONS[tag](items)
            if tag == "dict" and all(type(pair) is list for pair in items):
                return DICTS[data.get("kind", "dict")](dict(items))
            if tag == "transcript" and all(type(item) is Message for item in items):
                return Transcript(items)
        raise ValueError(f"the tag {clip(tag)} is unknown, or its payload is malformed")

    def _instance(self, data: Json) -> Any:
        cls: Any = self.lookup.class_for_reading(data["type"])
        tag, kind = data["$"], kind_of(cls)
        if tag != (kind if kind in ("enum", "text") else "object"):
            raise ValueError(f"{cls.__name__} was another kind of class when it was stored")
        payload = self.read(data["v"])
        if tag == "enum":
            if issubclass(cls, Flag):
                return cls(payload)
            if payload not in cls.__members__:
                raise ValueError(f"{cls.__name__} no longer has the member {clip(payload)}")
            return cls.__members__[payload]
        if type(payload) is not (str if tag == "text" else dict):
            raise ValueError(f"the payload of a {cls.__name__} is malformed")
        if tag == "text":
            return cls(payload)
        state = {
            key: self.read(each) for key, each in data.items() if key not in ("$", "type", "v")
        }
        return put_together(cls, state | {"fields": payload})
