"""Which records to undo when a failure ends a turn, so that a resume tries again only what failed.

A step's failure is recorded, because the code may catch it, and a replay must then take the same
path. Whether it is caught is known only later. So the exception carries a list of undo functions,
which grows as it rises: one forgets the failed step, one reopens each call that it passes through,
and one loosens whatever an `except` or `finally` block did on the way (`Scope.loosen_since`).

If the exception reaches the top of its turn, the list is run. If it is caught, it is dropped.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from .scheduler import Strand

_ATTRIBUTE = "__rejoinder_blame__"


@dataclass(slots=True)
class _Blame:
    owner: object
    undo: list[Callable[[], None]] = field(default_factory=list)
    source: bool = False
    """It came from a step, so the exceptions that it was raised while handling are not at fault."""

    def __reduce__(self) -> tuple[type[tuple[()]], tuple[()]]:
        return tuple, ()  # a copied or pickled exception leaves the run behind


def _blame_of(error: BaseException, strand: Strand) -> _Blame:
    blame = vars(error).get(_ATTRIBUTE)
    if not isinstance(blame, _Blame) or blame.owner is not strand.fork.scheduler:
        blame = vars(error)[_ATTRIBUTE] = _Blame(strand.fork.scheduler)
    return blame


def blame(
    error: Exception, strand: Strand, *undo: Callable[[], None], source: bool = False
) -> Exception:
    """Note that `error` is about to be raised in the code that `strand` runs."""
    notes = _blame_of(error, strand)
    notes.undo += undo
    notes.source |= source
    if strand.scope is not None:
        notes.undo.append(partial(strand.scope.loosen_since, strand.scope.count))
    return error


def undo_failure(error: BaseException, strand: Strand) -> None:
    seen: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and not any(link is earlier for earlier in seen):
        seen.append(link)
        notes = _blame_of(link, strand)
        del vars(link)[_ATTRIBUTE]
        for undo in notes.undo:
            undo()
        link = None if notes.source else link.__cause__ or link.__context__
