"""The paging that all lists share."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from starlette.datastructures import QueryParams

from ..errors import ApiError, quote, unknown_cursor
from .fields import choice, integer

Json = dict[str, Any]

_NO_FILTERS = ("after", "limit", "order", "api-version")  # Azure's clients add the last to any URL


@dataclass(frozen=True, slots=True)
class Page:
    after: str | None
    limit: int
    descending: bool


def parse_page(query: Mapping[str, str]) -> Page:
    """20 entries, newest first, unless the query says otherwise."""
    limit = query.get("limit") or "20"
    count = int(limit) if limit.isdecimal() and len(limit) < 10 else limit
    order = choice((query.get("order") or "desc").lower(), "order", ("asc", "desc"))
    return Page(query.get("after") or None, integer(count, "limit", 1, 100), order == "desc")


def parse_filters(query: QueryParams, *names: str) -> dict[str, str]:
    """A misspelt or repeated filter is refused, since to ignore it would give the wrong list."""
    for name in query:
        if name not in (*names, *_NO_FILTERS):
            message = f"This list has no filter {quote(name)}. It has {', '.join(names)}."
            raise ApiError("invalid_request", message, param=name)
        if len(set(query.getlist(name))) > 1:
            message = f"{quote(name)} takes one value. Ask for each in a request of its own."
            raise ApiError("invalid_request", message, param=name)
    return {name: query[name] for name in names if query.get(name)}


def render_page(entries: list[Json], has_more: bool) -> Json:
    """An empty page has empty ids, since OpenAI's types allow no null there."""
    return {
        "object": "list",
        "data": entries,
        "first_id": entries[0]["id"] if entries else "",
        "last_id": entries[-1]["id"] if entries else "",
        "has_more": has_more,
    }


def first_page(entries: list[Json], page: Page) -> Json:
    """Of entries that begin past the cursor, and are in the page's order."""
    return render_page(entries[: page.limit], len(entries) > page.limit)


def page_of(entries: list[Json], page: Page) -> Json:
    """One page of a whole list that is given oldest first."""
    if page.descending:
        entries = entries[::-1]
    if page.after is not None:
        at = next((n for n, entry in enumerate(entries) if entry["id"] == page.after), None)
        if at is None:
            raise unknown_cursor(page.after)
        entries = entries[at + 1 :]
    return first_page(entries, page)
