"""The stored form of a trace. A row is `[type, milliseconds since created_at, path, address, …]`.

A row of a step, a call or a failure may end with an object of its causes. Types and details that a
later release has added are left out when it is read.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from .items import Json
from .records import Response

Row = list[Any]

CONTENT = "content"
"""The key, among a row's causes, of all that `trace_content` adds."""

_DETAILS = {
    "call": ("phase", "causes"),
    "step": ("phase", "name", "causes"),
    "request": ("call_id", "kind", "to"),
    "wait": ("call_id", "for", "kind"),
    "answer": ("call_id", "outcome", "user", "roles"),
    "attempt": ("attempt",),
    "failure": ("causes",),
    "truncated": (),
}


def of_type(rows: Iterable[Row], *types: str) -> Iterator[Json]:
    """The rows of these types, each as its address and its details by name."""
    for kind, _, _, address, *details in (row for row in rows if row[0] in types):
        yield dict(zip(_DETAILS[kind], details, strict=False), address=address)


def render_trace(response: Response, rows: list[Row]) -> list[Json]:
    events = []
    for kind, ms, path, address, *details in (row for row in rows if row[0] in _DETAILS):
        event = {
            "type": kind,
            "at": response.created_at + ms / 1000,
            "path": path,
            "address": address,
        }
        event |= zip(_DETAILS[kind], details, strict=False)
        if kind == "step" and event["phase"] != "started":
            event["attempts"] = 1
        if isinstance(causes := event.pop("causes", None), dict):
            event = causes.pop(CONTENT, {}) | event | causes
        events.append(event)
    return events


def without_content(rows: list[Row]) -> list[Row]:
    def bare(detail: Any) -> Any:
        is_causes = isinstance(detail, dict) and CONTENT in detail
        return {k: v for k, v in detail.items() if k != CONTENT} if is_causes else detail

    return [[bare(detail) for detail in row] for row in rows]


def without_words(rows: list[Row]) -> list[Row]:
    """With no content, and only the type of each error, since its text may quote what was said."""
    rows = without_content(rows)
    for row in rows:
        if isinstance(causes := row[-1], dict):
            row[-1] = causes = {name: value for name, value in causes.items() if name != "retried"}
            if "error" in causes:
                causes["error"] = causes["error"] | {"text": "", "traceback": None}
    return rows
