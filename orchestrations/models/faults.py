"""The ways in which a model call fails, told apart by what is worth doing about them."""

from __future__ import annotations

import re
from typing import Any

from rejoinder.engine import clip

from . import ModelError

_LONGEST_WAIT = 120
_TOO_LONG = re.compile(
    r"context[ _](length|window|size|limit)|context_too_l|exceed_context|string_above_max_length"
    r"|(prompt|input|request|conversation|messages?)( \S+){0,3}? too (long|large)|request_too_large"
    r"|(prompt|input)[ _](token count|length|tokens).{0,60}exceed|maximum (model|prompt) length"
    r"|too many (input|prompt) tokens|exceeded model token limit|reduce the length"
    r"|`max_new_tokens` must be <=|code: 413|range of input length|prompt exceeds max"
    r"|number of tokens in the prompt",
    re.IGNORECASE,
)
_THROTTLED = re.compile(r"rate[ _]limit|throttl|code: 429", re.IGNORECASE)
_WINDOW = re.compile(
    r"(?:maximum (?:context|prompt|model) length (?:is|of)|context size|n_ctx|tokens allowed"
    r"|limit of)\W+(\d{3,9})|> (\d{3,9}) maximum",
    re.IGNORECASE,
)
_BAD_REQUEST = re.compile(r"invalid|bad_?request|\b4(00|13|22)\b", re.IGNORECASE)
_LASTING = re.compile(r"quota|auth|permission|not_found|policy|\b40[1-4]\b", re.IGNORECASE)


class Interrupted(ModelError):
    """A passing fault: the same request may well work."""

    wait: float | None = None
    """The seconds that the provider asked to be left alone for."""


class Rejected(ModelError):
    """The provider will not take this request, though it might take another."""


def is_too_long(error: Exception) -> bool:
    """Whether a provider said, by a code or in words, that the prompt does not fit the model."""
    text = str(error)[:4000]
    return bool(_TOO_LONG.search(text)) and not _THROTTLED.search(text)


def stated_window(error: Exception) -> int | None:
    """The tokens that the model takes, if such an error gives the number."""
    found = _WINDOW.search(str(error)[:4000])
    return int(found[1] or found[2]) if found else None


def status_fault(
    status: int | None, text: str, *, wait: float | None, may_retry: bool = True
) -> ModelError:
    """What an HTTP status means. With no status, there was no response."""
    if status in (400, 415, 422):
        return Rejected(text)
    is_passing = status is None or status >= 500 or status in (408, 409, 429)
    if not (is_passing and may_retry) or (wait or 0) > _LONGEST_WAIT:
        return ModelError(text)
    fault = Interrupted(text)
    fault.wait = wait if wait is not None and wait > 0 else None
    return fault


def stream_fault(error: Any) -> ModelError:
    """What an error event means. Its stream began with a 200, so only its code can tell."""
    fields = error if isinstance(error, dict) else {"message": error}
    codes = " ".join(str(fields[name]) for name in ("code", "type") if fields.get(name))[:200]
    said = f"{clip(fields.get('message') or 'no reason', 1000)} ({codes or 'no code'})"
    fault = Interrupted(f"its stream ended with an error: {said}")
    if is_too_long(fault) or _LASTING.search(codes):
        return ModelError(*fault.args)
    return Rejected(*fault.args) if _BAD_REQUEST.search(codes) else fault
