"""A step's exception as data, and an exception like it made from that data.

Rebuilding imports nothing and calls no constructor of the user's: a recorded name only picks among
the exception classes that the process already has.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from types import BuiltinFunctionType, MemberDescriptorType
from typing import Any, cast

from pydantic_core import PydanticCustomError, ValidationError

from ..errors import CheckpointUnreadable
from ..values.messages import Transcript
from .allowlist import Types, find_loaded
from .envelope import Json
from .values import MAX_DEPTH, Encoder, decode

_TEXT = "__recorded_text__"
_STAND_IN = "__stands_in_for__"
_GROUP_DEPTH = 20
# The group's are set by `__new__`, and an AttributeError's `obj` may be anything, of any size.
_NOT_KEPT = {BaseException, BaseExceptionGroup, AttributeError}


def record_failure(error: Exception, types: Types, transcript: Transcript) -> Json:
    """Never raises: an argument that cannot be stored is kept as text, an attribute dropped."""
    return _record(error, Encoder(types, transcript, None), 0)


def _record(error: Exception, encoder: Encoder, level: int) -> Json:
    def keep(value: Any) -> Json:
        try:
            return encoder.write(value, MAX_DEPTH // 4)
        except Exception:
            return encoder.write(_text(value), 0)

    attributes = {}
    for name, value in _attributes(error):
        with _if_possible():
            if name.isidentifier() and name != _TEXT:
                attributes[name] = encoder.write(value, MAX_DEPTH // 4)
    data = {
        "classes": [[keep(module), keep(name)] for module, name in _lineage(type(error))],
        "text": keep(_text(error)),
        "args": [keep(each) for each in vars(BaseException)["args"].__get__(error)],
        "attributes": attributes,
    }
    if isinstance(error, ExceptionGroup) and level < _GROUP_DEPTH:
        data["args"] = [keep(error.message)]
        data["group"] = [_record(each, encoder, level + 1) for each in error.exceptions]
    elif isinstance(error, ValidationError):
        with _if_possible():
            data["invalid"] = [
                keep(error.title),
                *(
                    [
                        *map(keep, (line["type"], line["loc"], line["msg"], line["input"])),
                        {key: keep(each) for key, each in line.get("ctx", {}).items()},
                    ]
                    for line in error.errors()
                ),
            ]
    return data


@contextmanager
def _if_possible() -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        # Pydantic's Rust panics on a lone surrogate, with a class that cannot be imported.
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise


def _text(value: object) -> str:
    with _if_possible():
        return str.__str__(str(value))
    return f"<{type(value).__name__}>"


def _lineage(cls: type) -> list[tuple[str, str]]:
    bases = [base for base in cls.__mro__ if issubclass(base, Exception)]
    names = [vars(c).get(_STAND_IN) or (str(c.__module__), c.__qualname__) for c in bases]
    return list(dict.fromkeys(names))


def _slots(cls: type) -> dict[str, MemberDescriptorType]:
    """Attributes outside `__dict__`, such as an OSError's `errno`."""
    return {
        name: slot
        for base in reversed(cls.__mro__)
        if base not in _NOT_KEPT
        for name, slot in vars(base).items()
        if type(slot) is MemberDescriptorType
    }


def _attributes(error: Exception) -> Iterator[tuple[str, Any]]:
    yield from list(vars(error).items())
    for name, slot in _slots(type(error)).items():
        with suppress(AttributeError):
            value = slot.__get__(error)
            # A built-in slot reads None when empty, but prints differently once set to None.
            if value is not None or slot.__objclass__.__module__ != "builtins":
                yield name, value


def rebuild_failure(data: Json, types: Types, transcript: Transcript) -> Exception:
    try:
        return _rebuild(data, types, transcript)
    except CheckpointUnreadable:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error)[:300]}"
        raise CheckpointUnreadable(f"A recorded failure cannot be read ({cause}).") from error


def _rebuild(data: Json, types: Types, transcript: Transcript) -> Exception:
    record = decode({**data, "group": None}, types, transcript)
    record["group"] = [_rebuild(each, types, transcript) for each in data.get("group", ())]
    lineage = [(module, name) for module, name in record["classes"]]
    if type(record["text"]) is not str:
        raise TypeError("its text is not text")
    for start in range(len(lineage)):
        if (cls := _find(lineage[start:], types)) is None:
            continue
        plain = None
        with _if_possible():  # An extension's class may refuse to be made; its base will not.
            plain = _make(cls, record)
            if start == 0 and str(plain) == record["text"]:
                return plain
        with _if_possible():
            error = _make(_stand_in(cast(Any, cls), lineage[0]), record)
            vars(error)[_TEXT] = record["text"]
            return error
        if plain is not None:  # The class allows no subclasses, and being caught matters most.
            return plain
    raise ValueError("it names no exception class")


def _find(lineage: list[tuple[str, str]], types: Types) -> type[Exception] | None:
    known = list(types.exceptions())
    for cls in (*known, find_loaded(*lineage[0])):
        if isinstance(cls, type) and issubclass(cls, Exception) and _lineage(cls)[0] == lineage[0]:
            return cls

    def short(names: list[tuple[str, str]]) -> list[str]:
        return [name.rpartition(".")[2] for _, name in names]

    wanted = short(lineage)
    loaded: list[type[Exception]] = [Exception]
    for cls in loaded:
        loaded += [sub for sub in type.__subclasses__(cls) if _STAND_IN not in vars(sub)]
    namesakes = [cls for cls in (*known, *reversed(loaded)) if cls.__name__ == wanted[0]]
    exact = (cls for cls in namesakes if _lineage(cls)[0] == lineage[0])
    # A class that moved keeps its bases, which tells it from another library's `ConnectionError`.
    moved = (cls for cls in namesakes if short(_lineage(cls)) == wanted)
    return next(exact, None) or next(moved, None)


@lru_cache(256)
def _stand_in(base: Any, recorded: tuple[str, str]) -> type[Exception]:
    """A subclass that has the recorded name and prints the recorded text."""

    def text(self: Exception) -> str:
        return str(vars(self).get(_TEXT, ""))

    module, name = recorded
    body = {"__module__": module, "__qualname__": name, _STAND_IN: recorded}
    methods = {"__str__": text, "__repr__": lambda self: f"{type(self).__name__}({text(self)!r})"}
    return type(name.rpartition(".")[2], (base,), body | methods)


def _make(cls: type[Exception], record: dict[str, Any]) -> Exception:
    args = tuple(record["args"])
    constructors = (vars(base).get("__new__") for base in cls.__mro__)
    new = next(each for each in constructors if type(each) is BuiltinFunctionType)
    error: Exception
    if issubclass(cls, ValidationError):
        title, *lines = record["invalid"]
        error = cls.from_exception_data(title, [_validation_line(*line) for line in lines])
    elif issubclass(cls, ExceptionGroup):
        args = (args[0], record["group"])
        error = new(cls, *args)
    else:
        error = new(cls)
    vars(BaseException)["args"].__set__(error, args)
    slots = _slots(cls)
    for name, value in record["attributes"].items():
        if name in slots:
            with suppress(AttributeError):  # It is read-only.
                slots[name].__set__(error, value)
        else:
            vars(error)[name] = value
    return error


def _validation_line(kind: str, place: Any, message: str, given: Any, context: Any) -> Any:
    line: Any = {"type": kind, "loc": place, "input": given} | ({"ctx": context} if context else {})
    with _if_possible():  # The kind of error is the user's own.
        if ValidationError.from_exception_data("", [line]).errors()[0]["msg"] == message:
            return line
    return line | {"type": PydanticCustomError(kind, message, context or None)}
