"""Kinds of dict, text and number that ordinary libraries return, and that are only data."""

from __future__ import annotations

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

_FACTORIES = (list, dict, set, int, float, str, bool, tuple, Counter)

DICTS: dict[str, Callable[[dict[Any, Any]], Any]] = {
    "dict": dict,
    "Counter": Counter,
    "OrderedDict": OrderedDict,
    "defaultdict": partial(defaultdict, None),
    **{f"defaultdict[{kind.__name__}]": partial(defaultdict, kind) for kind in _FACTORIES},
}
"""By stored name, what makes each kind from a plain dict."""

# The base type's own methods, since a subclass may have overridden `__str__` and its like.
_SCALARS: dict[type, Callable[[Any], Any]] = {
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    bytes: bytes.__bytes__,
}


def dict_name(value: object) -> str | None:
    kind = type(value)
    if kind is Counter or kind is OrderedDict:
        return kind.__name__
    if kind is not defaultdict or not isinstance(value, defaultdict):
        return None
    if (factory := value.default_factory) is None:
        return "defaultdict"
    if factory not in _FACTORIES:
        raise ValueError("its default_factory is not a built-in type. Convert it with dict()")
    return f"defaultdict[{factory.__name__}]"


def plain_scalar(value: object) -> Any:
    """The plain value of a subclass, or None if it is none or has attributes that would be lost."""
    slots = (vars(cls).get("__slots__") for cls in type(value).__mro__)
    if getattr(value, "__dict__", None) or any(slots):
        return None
    return next((plain(value) for base, plain in _SCALARS.items() if isinstance(value, base)), None)
