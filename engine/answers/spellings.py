"""Text as people and their clients write it. A reader raises ValueError with the reason."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from enum import Enum
from math import isfinite
from typing import Any

from ..errors import clip

MAX_NESTING = 64
MAX_DIGITS = 1000

_YES = {"yes", "y", "true", "approve", "approved", "accept", "allow", "confirm", "ok", "okay"}
_NO = {"no", "n", "false", "deny", "denied", "reject", "rejected", "decline", "declined"}
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d{1,3})?")
_WITH_COMMA = re.compile(r"[+-]?[\d.]*,[\d.,]*\d")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_DAY_OR_MONTH_FIRST = re.compile(r"\d\d?[/.-]\d\d?[/.-]\d{2,4}\b")
_CLEAR_DATES = ("%Y/%m/%d", "%Y-%m-%d", "%d %B %Y", "%d %b %Y", "%B %d %Y", "%b %d %Y")


class NotJson(ValueError):
    """The text is not JSON at all, as opposed to JSON that is refused."""


def trim(text: str) -> str:
    return text.strip().lstrip("\ufeff").strip()


def read_yes_no(text: str) -> bool | None:
    """True for "Yes" or "approve", False for " no " or "deny", and None for anything else."""
    word = trim(text).rstrip(".!").casefold()
    return True if word in _YES else False if word in _NO else None


def read_number(text: str) -> Decimal:
    text = trim(text).replace("\N{MINUS SIGN}", "-")
    if len(text) > MAX_DIGITS:
        raise ValueError(f"expected a number of at most {MAX_DIGITS} digits, not {clip(text)}")
    if _NUMBER.fullmatch(text):
        return Decimal(text)
    if _WITH_COMMA.fullmatch(text):
        raise ValueError(
            f"{clip(text)} is ambiguous, since a comma may mark thousands or decimals; "
            "write the number without one, like 1234 or 1.234"
        )
    raise ValueError(f"expected a number, not {clip(text)}")


def read_whole_number(text: str) -> int:
    number = read_number(text)
    if _THOUSANDS.fullmatch(trim(text)):
        raise ValueError(
            f"{clip(text)} is ambiguous, since a point may mark thousands or decimals; "
            "write a whole number in digits alone"
        )
    if number != number.to_integral_value():
        raise ValueError(f"expected a whole number, not {clip(text)}")
    return int(number)


def read_float(text: str) -> float:
    if not isfinite(number := float(read_number(text))):
        raise ValueError(f"the number {clip(text)} is too large")
    return number


def read_date(text: str) -> str:
    """ISO text for a date that can be read in one way only. A time may follow an ISO date."""
    text = trim(text)
    if _ISO_DATE.match(text):
        return text
    if _DAY_OR_MONTH_FIRST.match(text):
        raise ValueError(
            f"{clip(text)} is ambiguous, since either the day or the month may come first; "
            "write it as YYYY-MM-DD"
        )
    for form in _CLEAR_DATES if len(text) < 40 else ():
        with suppress(ValueError):
            return datetime.strptime(text.replace(",", " "), form).date().isoformat()
    raise ValueError(f"expected a date as YYYY-MM-DD, not {clip(text)}")


def read_choice(text: str, choices: Sequence[Any]) -> Any:
    """One of an enum's members or a Literal's values: by value or by name, in any case."""

    def loose(word: str) -> str:
        return re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", trim(word).casefold())

    values = [(str(value_of(choice)), choice) for choice in choices]
    names = [(str(choice.name), choice) for choice in choices if isinstance(choice, Enum)]
    for spell, words in ((str, values), (trim, values), (trim, names), (loose, values + names)):
        wanted = spell(text)
        found = list({id(c): c for word, c in words if spell(word) == wanted}.values())
        if len(found) == 1:
            return found[0]
        if found:
            raise ValueError(f"{clip(text)} is ambiguous: it may mean {list_choices(found)}")
    if (meaning := read_yes_no(text)) is not None and any(each is meaning for each in choices):
        return meaning
    raise ValueError(f"expected {list_choices(choices)}, not {clip(text)}")


def value_of(choice: Any) -> Any:
    return choice.value if isinstance(choice, Enum) else choice


def list_choices(choices: Sequence[Any]) -> str:
    shown = [clip(value_of(choice), 40) for choice in choices[:20]]
    return " or ".join(shown) + (" or …" if len(choices) > len(shown) else "")


def read_json(text: str) -> Any:
    try:
        value = _DECODER.decode(trim(text))
    except json.JSONDecodeError as error:
        raise NotJson(f"expected JSON, not {clip(text)} ({error})") from None
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    check_json(value)
    return value


def check_json(value: Any) -> None:
    """Refuse what would cost too much further on, and the numbers that JSON does not have."""
    level = [value]
    for _ in range(MAX_NESTING + 1):
        inner: list[Any] = []
        for item in level:
            if isinstance(item, dict | list):
                inner += item.values() if isinstance(item, dict) else item
            elif isinstance(item, float) and not isfinite(item):
                raise ValueError(f"expected a finite number, not {item}")
            elif isinstance(item, int) and abs(item) >= _TOO_LARGE:
                raise ValueError(f"expected a number of at most {MAX_DIGITS} digits")
        if not (level := inner):
            return
    raise ValueError(_TOO_DEEP)


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {clip(key)} is given twice")
        found[key] = value
    return found


def _no_constant(name: str) -> None:
    raise NotJson(f"expected a finite number, not {name}")


_TOO_LARGE = 10**MAX_DIGITS
_TOO_DEEP = f"it is nested more than {MAX_NESTING} levels deep"
_DECODER = json.JSONDecoder(
    object_pairs_hook=_unique_keys,
    parse_constant=_no_constant,
    parse_int=lambda text: int(text) if len(text) < 20 else read_whole_number(text),
)
