"""The kinds of class that can be stored: their names, and how instances come apart and together.

No constructor or validator runs when an instance is rebuilt: it ran when the value was made, and
running it again could change the value.
"""

from __future__ import annotations

import copy
import dataclasses
import inspect
from collections import deque
from collections.abc import Callable
from enum import Enum
from functools import cached_property, partial
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from pathlib import PurePath
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

from pydantic import AnyUrl, BaseModel
from pydantic_core import PydanticUndefined

from .annotations import per_class

Kind = Literal["enum", "model", "dataclass", "named tuple", "text"]
State = dict[str, Any]
"""An instance's "fields", and whichever of "unset", "extra", "private" and "attributes" it has."""

REQUIRED: Any = dataclasses.MISSING

# `str()` of these says everything about them.
_TEXT = (PurePath, AnyUrl, IPv4Address, IPv6Address, IPv4Network, IPv6Network)
# A dataclass built on one of these keeps some of its value outside its attributes.
_OPAQUE = (dict, list, set, frozenset, tuple, deque, str, bytes, int, float, BaseException)


class Field(NamedTuple):
    default: Any = REQUIRED
    factory: Callable[..., Any] | None = None
    may_be_absent: bool = False

    @property
    def required(self) -> bool:
        return self.default is REQUIRED and self.factory is None and not self.may_be_absent


@per_class
def kind_of(cls: Any) -> Kind | None:
    if not isinstance(cls, type):
        return None
    if issubclass(cls, Enum):
        return "enum"
    if BaseModel in cls.__mro__:
        return "model"
    if issubclass(cls, _TEXT):
        return "text"
    if issubclass(cls, tuple) and hasattr(cls, "_field_defaults"):
        return "named tuple"
    if dataclasses.is_dataclass(cls) and not issubclass(cls, _OPAQUE):
        return "dataclass"
    return None


def generic_parts(cls: type) -> tuple[type, tuple[Any, ...]]:
    """`(Page, (int,))` for the model `Page[int]`, and `(cls, ())` for any other class."""
    generic = vars(cls).get("__pydantic_generic_metadata__")
    return (generic["origin"], generic["args"]) if generic and generic["origin"] else (cls, ())


def wire_name(annotation: Any, rename: Callable[[type], str | None] = lambda _: None) -> str:
    """The stored name of a class or a type argument. It never mentions a module."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return wire_name(arguments[0], rename)
    if origin in (Union, UnionType):
        return " | ".join(sorted(wire_name(each, rename) for each in arguments))
    if origin is Literal:
        return f"Literal{sorted(map(repr, arguments))}"
    if origin is None and isinstance(annotation, type):
        if given := rename(annotation):
            return given
        origin, arguments = generic_parts(annotation)
        if not arguments:
            name = vars(annotation).get("__wire_name__") or annotation.__name__
            return "None" if annotation is NoneType else str(name)
    if arguments:
        return f"{wire_name(origin, rename)}[{', '.join(wire_name(a, rename) for a in arguments)}]"
    return "..." if annotation is ... else str(getattr(annotation, "__name__", None))


@per_class
def fields_of(cls: Any) -> dict[str, Field]:
    kind = kind_of(cls)
    if kind == "model":
        return {name: _model_field(info) for name, info in cls.model_fields.items()}
    if kind == "named tuple":
        return {name: Field(cls._field_defaults.get(name, REQUIRED)) for name in cls._fields}
    fields = {}
    for field in dataclasses.fields(cls):
        factory: Any = None if field.default_factory is REQUIRED else field.default_factory
        if type(field.default).__name__ == "FieldInfo":  # In a pydantic dataclass.
            fields[field.name] = _model_field(field.default)
        else:
            fields[field.name] = Field(field.default, factory, may_be_absent=not field.init)
    return fields


def _model_field(info: Any) -> Field:
    default = REQUIRED if info.default is PydanticUndefined else info.default
    return Field(default, info.default_factory)


def take_apart(value: Any) -> State:
    cls = type(value)
    kind, fields = kind_of(cls), fields_of(cls)
    held = dict(getattr(value, "__dict__", ()))
    if kind == "named tuple":
        held.update(zip(fields, value, strict=True))
    elif kind == "dataclass" and isinstance(slots := object.__getstate__(value), tuple):
        held |= slots[1]
    state: State = {"fields": {}}
    for name, field in fields.items():
        if name in held:
            state["fields"][name] = held.pop(name)
        elif kind == "dataclass" and hasattr(value, name):  # A class's default, or a descriptor.
            state["fields"][name] = getattr(value, name)
        elif not field.may_be_absent:
            raise ValueError(f"its field {name!r} has no value")
    if kind == "model":
        if unset := [name for name in fields if name not in value.__pydantic_fields_set__]:
            state["unset"] = unset
        if value.__pydantic_extra__:
            state["extra"] = dict(value.__pydantic_extra__)
        if value.__pydantic_private__ is not None:
            state["private"] = value.__pydantic_private__
    if attributes := {name: each for name, each in held.items() if not _derived(cls, name)}:
        state["attributes"] = attributes
    return state


def _derived(cls: type, name: str) -> bool:
    return name == "__orig_class__" or isinstance(
        inspect.getattr_static(cls, name, None), cached_property
    )


def put_together(cls: Any, state: State) -> Any:
    """The inverse of `take_apart`. A new field takes its default; a removed one is dropped."""
    kind, stored = kind_of(cls), state["fields"]
    values = {}
    for name, field in fields_of(cls).items():
        if name in stored:
            values[name] = stored[name]
        elif field.required:
            raise ValueError(
                f"{cls.__name__} now requires the field {name!r}, which the stored value lacks; "
                "give the field a default"
            )
        elif kind == "model":
            info = cls.model_fields[name]
            values[name] = info.get_default(call_default_factory=True, validated_data=values)
        elif field.factory or field.default is not REQUIRED:
            values[name] = field.factory() if field.factory else copy.copy(field.default)
    if kind == "named tuple":
        instance = tuple.__new__(cls, values.values())
        values = {}
    else:
        instance = object.__new__(cls)
    put = partial(object.__setattr__, instance)
    values = {**state.get("attributes", {}), **values}
    if kind != "model":
        for name, value in values.items():
            if inspect.ismemberdescriptor(getattr(cls, name, None)):
                put(name, value)
            else:
                vars(instance)[name] = value
        return instance
    put("__dict__", values)
    extra = {**state.get("extra", {})}
    given = (stored.keys() & fields_of(cls).keys()).difference(state.get("unset", ()))
    put("__pydantic_fields_set__", given.union(extra))
    if not cls.__pydantic_root_model__:
        put(
            "__pydantic_extra__",
            extra if extra or cls.model_config.get("extra") == "allow" else None,
        )
    if not cls.__pydantic_root_model__ or cls.__private_attributes__:
        put("__pydantic_private__", _private(cls, state.get("private"), values))
    return instance


def _private(cls: Any, stored: State | None, values: State) -> State | None:
    if stored is None and not cls.__private_attributes__:
        return None
    private = {**(stored or {})}
    for name, attribute in cls.__private_attributes__.items():
        if name not in private:
            if (factory := attribute.default_factory) is not None:
                takes_data = getattr(attribute, "default_factory_takes_validated_data", False)
                private[name] = factory(values | private) if takes_data else factory()
            elif attribute.default is not PydanticUndefined:
                private[name] = copy.deepcopy(attribute.default)
    return private
