"""What a trace keeps besides the order of events: why things failed, and what steps were given."""

from __future__ import annotations

import traceback
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from rejoinder.engine import Message, NotStorable, Transcript
from rejoinder.engine.host import dump_message, dumps, to_plain

from ...ledger.format.items import Json, mend
from ...ledger.format.traces import CONTENT

_LONGEST_TEXT = 2_000
_LONGEST_TRACEBACK = 8_000
_LONGEST_VALUE = 100_000
_ROOM = 4_000_000
"""Characters of tracebacks and content in a turn's trace. Past it, errors keep only their text."""
_MOST_RETRIES = 10
_DEEPEST = 3


class Causes:
    """Gathers what a run tells of each step or call, until the event that ends it."""

    __slots__ = ("_known", "_last_error", "_room", "_with_content")

    def __init__(self, *, with_content: bool) -> None:
        self._with_content, self._room = with_content, _ROOM
        self._known: dict[str, Json] = {}
        self._last_error: BaseException | None = None

    def observe(self, address: str, facts: Mapping[str, Any]) -> None:
        for name, value in facts.items():
            if name in ("error", "escaped"):
                # A failure escapes from every call on its way out. Only its source shows it.
                last, self._last_error = self._last_error, value
                shown = last is not None and (last is value or last is value.__cause__)
                if name == "error" or not shown:
                    self._known.setdefault(address, {})["error"] = self.describe(value)
            elif name == "retried":
                known = self._known.setdefault(address, {})
                known["attempts"] = known.get("attempts", 1) + 1
                known["retried"] = [*known.get("retried", ()), _brief(value)][-_MOST_RETRIES:]
            elif self._with_content:
                content = self._known.setdefault(address, {}).setdefault(CONTENT, {})
                if name == "prompt":  # a step may ask its model more than once
                    content.setdefault("prompts", []).append(self._value(value))
                else:
                    content[name] = self._value(value)

    def take(self, address: str) -> tuple[Json, ...]:
        """What to append to the trace row that ends a step or a call: its causes, or nothing."""
        return (known,) if (known := self._known.pop(address, None)) else ()

    def describe(self, error: BaseException, *, in_any_case: bool = False) -> Json:
        text = None
        if self._room > 0 or in_any_case:
            text = _cut("".join(traceback.format_exception(error)), _LONGEST_TRACEBACK)
            self._room -= len(text)
        return _brief(error) | {"traceback": text}

    def _value(self, value: Any) -> Any:
        if self._room <= 0:
            return "<left out: the trace is full>"
        shown = _shown(value, _DEEPEST)
        if len(text := dumps(shown)) > _LONGEST_VALUE:
            shown = _cut(text.decode(errors="replace"), _LONGEST_VALUE)
        self._room -= min(len(text), _LONGEST_VALUE)
        return shown


def _brief(error: BaseException) -> Json:
    try:
        text = str(error)
    except Exception:  # the same words as in its traceback
        text = "<exception str() failed>"
    return {"type": type(error).__name__, "text": _cut(text, _LONGEST_TEXT)}


def _cut(text: str, limit: int) -> str:
    half = limit // 2
    return mend(text if len(text) <= limit else f"{text[:half]}\n…\n{text[-half:]}")


def _shown(value: Any, depth: int) -> Any:
    """As JSON. A message keeps its tool calls, and a live object is named only by its type."""
    if isinstance(value, Message):
        return {"role": value.role, "content": dump_message(value)["content"]}
    if depth and isinstance(value, list | tuple | Transcript):
        return [_shown(each, depth - 1) for each in value]
    if depth and is_dataclass(value) and not isinstance(value, type):
        shown = (field.name for field in fields(value) if field.repr)
        return {name: _shown(getattr(value, name, None), depth - 1) for name in shown}
    try:
        return to_plain(value)
    except NotStorable:
        return f"<{type(value).__name__}>"
