"""Runs that sleep until a given time, and one that waits for an answer instead."""

import time
from collections import Counter
from datetime import UTC, datetime

from rejoinder import Context, workflow

WOKEN: Counter[str] = Counter()
TIMES: list[float] = []


def wake(name: str) -> str:
    WOKEN[name] += 1
    TIMES.append(time.time())
    return name


@workflow
async def sleep(ctx: Context, order: str) -> str:
    name, until = order.split()
    await ctx.sleep(datetime.fromtimestamp(float(until), UTC))
    return wake(name)


@workflow
async def ask(ctx: Context, text: str) -> str:
    return wake(await ctx.ask(f"Approve {text}?"))


@workflow
async def tally(ctx: Context, text: str) -> list[float]:
    """How many have woken, the most times that one has, and when the first and the last did."""
    figures = [len(WOKEN), max(WOKEN.values(), default=0), *TIMES[:1], *TIMES[-1:]]
    if text == "reset":
        WOKEN.clear()
        TIMES.clear()
    return figures


agents = [sleep, ask, tally]
