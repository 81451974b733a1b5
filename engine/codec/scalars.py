"""The stored forms of values that hold no others and that JSON cannot say exactly."""

from __future__ import annotations

from base64 import b64decode, b64encode
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic_core import TzInfo

from .envelope import Json

_MICROSECOND = timedelta(microseconds=1)


def _write_clock(value: datetime | time) -> Json:
    return [value.replace(tzinfo=None).isoformat(), value.fold, *_write_zone(value.tzinfo)]


def _write_zone(zone: tzinfo | None) -> list[Json]:
    if zone is None:
        return []
    if type(zone) is ZoneInfo and zone.key:
        return ["zone", zone.key]
    if type(zone) is timezone:
        offset, name = zone.utcoffset(None), zone.tzname(None)
        name.encode()  # Refuses a lone surrogate.
        named = name != timezone(offset).tzname(None)
        return ["offset", offset // _MICROSECOND, *([name] if named else [])]
    if type(zone) is TzInfo:  # What pydantic gives a time that it parsed.
        return ["parsed", (zone.utcoffset(None) or timedelta()) // timedelta(seconds=1)]
    raise ValueError(
        f"its zone is a {type(zone).__name__} with no name to find it by. "
        "Convert it to a zoneinfo.ZoneInfo or a datetime.timezone"
    )


def _read_clock(cls: type[datetime | time], data: Json) -> datetime | time:
    text, fold, *stored = data
    zone: tzinfo | None
    match stored:
        case []:
            zone = None
        case ["zone", str(key)]:
            zone = ZoneInfo(key)
        case ["offset", int(offset), *name]:
            zone = timezone(offset * _MICROSECOND, *name)
        case ["parsed", int(seconds)]:
            zone = TzInfo(seconds)
        case _:
            raise ValueError("a time has a zone of no known form")
    return cls.fromisoformat(text).replace(tzinfo=zone, fold=fold)


def _write_bytes(value: bytes) -> str:
    return b64encode(value).decode()


def _read_bytes(text: str) -> bytes:
    return b64decode(text, validate=True)


# The tag, the type, the JSON type of the payload, the encoder and the reader. Tags are stored.
_FORMS: list[tuple[str, type, type, Callable[[Any], Json], Callable[[Json], Any]]] = [
    # Hexadecimal, since Python limits the length of decimal text.
    ("int", int, str, hex, lambda text: int(text, 16)),
    ("float", float, str, float.hex, float.fromhex),
    (
        "str",
        str,
        str,
        lambda value: _write_bytes(value.encode(errors="surrogatepass")),
        lambda text: _read_bytes(text).decode(errors="surrogatepass"),
    ),
    ("bytes", bytes, str, _write_bytes, _read_bytes),
    ("decimal", Decimal, str, str, Decimal),
    ("uuid", UUID, str, str, UUID),
    ("date", date, str, date.isoformat, date.fromisoformat),
    ("datetime", datetime, list, _write_clock, lambda data: _read_clock(datetime, data)),
    ("time", time, list, _write_clock, lambda data: _read_clock(time, data)),
    (
        "timedelta",
        timedelta,
        list,
        lambda value: [value.days, value.seconds, value.microseconds],
        lambda data: timedelta(*data),
    ),
]
WRITERS = {cls: (tag, write) for tag, cls, _, write, _ in _FORMS}
READERS = {tag: (payload, read) for tag, _, payload, _, read in _FORMS}
