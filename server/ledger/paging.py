"""Reading several indexes as one list, in either order, from a cursor on."""

from __future__ import annotations

import math
from collections.abc import AsyncIterator, Sequence
from heapq import merge

from ..stores import Hint, Store

Cursor = tuple[float, str]
"""The score and the member of the last entry that was read."""

_BATCH = 100


async def batches(
    store: Store, indexes: Sequence[str], after: Cursor | None, *, descending: bool
) -> AsyncIterator[list[Hint]]:
    while True:
        pages = [await _page(store, index, after, descending) for index in indexes]
        batch = list(merge(*pages, key=_cursor, reverse=descending))[:_BATCH]
        if not batch:
            return
        yield batch
        after = _cursor(batch[-1])


def _cursor(entry: Hint) -> Cursor:
    return entry.score, entry.member


async def _page(store: Store, index: str, after: Cursor | None, descending: bool) -> list[Hint]:
    """At least a batch of an index's entries past the cursor, if it has so many."""
    low, high, size = -math.inf, math.inf, _BATCH
    if after is not None:
        low, high = (low, after[0]) if descending else (after[0], high)
        size += await store.count(index, after[0], after[0])  # some of these come before it
    if not descending:
        entries = await store.hinted(index, low, high, limit=size)
        return [entry for entry in entries if after is None or _cursor(entry) > after]
    offset = max(0, await store.count(index, low, high) - size)
    entries = await store.hinted(index, low, high, limit=size, offset=offset)
    return [entry for entry in reversed(entries) if after is None or _cursor(entry) < after]
