"""Short hashes that tell whether replayed code makes the call that was recorded.

They are stored, so they may depend only on the value and the code: never on the process, on where
a class lives, or on a field that was left at its default.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from enum import Enum
from functools import lru_cache
from hashlib import blake2b
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from ..values.messages import Message, Transcript
from .allowlist import NotAllowed, Types
from .annotations import alias_target, field_annotations, per_annotation
from .classes import (
    REQUIRED,
    Field,
    State,
    fields_of,
    generic_parts,
    kind_of,
    take_apart,
    wire_name,
)
from .envelope import Json
from .values import Encoder, Refused, canonical

_CONSTRAINTS = ("gt", "ge", "lt", "le", "multiple_of", "min_length", "max_length", "pattern")


def fingerprint(
    values: Sequence[Any], types: Types, transcript: Transcript, hints: tuple[Any, ...] = ()
) -> str:
    """Sixteen hex digits. A value that the codec refuses counts by its type's name."""
    forms = []
    for value in values:
        kind = type(value)
        if (kind is str and value.isascii()) or (kind is int and -(2**63) <= value < 2**63):
            forms.append(value)
            continue
        try:
            forms.append(_Essence(types, transcript, hints).write(value, 0))
        except Exception:  # A refusal, or whatever a live object's own code raises.
            forms.append({"$": "refused", "v": generic_parts(kind)[0].__name__})
    return blake2b(canonical(forms), digest_size=8).hexdigest()


class _Essence(Encoder):
    """The stored form, less whatever may differ between two equal calls."""

    __slots__ = ()

    def _float(self, value: float) -> Json:
        return {"$": "float", "v": value.hex()}  # JSON libraries change how they spell floats.

    def _ordinary(self, value: Any, depth: int) -> Json:
        return None  # Stored fingerprints count these by their type's name.

    def _name(self, cls: type) -> str:
        if name := self.lookup.declared_name(generic_parts(cls)[0]):
            return name
        raise NotAllowed

    def _pairs(self, values: dict[Any, Any], depth: int) -> list[Json]:
        return sorted(super()._pairs(values, depth), key=canonical)

    def _state(self, value: Any) -> State:
        state, fields = take_apart(value), fields_of(type(value))
        unset = state.get("unset", ())
        given = {
            name: each
            for name, each in state["fields"].items()
            if not self._is_default(each, fields[name], name in unset)
        }
        return {"fields": given} | ({"extra": state["extra"]} if "extra" in state else {})

    def _is_default(self, value: Any, field: Field, unset: bool) -> bool:
        mutable = type(value) in (list, dict, set) or kind_of(type(value)) in ("model", "dataclass")
        if unset and not mutable:
            return True
        default = field.default
        # A factory of anything but a container may give the time or a random id.
        if field.factory and (mutable or type(value) in (tuple, frozenset)):
            default = _made_by(field.factory)
        if default is REQUIRED or type(default) is not type(value):
            return False
        if mutable and not unset and value != default:  # Spares writing a large value twice.
            return False
        try:
            return canonical(self.write(value, 0)) == canonical(self.write(default, 0))
        except Refused:
            return False


@lru_cache(1024)
def _made_by(factory: Any) -> Any:
    try:
        return factory()
    except TypeError:  # It wants the model's other fields.
        return REQUIRED


@per_annotation
def schema_fingerprint(annotation: Any) -> str:
    """Sixteen hex digits for what an answer must look like."""
    return blake2b(canonical(_shape(annotation, ())), digest_size=8).hexdigest()


def _shape(annotation: Any, around: tuple[Any, ...]) -> Json:
    """From the annotation, not its JSON Schema, which changes with pydantic's releases."""
    if annotation in around:
        return ["enclosing", around.index(annotation)]
    if (target := alias_target(annotation)) is not annotation:
        return _shape(target, (*around, annotation))
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        shape, limits = _shape(arguments[0], around), sorted(_limits(arguments[1:]))
        return ["limited", shape, limits] if limits else shape
    if origin is Literal:
        return _one_of(arguments)
    if origin in (Union, UnionType):
        return ["any of", sorted((_shape(each, around) for each in arguments), key=canonical)]
    if origin is not None:
        return [_shape(origin, around), *(_shape(each, around) for each in arguments)]
    if not isinstance(annotation, type) or annotation is Message:
        return wire_name(annotation)
    if issubclass(annotation, Enum):
        return _one_of(list(annotation))
    required = getattr(annotation, "__required_keys__", None)
    if kind_of(annotation) in ("model", "dataclass", "named tuple"):
        required = [name for name, field in fields_of(annotation).items() if field.required]
    if required is None:
        return wire_name(annotation)
    hints, _ = field_annotations(annotation)
    return {name: _shape(hints.get(name, Any), (*around, annotation)) for name in required}


def _one_of(choices: Sequence[Any]) -> Json:
    def spell(choice: Any) -> str:
        value = choice.value if isinstance(choice, Enum) else choice
        return ascii(value) if isinstance(value, str | int | float | bytes | None) else choice.name

    return ["one of", sorted(map(spell, choices))]


def _limits(metadata: Sequence[Any]) -> Iterator[str]:
    for item in metadata:
        yield from _limits(getattr(item, "metadata", ()))
        for name in _CONSTRAINTS:
            if (limit := getattr(item, name, None)) is not None:
                yield f"{name}={getattr(limit, 'pattern', limit)!a}"
