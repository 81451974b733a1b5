"""Dataclasses as stored JSON objects.

A field at its default is left out, so names and defaults alike are part of the format. A key that
this release does not know was written by a later one, and is written back as it was.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import MISSING, dataclass, field, fields
from functools import cache
from itertools import compress
from operator import attrgetter, ne
from typing import Any, TypeVar

from rejoinder.engine import CheckpointUnreadable

from .sealing import mark_waits, seal, unseal

T = TypeVar("T")
F = TypeVar("F", bound="Form")

UNSTORED = {"stored": False}
"""The `metadata` of a field that is not stored."""


@dataclass(slots=True)
class Form:
    """The value of one field of a record."""

    newer: dict[str, Any] | None = field(default=None, kw_only=True, metadata=UNSTORED)
    """The keys that a later release wrote."""

    @property
    def has_newer_waits(self) -> bool:
        """Whether it is stored under a mark that keeps version 0.1.0 from acting on it."""
        return False


@cache
def _defaults(kind: type[Any]) -> dict[str, Any]:
    return {
        f.name: f.default if f.default_factory is MISSING else f.default_factory()
        for f in fields(kind)
        if f.metadata.get("stored", True)
    }


@cache
def _getter(kind: type[Any]) -> Callable[[Any], tuple[Any, ...]]:
    return attrgetter(*_defaults(kind))  # type: ignore[arg-type]


def to_tree(value: Any) -> dict[str, Any]:
    kind: Any = type(value)
    defaults, values = _defaults(kind), _getter(kind)(value)
    differ = map(ne, values, defaults.values())
    return dict(compress(zip(defaults, values, strict=True), differ))


def from_tree(kind: type[T], tree: Any, **unstored: Any) -> tuple[T, dict[str, Any] | None]:
    """The value, and the keys that this release does not know."""
    known, newer = _defaults(kind), None  # type: ignore[arg-type]
    try:
        if not tree.keys() <= known.keys():
            newer = {name: tree.pop(name) for name in tree.keys() - known.keys()}
        return kind(**tree, **unstored), newer
    except (AttributeError, TypeError):
        raise CheckpointUnreadable(f"A stored {kind.__name__} is incomplete.") from None


def dump(value: Form, **replaced: Any) -> bytes:
    tree = to_tree(value)
    if replaced or value.newer:
        tree |= replaced | (value.newer or {})
    return mark_waits(seal(tree)) if value.has_newer_waits else seal(tree)


def load(kind: type[F], data: bytes, **unstored: Any) -> F:
    value, newer = from_tree(kind, unseal(data), **unstored)
    value.newer = newer
    return value
