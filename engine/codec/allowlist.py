"""Which classes a definition may store, and which class a stored name means.

The invariant: a class is written only if its name, looked up from nothing but the code and the
same hint, gives that class back.
"""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any, get_args
from uuid import UUID
from weakref import WeakSet, WeakValueDictionary

from ..errors import clip
from ..values.messages import Message, Part
from ..values.usage import Usage
from ..values.waits import Signed, Winner
from .annotations import classes_in, field_annotations, is_engine_class
from .classes import generic_parts, kind_of, wire_name
from .discovery import References

_BUILT_IN = {cls: f"rejoinder.{cls.__name__}" for cls in (Usage, Signed, Winner, *get_args(Part))}
_BUILT_IN_NAMES = {name: cls for cls, name in _BUILT_IN.items()}
_PLAIN = (bool, int, float, str, bytes, list, tuple, set, frozenset, dict, object, Any, Message)
_TYPE_ARGUMENTS: dict[str, Any] = {
    cls.__name__: cls for cls in (*_PLAIN, date, datetime, time, timedelta, Decimal, UUID)
}
_GENERIC_NAME = re.compile(r"(?!.*\b\d)[\w\[\], |.]{1,500}\]")
_HINTS_KEPT = 512


class Types:
    """The allowlist of one definition. Nothing is looked at until a value needs it."""

    def __init__(
        self,
        functions: Iterable[Callable[..., Any]] = (),
        allow: Iterable[Any] | Mapping[str, type] = (),
        parts: Callable[[], Iterable[Types]] = tuple,
    ) -> None:
        self._layers: tuple[_Definition, ...] = (_Definition(functions, allow, parts),)
        self._joined: WeakValueDictionary[object, Types] = WeakValueDictionary()

    def within(self, outer: Types) -> Types:
        """What a sub-workflow uses when called from `outer`: its own names first."""
        joined = self._joined.get(outer._layers)
        if joined is None:
            layers = tuple(dict.fromkeys(self._layers + outer._layers))
            if layers == outer._layers:
                return outer
            joined = self._joined[outer._layers] = Types()
            joined._layers = layers
        return joined

    def exceptions(self) -> Iterator[type[Exception]]:
        """The exception classes that the code refers to, nearest first."""
        for layer in self._layers:
            for definition in (layer, *layer.parts):
                yield from (c for c in definition.references.classes if issubclass(c, Exception))


class _Table:
    """Classes by wire name. A name with several is a clash."""

    def __init__(self, named: Iterable[tuple[type, str]]) -> None:
        self.names: dict[type, str] = {}
        self.classes: dict[str, list[type]] = {}
        for cls, name in dict.fromkeys(named):
            self.names.setdefault(cls, name)
            self.classes.setdefault(name, []).append(cls)

    def entries(self) -> Iterator[tuple[type, str]]:
        return ((cls, name) for name, classes in self.classes.items() for cls in classes)


class _Definition:
    def __init__(
        self,
        functions: Iterable[Callable[..., Any]],
        allow: Iterable[Any] | Mapping[str, type],
        parts: Callable[[], Iterable[Types]],
    ) -> None:
        self._functions, self._parts = tuple(functions), parts
        self._allow = list(allow.values() if isinstance(allow, Mapping) else allow)
        self._renamed = {c: name for name, c in allow.items()} if isinstance(allow, Mapping) else {}
        self._hints: dict[Any, _Table] = {}
        self.met: WeakSet[type] = WeakSet()
        """Classes seen in a hint or in stored data, which the code may now pass on."""
        self.sought: WeakSet[type] = WeakSet()

    @cached_property
    def references(self) -> References:
        return References(self._functions, Types)

    @cached_property
    def parts(self) -> list[_Definition]:
        """Every definition that this one can reach, however they call each other."""
        found, seen = [self], {self}
        for definition in found:
            for types in (*definition._parts(), *definition.references.parts):
                found += [layer for layer in types._layers if layer not in seen]
                seen.update(types._layers)
        return found[1:]

    @cached_property
    def declared(self) -> _Table:
        code = self.references
        requests = [cls for cls in code.classes if _answer_type(cls) is not None]
        return self._closure([self._allow, code.annotations, requests], code.unresolved)

    @cached_property
    def tables(self) -> tuple[_Table, _Table, _Table]:
        """What it declares, what its parts declare, and what any of them merely refers to."""
        theirs = _Table(entry for part in self.parts for entry in part.declared.entries())
        referred = [cls for each in (self, *self.parts) for cls in each.references.classes]
        return self.declared, theirs, self._closure(referred)

    def hinted(self, hint: Any) -> _Table:
        try:
            return self._hints[hint]
        except TypeError:
            return self._closure(hint)
        except KeyError:
            if len(self._hints) >= _HINTS_KEPT:
                self._hints.clear()
            return self._hints.setdefault(hint, self._closure(hint))

    def refresh(self) -> None:
        """Take in subclasses that were defined since the tables were made."""
        for definition in (self, *self.parts):
            definition._hints.clear()
            vars(definition).pop("declared", None)
            vars(definition).pop("tables", None)

    def _closure(self, annotation: Any, unresolved: Iterable[str] = ()) -> _Table:
        """The classes in an annotation, in their fields, and below them."""
        referred = self.references.classes

        def with_guesses(annotations: Any, names: Iterable[str]) -> list[type]:
            # A quoted local class that one function cannot see may be in another's closure.
            return [*classes_in(annotations), *(c for c in referred if c.__name__ in names)]

        todo = with_guesses(annotation, unresolved)
        mentioned, seen = set(todo), set()
        while todo:
            cls = todo.pop()
            origin, arguments = generic_parts(cls)
            typed_dict = issubclass(cls, dict) and hasattr(cls, "__required_keys__")
            if cls in seen or cls in _BUILT_IN or cls is Message:
                continue
            inner = [*classes_in(arguments), *classes_in(_answer_type(cls))]
            if (kind_of(cls) or typed_dict) and not _is_root(origin):
                seen.add(cls)
                fields, missing = field_annotations(cls)
                inner += (origin, *with_guesses(list(fields.values()), missing))
                todo += [
                    sub for sub in _subclasses(cls) if not self.references.made_by_running(sub)
                ]
            inner = [each for each in inner if each is not cls]
            mentioned.update(inner)
            todo += inner
        table = _Table((cls, wire_name(cls, self._renamed.get)) for cls in seen if kind_of(cls))
        # Python keeps a subclass listed after its module was reloaded or its function returned.
        for name, classes in table.classes.items():
            if len(classes) > 1:
                meant = [cls for cls in classes if cls in mentioned or cls in referred]
                table.classes[name] = meant or [c for c in classes if _is_current(c)] or classes
        return table


def _answer_type(cls: type) -> Any:
    return getattr(cls, "__answer_type__", None) if kind_of(cls) == "model" else None


def _is_root(cls: type) -> bool:
    """Whether declaring it would declare every model, enum or request in the process."""
    base_module = cls.__module__ in ("enum", "pydantic.main", "pydantic.root_model")
    # `create_model` may also leave pydantic's name on a class.
    bare = base_module and cls.__name__ in vars(sys.modules[cls.__module__])
    return bare or is_engine_class(cls, "Request")


def _subclasses(cls: Any) -> Iterator[type]:
    for subclass in cls.__subclasses__():
        if generic_parts(subclass)[1]:  # `Page[int]` exists only once somebody has written it.
            yield from _subclasses(subclass)
        elif "__slots__" in vars(subclass) or not _replaced_by_slots(subclass, cls):
            yield subclass


def _replaced_by_slots(cls: type, base: Any) -> bool:
    """`dataclass(slots=True)` makes a second class, and the first lingers until it is collected."""
    fields = vars(cls).get("__dataclass_fields__")
    others = (vars(other) for other in base.__subclasses__() if other is not cls)
    return fields is not None and any(o.get("__dataclass_fields__") is fields for o in others)


def _is_current(cls: type) -> bool:
    return find_loaded(cls.__module__, cls.__qualname__) is cls


def find_loaded(module: str, qualified_name: str) -> Any:
    """What a module that is already loaded holds under a name, or None. Nothing is imported."""
    found: Any = sys.modules.get(module)
    for name in qualified_name.split("."):
        found = getattr(found, "__dict__", {}).get(name)
    return found


class NotAllowed(Exception):
    """The reason why a class or a name is outside the allowlist."""


class Lookup:
    """The allowlist as one call sees it: the definition's, and the call's own annotation."""

    def __init__(self, types: Types, hint: Any) -> None:
        self._layers, self._hint = types._layers, hint
        self._hinted = self._layers[0].hinted(hint)
        self._written: dict[type, str] = {}
        self._read: dict[str, type] = {}

    def declared_name(self, cls: type) -> str | None:
        """The name of a class that annotations declare, whatever this process has done so far."""
        if cls in _BUILT_IN:
            return _BUILT_IN[cls]
        tables = self._declaring()
        for table in tables:
            if cls in table.names:
                return table.names[cls]
        # It may be a subclass that was defined after the tables were made.
        sought = self._layers[0].sought
        if cls not in sought and any(base in t.names for base in cls.__mro__ for t in tables):
            sought.add(cls)
            self._refresh()
            return self.declared_name(cls)
        return None

    def _declaring(self) -> list[_Table]:
        return [*(table for layer in self._layers for table in layer.tables[:2]), self._hinted]

    def name_for_writing(self, cls: type) -> str:
        if cls not in self._written:
            name = self._allowed_name(cls)
            meant = self._candidates(name)
            if self._hinted.classes.get(name):
                own = self._layers[0].declared.classes.get(name, ())
                meant = meant + [other for other in own if _place(other) != _place(cls)]
            if other := next((each for each in meant if each is not cls), None):
                raise NotAllowed(_clash(name, cls, other))
            if not meant:
                raise NotAllowed(f"no annotation declares {name}. {_how_to_allow(name)}")
            self._written[cls] = name
        return self._written[cls]

    def _allowed_name(self, cls: type) -> str:
        origin, arguments = generic_parts(cls)
        if cls in self._hinted.names:
            self._meet(self._hinted.names)
        if arguments and not any(cls in table.names for table in self._declaring()):
            self.name_for_writing(origin)
            return wire_name(cls, lambda each: None if each is cls else self._argument_name(each))
        if name := self.declared_name(cls):
            return name
        for layer in self._layers:
            if cls in layer.tables[2].names and any(cls in each.met for each in self._layers):
                return layer.tables[2].names[cls]
        raise NotAllowed(f"no annotation declares it. {_how_to_allow(cls.__name__)}")

    def _argument_name(self, cls: type) -> str | None:
        plain = cls is Message or not kind_of(cls)
        return None if plain else self.name_for_writing(cls)

    def class_for_reading(self, name: str) -> type:
        if name not in self._read:
            if not (found := self._candidates(name)):
                self._refresh()
                found = self._candidates(name)
            if not found:
                raise NotAllowed(
                    f"it holds a {clip(name)}, and the workflow declares no class of that name. If "
                    f"the class was renamed, use @workflow(allow={{{clip(name)}: NewClass}})"
                )
            if len(found) > 1:
                raise NotAllowed(_clash(name, *found[:2]))
            self._meet(self._hinted.names if found[0] in self._hinted.names else found)
            self._read[name] = found[0]
        return self._read[name]

    def _tables(self) -> Iterator[_Table]:
        yield self._hinted
        for layer in self._layers:
            yield from layer.tables

    def _candidates(self, name: str) -> list[type]:
        if name in _BUILT_IN_NAMES:
            return [_BUILT_IN_NAMES[name]]
        for table in self._tables():
            if name in table.classes:
                return table.classes[name]
        if _GENERIC_NAME.fullmatch(name):
            try:
                model = self._parametrise(ast.parse(name, mode="eval").body)
            except Exception:  # Whatever is wrong with it, it names no class.
                return []
            return [model] if isinstance(model, type) and kind_of(model) == "model" else []
        return []

    def _parametrise(self, node: ast.expr) -> Any:
        """Read a name such as `Page[list[int]]`, which no annotation spells out. Nothing is run."""
        match node:
            case ast.Constant(value) if value is None or value is ...:
                return value
            case ast.Name() | ast.Attribute():
                name = ast.unparse(node)
                [found] = self._candidates(name) or [_TYPE_ARGUMENTS[name]]
                return found
            case ast.Tuple(items):
                return tuple(map(self._parametrise, items))
            case ast.BinOp(left, ast.BitOr(), right):
                return self._parametrise(left) | self._parametrise(right)
            case ast.Subscript(generic, arguments):
                return self._parametrise(generic)[self._parametrise(arguments)]
        raise ValueError("not a type")

    def _meet(self, classes: Iterable[type]) -> None:
        for layer in self._layers:
            for cls in classes:
                if cls not in layer.met:
                    layer.met.add(cls)

    def _refresh(self) -> None:
        for layer in self._layers:
            layer.refresh()
        self._hinted = self._layers[0].hinted(self._hint)


def _place(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def _clash(name: str, one: type, other: type) -> str:
    return (
        f"two classes have the wire name {name!r}: {_place(one)} and {_place(other)}. "
        'Rename one, or give it another with @workflow(allow={"name": TheClass})'
    )


def _how_to_allow(name: str) -> str:
    return f"Name it in the annotation of a step or a workflow, or use @workflow(allow=[{name}])"
