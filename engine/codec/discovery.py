"""What a definition's code refers to, found without running any of it.

A new process must read a stored value before any step has run in it, so nothing here may depend
on what has been called. No property, `__getattr__` or lazy import is triggered.
"""

from __future__ import annotations

import dis
import inspect
import sys
import sysconfig
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial, partialmethod
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, get_origin

from .annotations import classes_in, closure_of, function_annotations
from .classes import kind_of

_SMALL = 256
_ATOMS = {type(None), bool, int, float, str, bytes}
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_IMPORT = dis.opmap["IMPORT_NAME"]


class References:
    """A walk from some functions through globals, closures, defaults and attributes."""

    def __init__(self, roots: Iterable[Any], part_type: type) -> None:
        self.annotations: list[Any] = []
        self.unresolved: set[str] = set()
        self.classes: dict[type, None] = {}
        self.parts: list[Any] = []
        self._part_type = part_type
        self._bodies: set[tuple[str, str]] = set()
        self._late_imports: set[str] = set()
        self._todo = list(roots)
        self._packages = {_package(_innermost(root)) for root in self._todo} | {"rejoinder"}
        # Any attribute name in any code may be meant for any object, such as a method's `self`.
        self._names = {"__call__", "__init__", "__wrapped__"}
        self._owners: list[tuple[Any, Mapping[str, Any], set[str]]] = []
        seen: dict[int, Any] = {}
        while self._todo:
            while self._todo:
                item = self._todo.pop()
                if type(item) not in _ATOMS and id(item) not in seen:
                    seen[id(item)] = item
                    self._visit(item)
            self._follow_attributes()
        self._owners.clear()

    def made_by_running(self, cls: type) -> bool:
        """Whether a class exists only once this code has run, and so not in a new process."""
        maker, local, _ = cls.__qualname__.rpartition(".<locals>.")
        made_here = bool(local) and (cls.__module__, maker) in self._bodies
        return cls not in self.classes and (made_here or cls.__module__ in self._late_imports)

    def _visit(self, item: Any) -> None:
        kind = type(item)  # Unlike `isinstance`, this does not wake a lazy proxy.
        if kind is FunctionType:
            self._function(item)
        elif kind is MethodType:
            self._todo += (item.__func__, item.__self__)
        elif kind in (staticmethod, classmethod):
            self._todo.append(item.__func__)
        elif issubclass(kind, partial | partialmethod):
            self._todo += (item.func, item.args, item.keywords)
        elif kind in (list, tuple, set, frozenset, dict):
            if len(item) <= _SMALL:
                # Data in a container is as likely to have been left there by an earlier run.
                held = list(item.values()) + list(item) if kind is dict else list(item)
                self._todo += [each for each in held if callable(each) or not kind_of(type(each))]
        elif issubclass(kind, ModuleType):
            self._add_owner(None, object.__getattribute__(item, "__dict__"))
        elif issubclass(kind, type):
            self.classes[item] = None
            for base in item.__mro__:
                if self._is_ours(base.__module__):
                    self._add_owner(None, vars(base))
        elif kind.__module__ in ("typing", "types", "typing_extensions") and get_origin(item):
            self._todo += classes_in(item)
        else:
            self._instance(item)

    def _instance(self, item: Any) -> None:
        part = inspect.getattr_static(item, "_types", None)
        if type(part) is self._part_type:
            self.parts.append(part)
            return
        self._todo.append(type(item))
        self._todo.append(inspect.getattr_static(item, "__wrapped__", None))
        if self._is_ours(type(item).__module__) or type(item).__name__ == "SimpleNamespace":
            with suppress(AttributeError):
                self._add_owner(None, object.__getattribute__(item, "__dict__"))
            for base in type(item).__mro__:
                if "__slots__" in vars(base):
                    self._add_owner(item, vars(base))

    def _function(self, fn: FunctionType) -> None:
        self._todo += (*closure_of(fn).values(), fn.__dict__.get("__wrapped__"))
        module = fn.__globals__.get("__name__", "")
        if _is_engine(module):
            return
        annotations, unresolved = function_annotations(fn)
        if not self._is_ours(module):
            self.annotations.append(annotations.get("return"))
            return
        self.annotations += annotations.values()
        self.unresolved |= unresolved
        self._todo += (fn.__defaults__, fn.__kwdefaults__)
        codes = [fn.__code__]
        for code in codes:
            codes += [each for each in code.co_consts if type(each) is CodeType]
            self._bodies.add((module, code.co_qualname))
            self._names.update(code.co_names)
            self._todo += [fn.__globals__.get(name) for name in code.co_names]
            if _IMPORT in code.co_code[::2]:
                instructions = dis.get_instructions(code)
                self._late_imports |= {op.argval for op in instructions if op.opcode == _IMPORT}

    def _add_owner(self, instance: Any, attributes: Mapping[str, Any]) -> None:
        self._owners.append((instance, attributes, set()))

    def _follow_attributes(self) -> None:
        for instance, attributes, followed in self._owners:
            for name in sorted(self._names.intersection(attributes) - followed):
                followed.add(name)
                value = attributes.get(name)
                if instance is not None and type(value) is MemberDescriptorType:
                    with suppress(AttributeError):
                        value = value.__get__(instance)
                self._todo.append(value)

    def _is_ours(self, module: str) -> bool:
        """Whether to look inside a module's code: it is no library, or a root lives in it."""
        if not isinstance(module, str) or _is_engine(module):
            return False
        package = module.partition(".")[0]
        if package in self._packages:
            return True
        file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
        if not file:
            return package not in sys.stdlib_module_names
        return not (file.startswith(_STANDARD_LIBRARY) or "-packages" in file)


def _is_engine(module: object) -> bool:
    """Our own machinery, whose classes would only clash with the user's."""
    return str(module).startswith(("rejoinder.engine.", "rejoinder.server."))


def _innermost(fn: Any) -> Any:
    while isinstance(fn, partial):
        fn = fn.func
    return fn


def _package(fn: Any) -> str:
    package = str(getattr(fn, "__module__", "")).partition(".")[0]
    return "" if package in sys.stdlib_module_names else package
