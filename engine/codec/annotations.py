"""Reading annotations. One that does not resolve counts as `Any`, and spoils no other."""

from __future__ import annotations

import builtins
import dataclasses
import inspect
import sys
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial, wraps
from types import CodeType, FunctionType, MethodType, NoneType, SimpleNamespace
from typing import (
    Annotated,
    Any,
    ForwardRef,
    Literal,
    TypeVar,
    get_args,
    get_origin,
    get_type_hints,
)

from pydantic import BaseModel

T = TypeVar("T")

# Kept on the function itself, so that it goes when the function does.
_CACHE = "__rejoinder_annotations__"


def per_class(build: Callable[[Any], T]) -> Callable[[Any], T]:
    """Bounded, because a class defined inside a workflow is a new one on every run."""
    return lru_cache(4096)(build)


def per_annotation(build: Callable[[Any], T]) -> Callable[[Any], T]:
    """Cache a function of an annotation, which need not be hashable."""
    cached = lru_cache(1024)(lambda annotation, _spelling: build(annotation))

    @wraps(build)
    def lookup(annotation: Any) -> T:
        if isinstance(annotation, type):
            return cached(annotation, "")
        try:
            hash(annotation)
        except TypeError:
            return build(annotation)
        return cached(annotation, repr(annotation))  # `int | str` equals `str | int`.

    return lookup


def annotations_of(fn: Callable[..., Any]) -> dict[str, Any]:
    """The resolved annotations of any callable, by parameter name and "return". Do not mutate."""
    target: Any = fn
    for _ in range(100):  # A chain of wrappers may loop.
        if type(target) is FunctionType and "__wrapped__" not in target.__dict__:
            return function_annotations(target)[0]
        if isinstance(target, type):
            return {"return": target}
        if isinstance(target, partial):
            target = target.func
        elif isinstance(target, MethodType | staticmethod):
            target = target.__func__
        elif wrapped := inspect.getattr_static(target, "__wrapped__", None):
            target = wrapped
        elif isinstance(call := inspect.getattr_static(type(target), "__call__", 0), FunctionType):
            target = call
        else:
            break
    return {}


def function_annotations(fn: FunctionType) -> tuple[dict[str, Any], set[str]]:
    """The annotations of one plain function, and the names in them that did not resolve."""
    cached = fn.__dict__.get(_CACHE)
    # `functools.wraps` copies the cache to another function, and a name may be defined later.
    if cached and cached[0] is fn.__code__ and fn.__globals__.keys().isdisjoint(cached[2]):
        return cached[1], cached[2]
    if not (written := _written(fn)):
        return {}, set()
    names = _Names(closure_of(fn), fn.__globals__, owner=fn)
    resolved = {name: names.resolve(annotation) for name, annotation in written.items()}
    fn.__dict__[_CACHE] = (fn.__code__, resolved, names.missing)
    return resolved, names.missing


def unresolved(fn: Callable[..., Any], parameter: str) -> set[str]:
    """The names in one parameter's annotation that do not exist at run time."""
    target = inspect.unwrap(fn)
    if type(target) is not FunctionType:
        return set()
    names = _Names(closure_of(target), target.__globals__, owner=target)
    names.resolve(_written(target).get(parameter))
    return names.missing


def field_annotations(cls: type) -> tuple[dict[str, Any], set[str]]:
    """The same for the fields of a class, inherited ones included."""
    resolved: dict[str, Any] = {}
    missing: set[str] = set()
    for base in reversed(cls.__mro__[:-1]):
        if base is not cls and issubclass(cls, BaseModel):
            continue
        module = getattr(sys.modules.get(base.__module__), "__dict__", {})
        nested = {name: value for name, value in vars(base).items() if isinstance(value, type)}
        names = _Names({base.__name__: base, **nested}, module, owner=base)
        written = _model_fields(base) if issubclass(base, BaseModel) else _written(base)
        resolved |= {name: names.resolve(annotation) for name, annotation in written.items()}
        missing |= names.missing
    return resolved, missing


def _model_fields(model: type[BaseModel]) -> dict[str, Any]:
    if not getattr(model, "__pydantic_fields_complete__", True):
        with suppress(Exception):  # What is still undefined is reported as missing.
            model.model_rebuild(raise_errors=False)
    fields = {name: field.rebuild_annotation() for name, field in model.model_fields.items()}
    written = {name: hint for base in model.__mro__[::-1] for name, hint in _written(base).items()}
    return fields | {name: written.get(name, Any) for name in model.__private_attributes__}


def _written(owner: Any) -> dict[str, Any]:
    if sys.version_info >= (3, 14):
        from annotationlib import Format, get_annotations

        return get_annotations(owner, format=Format.FORWARDREF)
    if isinstance(owner, type):
        return inspect.get_annotations(owner)
    return owner.__annotations__  # type: ignore[no-any-return]


def closure_of(fn: FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable is not assigned yet.
            values[name] = cell.cell_contents
    return values


class _Names(ChainMap[str, Any]):
    def __init__(self, local: dict[str, Any], module: dict[str, Any], owner: object) -> None:
        parameters = {each.__name__: each for each in getattr(owner, "__type_params__", ())}
        super().__init__(parameters, local, module, vars(builtins))
        self._module = module
        self.missing: set[str] = set()

    def __missing__(self, name: str) -> Any:
        self.missing.add(name)
        return Any

    def resolve(self, annotation: Any) -> Any:
        try:
            if isinstance(annotation, str):
                annotation = eval(_compile(annotation), {}, self)  # The user's source, never data.
            if _has_forward_reference(annotation):
                annotation = self._resolve_nested(annotation)
        except Exception:
            return Any
        return NoneType if annotation is None else annotation

    def _resolve_nested(self, annotation: Any) -> Any:
        holder = SimpleNamespace(__annotations__={"it": annotation})
        local: Mapping[str, Any] = {name: self[name] for name in _quoted_names(annotation)}
        return get_type_hints(holder, self._module, local, include_extras=True)["it"]


@lru_cache(4096)
def _compile(source: str) -> CodeType:
    return compile(source.strip(), "<annotation>", "eval")


def _has_forward_reference(annotation: Any) -> bool:
    return not isinstance(annotation, type) and any(_quoted_names(annotation))


def _quoted_names(annotation: Any) -> Iterator[str]:
    if isinstance(annotation, str | ForwardRef):
        yield from _compile(getattr(annotation, "__forward_arg__", annotation)).co_names
    elif (origin := get_origin(annotation)) is not Literal:
        for argument in get_args(annotation)[: 1 if origin is Annotated else None]:
            yield from _quoted_names(argument)


def alias_target(annotation: Any) -> Any:
    """What a `NewType` or a `type` statement stands for; anything else is returned as it is."""
    if type(annotation).__name__ == "TypeAliasType":
        try:
            return annotation.__value__
        except NameError:
            return Any
    return annotation.__supertype__ if type(annotation).__name__ == "NewType" else annotation


def classes_in(annotation: Any) -> Iterator[type]:
    """Every class that an annotation mentions, without looking into the classes themselves."""
    todo, seen = [annotation], {}
    while todo:
        item = todo.pop()
        if id(item) in seen:
            continue
        seen[id(item)] = item
        origin, arguments = get_origin(item), get_args(item)
        if origin is Literal:
            todo += map(type, arguments)
        elif origin is Annotated:
            todo.append(arguments[0])
        elif origin is not None:
            # What `Context[Deps]` names is live, and never stored.
            todo += () if is_engine_class(origin, "Context") else (origin, *arguments)
        elif isinstance(item, type):
            yield item
        elif isinstance(item, list | tuple):
            todo += item
        elif isinstance(item, TypeVar):
            todo += (item.__bound__, *item.__constraints__)
        elif isinstance(item, dataclasses.InitVar):
            todo.append(item.type)
        else:
            todo.append(alias_target(item))


def is_engine_class(cls: Any, name: str) -> bool:
    """By name, because those classes are built on the codec."""
    return getattr(cls, "__name__", "") == name and cls.__module__.startswith("rejoinder.engine.")
