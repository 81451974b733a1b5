"""Reading requests. Whatever comes out is valid; whatever does not raises `ApiError`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .body import MAX_VALUES, parse_json
from .errors import ApiError
from .fields import boolean, choice, identifier, integer, optional, string, unsupported
from .items import Item, is_unknown_tool_error, parse_items
from .options import parse_metadata, parse_options

__all__ = [
    "Create",
    "Item",
    "Page",
    "is_unknown_tool_error",
    "parse_create",
    "parse_items",
    "parse_json",
    "parse_metadata",
    "parse_page",
]


@dataclass(slots=True)
class Create:
    """A request for a response."""

    model: str | None
    items: list[Item]
    previous_response_id: str | None
    conversation: str | None
    stream: bool
    background: bool
    store: bool
    options: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Page:
    after: str | None
    limit: int
    descending: bool


def parse_create(body: bytes, *, max_depth: int, max_items: int) -> Create:
    raw = parse_json(body, max_depth=max_depth, max_values=max(MAX_VALUES, 50 * max_items))
    if not raw and b"{" not in body:
        message = 'The request has no body. Send JSON, such as {"input": "Hello"}.'
        raise ApiError("invalid_json", message)
    get = raw.get
    if get("messages") and get("input") is None:
        # Ignoring it, as other unknown fields are, would run the agent on nothing.
        raise unsupported("messages", "Chat Completions", "Send the messages as 'input'.")

    previous = optional(identifier, get("previous_response_id"), "previous_response_id")
    conversation = optional(_conversation, get("conversation"), "conversation")
    if previous and conversation:
        message = "Give either 'conversation' or 'previous_response_id', not both."
        raise ApiError("mutually_exclusive_parameters", message, param="conversation")

    background = optional(boolean, get("background"), "background") is True
    store = optional(boolean, get("store"), "store") is not False
    if background and not store:
        message = "A background response must be stored to be read. Leave out 'store': false."
        raise ApiError("invalid_request", message, param="store")

    return Create(
        optional(string, get("model"), "model") or None,
        parse_items(get("input"), param="input", max_items=max_items),
        previous,
        conversation,
        optional(boolean, get("stream"), "stream") is True,
        background,
        store,
        parse_options(raw),
    )


def _conversation(value: Any, param: str) -> str:
    if type(value) is dict:
        return identifier(value.get("id"), f"{param}.id")
    return identifier(value, param)


def parse_page(query: Mapping[str, str]) -> Page:
    """The paging of a list: 20 entries, newest first, unless the query says otherwise."""
    limit = query.get("limit") or "20"
    count = int(limit) if limit.isdecimal() and len(limit) < 10 else limit
    order = choice((query.get("order") or "desc").lower(), "order", ("asc", "desc"))
    return Page(query.get("after") or None, integer(count, "limit", 1, 100), order == "desc")
