"""What the parsers of all wires share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rejoinder.engine import Part, Text

from ..errors import ApiError
from ..http.body import MAX_VALUES, parse_json
from ..http.fields import invalid
from ..ledger.format.items import Json
from ..settings import Settings


def parse_body(body: bytes, settings: Settings) -> Json:
    most_values = max(MAX_VALUES, 50 * settings.max_items)
    raw = parse_json(body, max_depth=settings.max_depth, max_values=most_values)
    if not raw and b"{" not in body:
        raise ApiError("invalid_json", "The request has no body. Send a JSON object.")
    return raw


def parse_content(raw: Any, at: str, parse_part: Callable[[Any, str], Part]) -> list[Part]:
    """A string, or a list of parts in the wire's own form."""
    if type(raw) is str:
        return [Text(raw)]
    if type(raw) is not list:
        raise invalid(at, "a string or a list of content parts", raw)
    return [parse_part(part, f"{at}[{index}]") for index, part in enumerate(raw)]
