"""Reading a request's body without holding up the other requests."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from starlette.concurrency import run_in_threadpool

from .endpoint import Visit

T = TypeVar("T")

_LARGE = 1_000_000


async def parsed(visit: Visit, parse: Callable[[bytes], T]) -> T:
    """A large body takes long enough to parse that streams would stall and leases go unrenewed."""
    body = await visit.body()
    return parse(body) if len(body) <= _LARGE else await run_in_threadpool(parse, body)
