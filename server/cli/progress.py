"""Long work, a few items at a time, with its progress on stderr."""

from __future__ import annotations

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

T = TypeVar("T")

_LINE_SECONDS = 2


async def work_through(
    items: Sequence[T], work: Callable[[T], Awaitable[object]], what: str, *, at_once: int = 32
) -> None:
    """A terminal gets a bar, and anything else a line every few seconds."""
    console, queue, done, said = Console(stderr=True), iter(items), 0, time.monotonic()
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(what, total=len(items))

        async def worker() -> None:
            nonlocal done, said
            for item in queue:
                await work(item)
                done += 1
                bar.advance(task)
                if not console.is_terminal and time.monotonic() - said >= _LINE_SECONDS:
                    said = time.monotonic()
                    print(f"{what}: {done:,} of {len(items):,}", file=sys.stderr, flush=True)

        workers = [asyncio.create_task(worker()) for _ in range(at_once)]
        try:
            await asyncio.gather(*workers)
        finally:
            for each in workers:
                each.cancel()
            await asyncio.gather(*workers, return_exceptions=True)
