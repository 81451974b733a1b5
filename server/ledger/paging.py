"""Reading several indexes as one list, in either order, from a cursor on."""

from __future__ import annotations

import math
import operator
from collections.abc import AsyncIterator, Sequence
from heapq import merge

from ..stores import IndexEntry, Store

Cursor = tuple[float, str]
"""The score and the member of the last entry that was read."""

_BATCH = 100


async def batches(
    store: Store,
    indexes: Sequence[str],
    after: Cursor | None,
    *,
    descending: bool,
    first: int = _BATCH,
) -> AsyncIterator[list[IndexEntry]]:
    """`first` is the size of the first batch, which is often the only one that is read."""
    size = first
    while True:
        pages = [await _page(store, index, after, descending, size) for index in indexes]
        batch = list(merge(*pages, key=_cursor, reverse=descending))[:size]
        if not batch:
            return
        yield batch
        if len(batch) < size:
            return
        after, size = _cursor(batch[-1]), _BATCH


def _cursor(entry: IndexEntry) -> Cursor:
    return entry.score, entry.member


async def _page(
    store: Store, index: str, after: Cursor | None, descending: bool, size: int
) -> list[IndexEntry]:
    """At least `size` of an index's entries past the cursor, if it has so many."""
    low, high = -math.inf, math.inf
    if after is not None:
        low, high = (low, after[0]) if descending else (after[0], high)
        size += await store.count(index, after[0], after[0])  # some of these come before it
    entries = await store.read_index(index, low, high, limit=size, descending=descending)
    is_past = operator.lt if descending else operator.gt
    return [entry for entry in entries if after is None or is_past(_cursor(entry), after)]
