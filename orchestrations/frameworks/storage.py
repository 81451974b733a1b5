"""A framework's objects as values that the engine's codec can store.

The codec stores dataclasses, models and enums of declared classes. A framework's state also holds
ordinary objects, such as its messages, and types, such as the type of an answer. Each of those is
swapped for `{"@": name, "v": data}` on its way in, and back on its way out. A dict that has such a
key of its own is wrapped too. A stored name only ever picks from the tables given here: nothing is
imported, and nothing is pickled.
"""

from __future__ import annotations

import copy
import dataclasses
import json
import operator
from collections import ChainMap, Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import reduce
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin
from uuid import UUID

from pydantic import BaseModel
from pydantic_core import to_json

from rejoinder.engine import CheckpointUnreadable, Message, NotStorable, clip

from .declared import is_storable_class

ATOMS = frozenset({NoneType, bool, int, float, str, bytes})
_SCALARS = (*ATOMS, date, datetime, time, timedelta, Decimal, UUID)
_TYPES = (*_SCALARS, list, tuple, set, frozenset, dict, object, Any, Sequence, Mapping)
_TAG, _TYPE, _DICT = "@", "type", "dict"


@dataclass(frozen=True)
class Form:
    """How to store the objects of one class: `take` gives data, from which `make` rebuilds one."""

    cls: type
    take: Callable[[Any], Any]
    make: Callable[[Any], Any]


def by_attributes(blank: Callable[[], Any], *dropped: str) -> Form:
    """The form of a plain class: those of its attributes that differ from a blank object's."""
    usual = vars(blank())

    def take(value: Any) -> dict[str, Any]:
        return {
            name: held
            for name, held in vars(value).items()
            if name not in dropped and not (name in usual and _same(held, usual[name]))
        }

    def make(data: dict[str, Any]) -> Any:
        value = blank()
        vars(value).update(data)
        return value

    return Form(type(blank()), take, make)


def of_plain_class(cls: type) -> Form:
    """The form of a class of the user's whose objects are all in their attributes."""
    return by_attributes(lambda: object.__new__(cls))


def _same(one: Any, other: Any) -> bool:
    return one is other or (type(one) is type(other) and bool(one == other))


_COLLECTIONS = (
    Form(OrderedDict, dict, OrderedDict),
    Form(Counter, dict, Counter),
    Form(ChainMap, dict, ChainMap),
    Form(deque, lambda value: [list(value), value.maxlen], lambda data: deque(*data)),
    Form(
        defaultdict,
        lambda value: [value.default_factory, dict(value)],
        lambda data: defaultdict(*data),
    ),
)


class Storage:
    """Swaps objects for one hosted workflow. `classes` are those that it declares, by name."""

    def __init__(self, forms: Iterable[Form], classes: Mapping[str, type]) -> None:
        self._forms = {form.cls: form for form in (*_COLLECTIONS, *forms)}
        self._forms_by_name = {cls.__name__: form for cls, form in self._forms.items()}
        self._types: dict[str, Any] = {
            **{cls.__name__: cls for cls in (*_TYPES, *self._forms)},
            "rejoinder.Message": Message,
            **classes,
        }
        self._type_names = {cls: name for name, cls in self._types.items()}

    def freeze(self, value: Any) -> Any:
        try:
            return self._freeze(value)
        except RecursionError:
            raise NotStorable("Cannot store a value that contains itself.") from None

    def _freeze(self, value: Any) -> Any:
        cls = type(value)
        if cls in ATOMS:
            return value
        if form := self._forms.get(cls):
            return {_TAG: cls.__name__, "v": self._freeze(form.take(value))}
        if cls is not dict and cls is not list and _is_type(value):
            return {_TAG: _TYPE, "v": self._spell(value)}
        frozen = _with_each(value, self._freeze)
        return {_TAG: _DICT, "v": frozen} if cls is dict and _TAG in value else frozen

    def thaw(self, value: Any) -> Any:
        if type(value) in ATOMS:
            return value
        if type(value) is not dict or _TAG not in value:
            return _with_each(value, self.thaw)
        name, data = value[_TAG], value["v"]
        if name == _TYPE:
            return self._read_type(data)
        if name == _DICT:
            return _with_each(data, self.thaw)
        if name not in self._forms_by_name:
            raise CheckpointUnreadable(f"A stored {clip(name)} is of no known class.")
        return self._forms_by_name[name].make(self.thaw(data))

    def is_data(self, value: Any) -> bool:
        """Whether it is a value through and through, with no live object such as a client in it."""
        classes = (type(each) for each in self._within(value) if not _is_type(each))
        return all(cls in self._type_names or is_storable_class(cls) for cls in classes)

    def can_store(self, value: Any) -> bool:
        """The same, and all of its classes are declared."""
        return all(type(each) in self._type_names for each in self._within(value))

    def is_foreign(self, value: Any) -> bool:
        """Whether there is anything in it to swap."""
        return any(type(each) in self._forms for each in self._within(value))

    def _within(self, value: Any) -> Iterator[Any]:
        """A value and all that it holds, at any depth."""
        inside, seen = [value], set()
        for each in inside:
            if id(each) not in seen:
                seen.add(id(each))
                yield each
                form = self._forms.get(type(each))
                _with_each([form.take(each)] if form else each, inside.append)

    def _spell(self, annotation: Any) -> Any:
        """A type as a name, or as a list of its origin and its arguments."""
        origin, arguments = get_origin(annotation), get_args(annotation)
        if origin is Annotated:
            return self._spell(arguments[0])
        if origin is Literal:
            return ["Literal", *arguments]
        if origin in (Union, UnionType):
            return ["Union", *map(self._spell, arguments)]
        if origin is not None:
            return [self._spell(origin), *map(self._spell, arguments)]
        if annotation is ...:
            return None
        if annotation not in self._type_names:
            name = getattr(annotation, "__name__", clip(annotation))
            raise NotStorable(f"Cannot store the type {name}. Use host(..., allow=[{name}]).")
        return self._type_names[annotation]

    def _read_type(self, spelled: Any) -> Any:
        match spelled:
            case None:
                return ...
            case ["Literal", *values]:
                return Literal[tuple(values)]
            case ["Union", *members]:
                return reduce(operator.or_, map(self._read_type, members))
            case [origin, *arguments]:
                return self._read_type(origin)[tuple(map(self._read_type, arguments))]
        if spelled not in self._types:
            raise CheckpointUnreadable(
                f"The stored type {clip(spelled)} is not known any more. If the class was "
                'renamed, use host(..., allow={"OldName": NewClass}).'
            )
        return self._types[spelled]


def _is_type(value: Any) -> bool:
    return isinstance(value, type) or get_origin(value) is not None


def _with_each(value: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of a container, with `change` applied to what it holds. Anything else is as it was."""
    cls = type(value)
    if cls is list:
        return [item if type(item) is str else change(item) for item in value]
    if cls is dict:
        return {key: item if type(item) is str else change(item) for key, item in value.items()}
    if cls is tuple:
        return tuple(map(change, value))
    if cls is Message:
        return value
    if isinstance(value, tuple) and hasattr(cls, "_make"):
        return cls._make(map(change, value))
    if isinstance(value, BaseModel):
        changed = value.model_copy()
        vars(changed).update({name: change(held) for name, held in vars(value).items()})
        return changed
    if dataclasses.is_dataclass(cls):
        changed = copy.copy(value)
        for field in dataclasses.fields(cls):
            if hasattr(value, field.name):
                object.__setattr__(changed, field.name, change(getattr(value, field.name)))
        return changed
    return value


def as_json(value: Any) -> Any:
    """Plain JSON values, to show to a person or a model. It cannot be read back."""

    def other(item: Any) -> Any:
        return item.to_dict() if hasattr(item, "to_dict") else str(item)

    return json.loads(to_json(value, fallback=other, bytes_mode="base64"))
