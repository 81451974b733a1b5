"""Holds a value to its annotation where pydantic would guess, before pydantic validates it.

Pydantic's lax mode takes `True` for 1 and a number for a date. Its strict mode takes no date as
text, and no dict for a nested model. An answer needs the ground between them.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, Flag
from math import isfinite
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, Union, get_args, get_origin

import pydantic
from typing_extensions import NotRequired, ReadOnly, Required  # noqa: UP035

from ..codec.annotations import alias_target, field_annotations, per_annotation
from ..codec.classes import fields_of, kind_of
from ..errors import clip
from ..values.messages import Message
from .messages import read_messages
from .spellings import list_choices, read_date, read_number, value_of

Place = tuple[str | int, ...]

_HOOKS = (pydantic.BeforeValidator, pydantic.WrapValidator, pydantic.PlainValidator)
_SAME_AS: dict[Any, Any] = {
    None: NoneType,
    object: Any,
    **dict.fromkeys((pydantic.PastDate, pydantic.FutureDate), date),
    **dict.fromkeys((pydantic.AwareDatetime, pydantic.NaiveDatetime), datetime),
    **dict.fromkeys((pydantic.PastDatetime, pydantic.FutureDatetime), datetime),
}
# What each type is called in a refusal, and the types that may stand for it.
_SCALARS: dict[type, tuple[str, tuple[type, ...]]] = {
    NoneType: ("null", (NoneType,)),
    bool: ("true or false", (bool,)),
    int: ("a whole number", (int,)),
    float: ("a number", (int, float)),
    Decimal: ("a number", (int, float, str, Decimal)),
    str: ("text", (str,)),
    date: ("a date as YYYY-MM-DD", (str, date)),
    datetime: ("a date and time as YYYY-MM-DDTHH:MM", (str, datetime)),
    time: ("a time as HH:MM", (str, time)),
    timedelta: ("a duration such as PT90M or 01:30:00", (str, timedelta)),
}


class Misfit(ValueError):
    def __init__(self, reason: str, place: Place = ()) -> None:
        super().__init__(reason)
        self.place = place
        self.by_literal = False
        """A Literal refused it, which in a union tends to mean that another member was meant."""


class Option(NamedTuple):
    """One member of a union, or the only thing that an annotation allows."""

    annotation: Any
    base: Any
    """The annotation without its arguments: `list` for `list[int]`."""
    hooked: bool
    """A validator of the user's sees the raw value, and decides what it may be."""

    @property
    def takes_messages(self) -> bool:
        many = self.base in (list, Sequence) and get_args(self.annotation) == (Message,)
        return many or self.base is Message

    @property
    def choices(self) -> Sequence[Any] | None:
        if self.base is Literal:
            return get_args(self.annotation)
        return list(self.base) if kind_of(self.base) == "enum" else None


@per_annotation
def options_of(annotation: Any) -> list[Option]:
    return list(_options(annotation, hooked=False))


def _options(annotation: Any, hooked: bool) -> Iterator[Option]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if (target := alias_target(origin or annotation)) is not (origin or annotation):
        yield from _options(target, hooked)
    elif origin in (Annotated, Required, NotRequired, ReadOnly):
        parses = any(isinstance(m, _HOOKS) or type(m) is pydantic.Json for m in arguments[1:])
        yield from _options(arguments[0], hooked or parses)
    elif origin in (Union, UnionType):
        for member in arguments:
            yield from _options(member, hooked)
    elif isinstance(annotation, TypeVar):
        yield from _options(annotation.__bound__ or Any, hooked)
    else:
        base = _SAME_AS.get(origin or annotation, origin or annotation)
        if base is not Literal and not isinstance(base, type):
            base = Any
        if kind_of(base) == "model" and base.__pydantic_root_model__ and not reads_raw(base):
            yield from _options(base.model_fields["root"].rebuild_annotation(), hooked)
        yield Option(annotation, base, hooked)


def reads_raw(cls: Any) -> bool:
    """Whether a model has a validator that sees its input before its fields do."""
    decorators = getattr(cls, "__pydantic_decorators__", None)
    validators = decorators.model_validators.values() if decorators else ()
    return any(each.info.mode != "after" for each in validators)


def fit(value: Any, annotation: Any, place: Place = ()) -> Any:
    """The value, with its messages made into `Message`s; or a `Misfit`."""
    if annotation is Any or (type(value) is annotation and annotation in (int, str, bool)):
        return value
    misfits = []
    options = options_of(annotation)
    for option in sorted(options, key=lambda each: each.base is not type(value)):
        try:
            return fit_option(value, option, place)
        except Misfit as misfit:
            misfits.append(misfit)
    raise most_telling(misfits)


def most_telling(misfits: list[Misfit]) -> Misfit:
    """Of the reasons why no member of a union fits, the one that got furthest."""
    return max(misfits, key=_weight)


def _weight(misfit: Misfit) -> tuple[int, bool, bool, bool]:
    only_null = str(misfit).startswith("expected null")
    return len(misfit.place), not only_null, not misfit.by_literal, "ambiguous" in str(misfit)


def fit_option(value: Any, option: Option, place: Place) -> Any:
    try:
        return value if option.hooked else _fit(value, option, place)
    except Misfit:
        raise
    except ValueError as reason:
        misfit = Misfit(str(reason), place)
        misfit.by_literal = option.base is Literal
        raise misfit from None


def _fit(value: Any, option: Option, place: Place) -> Any:
    base, arguments = option.base, get_args(option.annotation)
    if base is Any:
        return value
    if option.takes_messages:
        messages = read_messages(value)
        if base is Message and len(messages) != 1:
            raise ValueError(f"expected one message, not {len(messages)}")
        return messages[0] if base is Message else messages
    if base in _SCALARS:
        return _fit_scalar(value, base)
    if (choices := option.choices) is not None:
        return _fit_choice(value, base, choices)
    if kind_of(base) in ("model", "dataclass", "named tuple") or hasattr(base, "__required_keys__"):
        return _fit_record(value, base, place)
    if issubclass(base, Mapping):
        if not isinstance(value, Mapping):
            raise ValueError(f"expected an object, not {clip(value)}")
        inner = arguments[1] if len(arguments) == 2 else Any
        return {key: fit(each, inner, (*place, key)) for key, each in value.items()}
    if issubclass(base, Collection) and not issubclass(base, str | bytes | bytearray):
        if not isinstance(value, Collection) or isinstance(value, str | bytes | Mapping):
            raise ValueError(f"expected a list, not {clip(value)}")
        if base is not tuple or ... in arguments or not arguments:
            arguments = (arguments[:1] or (Any,)) * len(value)
        if len(arguments) != len(value):
            raise ValueError(f"expected {len(arguments)} items, not {len(value)}")
        items = [fit(each, arguments[n], (*place, n)) for n, each in enumerate(value)]
        same: Any = type(value)
        return same(items) if same in (tuple, set, frozenset) else items
    return value


def _fit_scalar(value: Any, base: type) -> Any:
    name, accepted = _SCALARS[base]
    if not isinstance(value, accepted) or (isinstance(value, bool) and base is not bool):
        raise ValueError(f"expected {name}, not {clip(value)}")
    if isinstance(value, float) and not isfinite(value):
        raise ValueError(f"expected a finite number, not {value}")
    if isinstance(value, str) and base is Decimal:
        return read_number(value)
    if isinstance(value, str) and base in (date, datetime):
        return read_date(value)
    return value


def _fit_choice(value: Any, base: Any, choices: Sequence[Any]) -> Any:
    for choice in choices:
        stands_for = value_of(choice)
        alike = isinstance(value, bool) == isinstance(stands_for, bool)
        if value is choice or (alike and not isinstance(value, Enum) and value == stands_for):
            return choice
    if base is not Literal and issubclass(base, Flag) and type(value) in (int, base):
        bits = value_of(value)
        if bits >= 0 and bits == sum(each.value for each in choices if each.value & bits):
            return base(bits)
    raise ValueError(f"expected {list_choices(choices)}, not {clip(value)}")


def _fit_record(value: Any, cls: Any, place: Place) -> Any:
    if kind_of(cls) and isinstance(value, cls):
        return value
    raw, fields = reads_raw(cls), _fields(cls)
    if kind_of(cls) == "named tuple" and isinstance(value, list | tuple):
        if len(value) > len(fields):
            raise ValueError(f"expected {len(fields)} items, not {len(value)}")
        value = {keys[0]: each for (keys, _, _), each in zip(fields, value, strict=False)}
    if not isinstance(value, Mapping) or getattr(cls, "__pydantic_root_model__", False):
        if raw:
            return value
        names = ", ".join(keys[0] for keys, _, _ in fields[:20] if keys)
        raise ValueError(f"expected a JSON object ({names}), not {clip(value)}")
    fitted = dict(value)
    for keys, annotation, required in fields:
        for key in (given := [key for key in keys if key in value]):
            try:
                fitted[key] = fit(value[key], annotation, (*place, key))
            except Misfit:
                if not raw or _beyond_repair(value[key], annotation):
                    raise
        if required and keys and not given and not raw:
            raise Misfit("it is required", (*place, keys[0]))
    return fitted


def _beyond_repair(value: Any, annotation: Any) -> bool:
    """A model's own validator may mend a misfit, but lax validation must not guess at these."""
    bases = {option.base for option in options_of(annotation)}
    if any(getattr(each, "strict", False) is True for each in get_args(annotation)):
        return True
    return (
        bool(bases & {int, float}) if type(value) is bool else type(value) is int and bool in bases
    )


@per_annotation
def _fields(cls: Any) -> list[tuple[list[str], Any, bool]]:
    """For each field: the keys that may hold it, its annotation, and whether it is required."""
    annotations, _ = field_annotations(cls)
    if not kind_of(cls):
        return [([name], each, False) for name, each in annotations.items()]
    decorators = getattr(cls, "__pydantic_decorators__", None)
    validators = decorators.field_validators.values() if decorators else ()
    hooked = {name for v in validators if v.info.mode != "after" for name in v.info.fields}
    fields = []
    for name, field in fields_of(cls).items():
        alias = getattr(getattr(cls, "__pydantic_fields__", {}).get(name), "validation_alias", None)
        spellings = [*getattr(alias, "choices", [alias or name]), name]
        keys = list(dict.fromkeys(key for key in spellings if isinstance(key, str)))
        annotation = Any if hooked & {name, "*"} else annotations.get(name, Any)
        by_path = not all(isinstance(key, str) for key in spellings)
        fields.append((keys, annotation, field.required and not by_path))
    return fields
