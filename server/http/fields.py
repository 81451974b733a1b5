"""Checks of one JSON value. Each returns the value, or raises an error that names `param`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ..errors import ApiError, quote

T = TypeVar("T")


def invalid(param: str, expected: str, value: Any) -> ApiError:
    message = f"'{param}' must be {expected}, but it is {_describe(value)}."
    return ApiError("invalid_request", message, param=param)


def unsupported(param: str, what: str, way_out: str) -> ApiError:
    message = f"This server does not support {what} ('{param}'). {way_out}"
    return ApiError("unsupported_parameter", message, param=param)


def _describe(value: Any) -> str:
    match value:
        case None:
            return "missing"
        case bool():
            return str(value).lower()
        case str():
            return f"the string {quote(value)}"
        case int() | float():
            return str(value) if abs(value) < 1e20 else "a huge number"
        case list():
            return "a list"
    return "an object"


def optional(check: Callable[[Any, str], T], value: Any, param: str) -> T | None:
    return None if value is None else check(value, param)


def string(value: Any, param: str) -> str:
    if type(value) is not str:
        raise invalid(param, "a string", value)
    return value


def identifier(value: Any, param: str) -> str:
    if type(value) is not str or not value:
        raise invalid(param, "a non-empty string", value)
    return value


def boolean(value: Any, param: str) -> bool:
    if type(value) is not bool:
        raise invalid(param, "true or false", value)
    return value


def mapping(value: Any, param: str) -> dict[str, Any]:
    if type(value) is not dict:
        raise invalid(param, "an object", value)
    return value


def array(value: Any, param: str) -> list[Any]:
    if type(value) is not list:
        raise invalid(param, "a list", value)
    return value


def number(value: Any, param: str, low: float, high: float) -> float:
    if type(value) not in (int, float) or not low <= value <= high:
        raise invalid(param, f"a number from {low} to {high}", value)
    return float(value)


def integer(value: Any, param: str, low: int, high: int = 2**31 - 1) -> int:
    if type(value) not in (int, float) or not low <= value <= high or value != int(value):
        raise invalid(param, f"an integer from {low} to {high}", value)
    return int(value)


def choice(value: Any, param: str, among: Sequence[str]) -> str:
    if type(value) is not str or value not in among:
        raise invalid(param, f"one of {', '.join(map(repr, among))}", value)
    return value
