"""The records of a journal, as stored. docs/reference/checkpoint-format.md explains each."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..errors import CheckpointUnreadable, LaterFormat, clip
from .tree import STATE, Record

Test = Callable[[Any], object]


def _a(kind: type) -> Test:
    return lambda value: type(value) is kind


def _one_of(*choices: str) -> Test:
    return choices.__contains__


def _list_of(kind: type) -> Test:
    return lambda value: type(value) is list and all(type(each) is kind for each in value)


def _is_caller(value: Any) -> bool:
    if type(value) is not dict or value.keys() != {"tenant", "user", "roles"}:
        return False
    names = [value["tenant"]] if value["user"] is None else [value["tenant"], value["user"]]
    return all(type(name) is str and name for name in names) and bool(_TEXTS(value["roles"]))


def _is_firings(value: Any) -> bool:
    return type(value) is dict and all(type(key) is str for key in value.values())


_TEXT, _NUMBER, _TIME, _TEXTS = _a(str), _a(int), _a(float), _list_of(str)

# A field means the same in every kind of record. Those not listed hold any value, or are flags.
_TESTS: dict[str, Test] = {
    **dict.fromkeys(("name", "print", "seed", "lane", "shape", "each", "id", "path", "to"), _TEXT),
    **dict.fromkeys(("count", "version", "depth", "restarts", "node", "hidden"), _NUMBER),
    **dict.fromkeys(("at", "deadline"), _TIME),
    **dict.fromkeys(("history", "messages"), _list_of(dict)),
    "caller": _is_caller,
    **dict.fromkeys(("displaced", "exclude", "late", "lost"), _TEXTS),
    **dict.fromkeys(("key", "waiting"), _TEXT),
    "by": _is_caller,
    "answered_at": _TIME,
    "winner": _NUMBER,
    "expects": _list_of(int),
    "firings": _is_firings,
    "found": _a(list),
    "outcome": _one_of("answered", "timed_out", "withdrawn"),
    "status": _one_of("running", "paused", "broken"),
}

_CALL = {"name", "print"}
_REQUIRED = {
    "turns": {"count"},
    "input": {"seed", "caller", "history", "messages"},
    "turn": {"name", "version", "caller", "status", "input"},
    "call": {*_CALL, "version"},
    "node": {"name", "version", "input", "lane", "depth"},
    "join": {"name", "lane", "expects", "firings"},
    "step": _CALL,
    "retry": {"seed"},
    "say": _CALL,
    "note": _CALL,
    "append": {*_CALL, "result"},
    "read": {*_CALL, "found"},
    "write": _CALL,
    "ask": {*_CALL, "id", "path", "at"},
    "timer": {*_CALL, "id", "path", "at", "deadline"},
    "event": {*_CALL, "id", "path", "at", "key"},
    "race": {*_CALL, "winner", "late", "lost"},
    "value": {"value"},
}
_PARENTS = ("turn", "call", "node", "join")


def checked(rows: Any) -> dict[str, Record]:
    """Stored rows, once they are known to form a tree of records that this release knows."""
    if not isinstance(rows, dict):
        raise CheckpointUnreadable("The checkpoint's journal is not a map of records.")
    for address, record in rows.items():
        if fault := _fault(record):
            _refuse_later_kinds(rows)
            raise CheckpointUnreadable(f"The checkpoint's record at {clip(address)} {fault}.")
    for address, record in rows.items():
        if not _is_in_place(address, record["kind"], rows):
            raise CheckpointUnreadable(
                f"The checkpoint has a record of kind {record['kind']} at {clip(address)}, where "
                "none can be."
            )
    return rows


def is_beyond_first_release(record: Record) -> bool:
    """Whether version 0.1.0 would take this record for damage, or let the wrong person answer."""
    return record["kind"] in ("timer", "event", "race") or "exclude" in record


def _refuse_later_kinds(rows: dict[str, Any]) -> None:
    """One record of an unknown kind explains any other that looks wrong to this release."""
    for address, record in rows.items():
        kind = record.get("kind") if type(record) is dict else None
        if type(kind) is str and kind not in _REQUIRED:
            raise LaterFormat(
                f"The checkpoint's record at {clip(address)} is of no known kind ({clip(kind)}): "
                "upgrade Rejoinder."
            )


def _fault(record: Any) -> str | None:
    kind = record.get("kind") if type(record) is dict else None
    if type(kind) is not str or kind not in _REQUIRED:
        return "is of no known kind"
    if missing := _REQUIRED[kind] - record.keys():
        return f"has no {min(missing)}"
    for name, value in record.items():
        if name in _TESTS and not _TESTS[name](value):
            return f"has no valid {name}"
    if kind in ("step", "say") and ("result" in record) == ("error" in record):
        return "needs either a result or an error"
    if ("by" in record) != ("answered_at" in record):
        return "has half a signature"
    counted = kind == "read" and not record["name"].startswith("state ")
    if counted and [type(each) for each in record["found"]] not in ([int], [bool]):
        return "has no valid found"
    return None


def _is_in_place(address: str, kind: str, rows: dict[str, Record]) -> bool:
    above, slash, key = address.rpartition("/")
    if slash and (above not in rows or rows[above]["kind"] not in _PARENTS):
        return False
    if key.startswith(STATE):
        return kind == "value"
    if slash:
        return bool(key) and kind not in ("turns", "input", "turn")
    if kind == "turn":
        count = rows.get("turns", {}).get("count", 0)
        return key.isascii() and key.isdecimal() and len(key) < 20 and int(key) <= count
    return key == kind and kind in ("turns", "input")
