"""Emptying deleted messages in the arguments of a step, whose turn may still see them whole."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ..codec import refers_to
from .frames import Frame

_DEEPEST = 8
"""How far to look into containers that cannot be stored. Such a one may contain itself."""


def redacted(value: Any, frame: Frame, hints: tuple[Any, ...], depth: int = 0) -> Any:
    """A copy with every hidden message emptied, or the value itself if it holds none."""
    run = frame.run
    if value is run.deps or depth > _DEEPEST:
        return value
    try:
        stored = frame.encode(value, "an argument", hints)
    except Exception:  # a live object, or a container with one in it
        return _part_by_part(value, partial(redacted, frame=frame, hints=hints, depth=depth + 1))
    if not refers_to(stored, run.hidden):
        return value
    return frame.decode(stored, hints, transcript=run.transcript.hiding(run.hidden))


def _part_by_part(value: Any, redact: Callable[[Any], Any]) -> Any:
    if type(value) is partial:
        keywords = {name: redact(each) for name, each in value.keywords.items()}
        return partial(redact(value.func), *map(redact, value.args), **keywords)
    if type(value) not in (list, tuple, dict):
        return value
    parts = list(value.values() if type(value) is dict else value)
    copies = [redact(part) for part in parts]
    if all(copy is part for copy, part in zip(copies, parts, strict=True)):
        return value
    return dict(zip(value, copies, strict=True)) if type(value) is dict else type(value)(copies)
