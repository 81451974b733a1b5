"""Answers and typed input, read as the type that a workflow asked for."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from types import NoneType
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import CoreSchema

from ..codec.annotations import per_annotation
from ..codec.classes import kind_of, take_apart
from ..errors import InvalidAnswer, InvalidInput, NotStorable, clip
from ..values.messages import Message
from . import spellings
from .fit import Misfit, Option, fit, fit_option, most_telling, options_of, reads_raw
from .messages import is_from_user, looks_like_messages, read_messages
from .plain import to_plain

_NUMBERS: dict[type, Callable[[str], Any]] = {
    int: spellings.read_whole_number,
    float: spellings.read_float,
    Decimal: spellings.read_number,
}
_TIMES = (date, datetime, time, timedelta)


@dataclass(frozen=True)
class Typed:
    """What came over HTTP or from a keyboard: text, or a bare JSON value."""

    value: Any


def parse_answer(given: Any, annotation: Any) -> Any:
    """The answer as a value of the annotated type. Raises `InvalidAnswer`, and nothing else."""
    if annotation is str and type(text := given.value if type(given) is Typed else given) is str:
        return text
    try:
        if isinstance(given, Typed):
            return _from_client(given.value, annotation)
        return _validate(fit(given, annotation), annotation)
    except Exception as error:
        reason, field = _explain(error)
        cause = None if isinstance(error, ValueError) else error
        raise InvalidAnswer(f"{reason}.", field=field) from cause


def parse_input(text: str, annotation: Any) -> Any:
    """A served workflow's input, from JSON text; a scalar may also be as a person types it."""
    try:
        return _from_text(text, annotation)
    except Exception as error:
        raise InvalidInput(f"The input does not fit: {_explain(error)[0]}.") from error


def _explain(error: Exception) -> tuple[str, str | None]:
    if isinstance(error, Misfit) and error.place:
        field = ".".join(str(step)[:80] for step in error.place[:20])
        field = field.encode(errors="replace").decode()
        return f"at {clip(field, 200)}, {error}", field
    if isinstance(error, RecursionError):
        return "it is nested too deeply", None
    if isinstance(error, ValueError | NotStorable):
        return str(error).rstrip("."), None
    # The text of an unexpected error is not for the client; it stays in the chain for the log.
    return f"checking it raised {type(error).__name__}", None


def _from_client(value: Any, annotation: Any) -> Any:
    if isinstance(value, str):
        return _from_text(value, annotation)
    spellings.check_json(value)
    texts = [_part_text(item) for item in value] if isinstance(value, list) else []
    if texts and None not in texts:
        return _from_text("".join(map(str, texts)), annotation)
    try:
        return _validate(fit(value, annotation), annotation)
    except Misfit:
        # A client may have parsed what a person typed, so that "42" arrives as 42.
        as_text = takes_text(annotation) and not isinstance(value, list | dict | None)
        as_json = annotation is str and value is not None and not looks_like_messages(value)
        if as_text or as_json or (type(value) is float and value.is_integer()):
            return _from_text(json.dumps(value, ensure_ascii=False), annotation)
        raise


def _part_text(item: Any) -> str | None:
    match item:
        case {"type": "input_text", "text": str(text)}:
            return text
    return None


def _from_text(text: str, annotation: Any) -> Any:
    options = options_of(annotation)
    if any(_is_text(option) for option in options):  # Then "null" is a word like any other.
        options = [option for option in options if option.base is not NoneType]
    misfits = []
    for option in sorted(options, key=_precedence):
        try:
            for value in _readings(text, option):
                try:
                    return _validate(fit_option(value, option, ()), annotation)
                except Misfit as misfit:
                    misfits.append(misfit)
        except ValueError as reason:
            misfits.append(Misfit(str(reason)))
    raise most_telling(misfits)


def _is_text(option: Option) -> bool:
    return option.base is str or option.takes_messages


def _precedence(option: Option) -> int:
    """Whatever would take any text comes last, and an int before a float."""
    if _is_text(option) or option.base is Any:
        return 3
    return 2 if option.base is NoneType else 0 if option.base in (int, date) else 1


def _readings(text: str, option: Option) -> Iterator[Any]:
    """What the text may mean as this option, likeliest first."""
    base = option.base
    if _is_text(option):
        yield text
        return
    data, unreadable = None, None
    try:
        data = spellings.read_json(text)
    except ValueError as reason:
        unreadable = reason
    word = data if isinstance(data, str) else text
    if option.hooked:  # The user's validator may read what we cannot.
        with suppress(ValueError):
            yield from _readings(text, option._replace(hooked=False))
        yield word
    elif base is NoneType:
        if spellings.trim(word).casefold() not in ("", "null", "none"):
            raise ValueError(f"expected null, not {clip(text)}")
        yield None
    elif base is bool:
        if (meaning := spellings.read_yes_no(word)) is None:
            raise ValueError(f"expected yes or no, not {clip(text)}")
        yield meaning
    elif base in _NUMBERS:
        yield _NUMBERS[base](word)
    elif base in _TIMES:
        yield _validate(fit_option(spellings.trim(word), option, ()), base)
    elif (choices := option.choices) is not None:
        if not unreadable:
            with suppress(Misfit):
                yield fit_option(data, option, ())
        yield spellings.read_choice(word, choices)
    else:
        if not unreadable:
            yield data
        elif not isinstance(unreadable, spellings.NotJson):
            raise unreadable
        if base is Any or base is bytes or reads_raw(base):
            if not isinstance(data, dict | str):
                yield text
        elif unreadable and spellings.trim(text).startswith(("{", "[")):
            raise unreadable
        elif unreadable:
            yield spellings.trim(text)


def _validate(value: Any, annotation: Any) -> Any:
    try:
        valid = _adapter(annotation).validate_python(value, strict=False)
    except ValidationError as error:
        line = error.errors(include_url=False, include_context=False)[0]
        reason = line["msg"].removeprefix("Value error, ")[:300].rstrip(".")
        reason = "".join(c if c.isprintable() else " " for c in reason)  # It may quote the sender.
        place = _place_in(value, line["loc"], line["type"] == "missing")
        raise Misfit(reason[:1].lower() + reason[1:], place) from None
    _check_speakers(valid)
    return valid


def _place_in(value: Any, steps: tuple[str | int, ...], missing: bool) -> tuple[str | int, ...]:
    """Pydantic's location, less the names of union members, which the sender never wrote."""
    place = []
    for step in steps:
        if type(value) in (dict, list, tuple):
            with suppress(LookupError, TypeError):
                value = value[step]
                place.append(step)
    return (*place, steps[-1]) if missing else tuple(place)


def _check_speakers(value: Any) -> None:
    """A validator of the user's is handed raw data, from which pydantic could make any message."""
    todo, seen = [value], {}
    while todo:
        item = todo.pop()
        if type(item) in (str, int, float, bool, NoneType) or id(item) in seen:
            continue
        seen[id(item)] = item
        if isinstance(item, Message):
            if not is_from_user(item):
                read_messages(item)
        elif isinstance(item, dict):
            todo += item.values()
        elif isinstance(item, list | tuple | set | frozenset):
            todo += item
        elif kind_of(type(item)) in ("model", "dataclass"):
            todo += take_apart(item).values()


@per_annotation
def _adapter(annotation: Any) -> TypeAdapter[Any]:
    try:
        return TypeAdapter(annotation)
    except PydanticUserError as error:
        if error.code == "typed-dict-version":
            raise NotStorable(
                f"{clip(annotation)} cannot be read from JSON: before Python 3.12, take TypedDict "
                "from typing_extensions."
            ) from error
        raise NotStorable(
            f"{clip(annotation)} cannot be read from JSON. Use a plain type, an enum, a dataclass "
            "or a pydantic model."
        ) from error


@per_annotation
def takes_text(annotation: Any) -> bool:
    """Whether a plain user message is an answer of this type."""
    options = [option for option in options_of(annotation) if option.base is not NoneType]
    return bool(options) and all(map(_is_text, options))


class _Schemas(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def dataclass_schema(self, schema: Any) -> JsonSchemaValue:
        return {"type": "string"} if schema["cls"] is Message else super().dataclass_schema(schema)

    def decimal_schema(self, schema: Any) -> JsonSchemaValue:
        """Unmarked, it is the schema of `float | str`, and a form would take any words for it."""
        made = super().decimal_schema(schema)
        made["anyOf"][-1]["format"] = "decimal"
        return made

    def handle_invalid_for_json_schema(self, schema: CoreSchema | Any, error_info: str) -> Any:
        return {}


@per_annotation
def answer_schema(annotation: Any) -> dict[str, Any]:
    """The JSON Schema that a client is shown, in which a message is text. Do not mutate it."""
    if takes_text(annotation) and any(option.takes_messages for option in options_of(annotation)):
        return {"type": "string"}
    schema: dict[str, Any] = to_plain(_adapter(annotation).json_schema(schema_generator=_Schemas))
    return schema
