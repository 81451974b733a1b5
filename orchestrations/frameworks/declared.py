"""Finding the user's own dataclasses, models and enums, so that they need not list them.

Programs for other frameworks put such values in state without annotating them anywhere. So every
such class in the modules of the hosted code counts as declared. The search reads only code that is
already loaded, and gives the same result in every process.
"""

from __future__ import annotations

import dataclasses
import inspect
import sys
import sysconfig
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import partial
from pathlib import Path
from types import FunctionType, MethodType, ModuleType
from typing import Any, get_args, get_origin, get_type_hints

from pydantic import BaseModel

_FRAMEWORKS = ("agent_framework", "agents", "langchain", "langgraph", "pydantic", "rejoinder")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")

# It keeps the user's `Review` apart from ours, and from a request that is named after it.
_PREFIX = "hosted."


def is_storable_class(cls: Any) -> bool:
    if not isinstance(cls, type) or get_origin(cls) is not None or cls in (BaseModel, Enum):
        return False
    is_named_tuple = issubclass(cls, tuple) and hasattr(cls, "_fields")
    return is_named_tuple or dataclasses.is_dataclass(cls) or issubclass(cls, BaseModel | Enum)


def classes_of(code: Iterable[Any]) -> list[type]:
    """The storable classes that some functions, classes and annotations name, or stand beside."""
    roots = list(code)
    own = _own_packages(roots)
    found: dict[int, Any] = {}
    todo = roots
    while todo:
        item = todo.pop()
        if id(item) not in found:
            found[id(item)] = item
            todo += _named_by(item, own)
    return [item for item in found.values() if is_storable_class(item)]


def plain_classes_of(code: Iterable[Any], annotations: Iterable[Any]) -> list[type]:
    """The user's ordinary classes in some annotations: those that are nothing but attributes."""
    own, named = _own_packages(code), list(annotations)
    for annotation in named:
        named += get_args(annotation)
    classes = {each: None for each in named if type(each) is type and each is not object}
    return [
        cls
        for cls in classes
        if not is_storable_class(cls)
        and all(_is_users(base, own) and "__slots__" not in vars(base) for base in cls.__mro__[:-1])
    ]


def _own_packages(code: Iterable[Any]) -> set[str]:
    packages = {_package(item) for item in code if isinstance(item, FunctionType | type)}
    return {name for name in packages - sys.stdlib_module_names if not name.startswith(_FRAMEWORKS)}


def _named_by(item: Any, own: set[str]) -> Iterator[Any]:
    if type(item) in (list, tuple):
        yield from item
    elif type(item) is partial:
        yield item.func
    elif type(item) is MethodType:
        yield from (item.__func__, type(item.__self__))
    elif get_origin(item) is not None:
        yield from (get_origin(item), *get_args(item))
    elif type(item) is ModuleType:
        yield from (held for held in vars(item).values() if _is_users(held, own))
    elif isinstance(item, FunctionType | type):
        if (wrapped := vars(item).get("__wrapped__")) is not None:
            yield wrapped
        if _is_users(item, own) or not is_storable_class(item):
            yield from _annotations(item, own)
        if _is_users(item, own):
            yield sys.modules.get(item.__module__)
            yield from (held for held in _held_by(item) if _is_users(held, own))


def _annotations(item: FunctionType | type, own: set[str]) -> Iterable[Any]:
    """Of the user's code, and of any TypedDict, which is how a graph's state is described."""
    if not (_is_users(item, own) or hasattr(item, "__required_keys__")):
        return ()
    hints = hints_of(item)
    return [hint for name, hint in hints.items() if isinstance(item, type) or name == "return"]


def hints_of(item: Any) -> dict[str, Any]:
    try:
        return get_type_hints(item)
    except Exception:  # A name that is not defined at run time. The others may still be classes.
        return inspect.get_annotations(item)


def _held_by(item: FunctionType | type) -> Iterator[Any]:
    if isinstance(item, type):
        yield from (*vars(item).values(), *item.__bases__)
        return
    yield from (*item.__annotations__.values(), *closure_of(item))


def closure_of(function: Any) -> Iterator[Any]:
    for cell in function.__closure__ or () if isinstance(function, FunctionType) else ():
        with suppress(ValueError):  # The variable is not assigned yet.
            yield cell.cell_contents


def _is_users(item: Any, own: set[str]) -> bool:
    """Whether it is a function, class or module, and not one of a library."""
    if not issubclass(type(item), FunctionType | type | ModuleType):
        return False
    package = _package(item)
    if package in own or package == "rejoinder":
        return package in own
    file = getattr(sys.modules.get(package), "__dict__", {}).get("__file__") or ""
    return bool(file) and not (file.startswith(_STANDARD_LIBRARY) or "-packages" in file)


def _package(item: Any) -> str:
    module = item.__name__ if isinstance(item, ModuleType) else item.__module__
    return str(module).partition(".")[0]


def stored_names(
    theirs: Iterable[type], users: Iterable[type], allow: Iterable[type] | Mapping[str, type]
) -> dict[str, type]:
    """A name for each class: the framework's, the user's, and those given with `allow=`."""
    renamed = dict(allow) if isinstance(allow, Mapping) else {}
    names = {f"{_package(cls)}.{cls.__name__}": cls for cls in (*theirs, type(Path()))}
    taken = {*names.values(), *renamed.values()}
    rest = {cls: None for cls in (*users, *(() if renamed else allow)) if cls not in taken}
    sharing = Counter(cls.__name__ for cls in rest if isinstance(cls, type))
    for cls in rest:
        if not isinstance(cls, type):
            raise TypeError(f"allow= takes classes, not {cls!r}.")
        unique = sharing[cls.__name__] == 1
        names[_PREFIX + (cls.__name__ if unique else f"{cls.__module__}.{cls.__qualname__}")] = cls
    for name, cls in renamed.items():
        names[_PREFIX + name.removeprefix(_PREFIX)] = cls
    return names
