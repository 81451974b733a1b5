"""A chain of writes in which any one lost or repeated shows."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from rejoinder.server.stores import Append, Expect, Key, LogEntry, Store, StoreUnavailable, Write

KEY = Key("acme", "counter")


def step(n: int) -> Write:
    """Takes the count from n - 1 to n, and logs that."""
    return Write(
        expect={"count": b"%d" % (n - 1) if n > 1 else Expect.ABSENT},
        put={"count": b"%d" % n},
        append=Append("log", LogEntry(n, b"counted"), 4e9),
        proof="count",
    )


async def count_through(
    store: Store, *, during: Callable[[], object], patient: bool = True
) -> None:
    """Count before, during and after a fault. Only a `patient` caller tries a write again."""
    count = 0

    async def advance() -> None:
        nonlocal count
        async with asyncio.timeout(60):
            while True:
                with suppress(*[StoreUnavailable] * patient):
                    assert await store.write(KEY, step(count + 1)), f"write {count} was lost"
                    break
        count += 1
        await asyncio.sleep(0.002)

    for _ in range(10):
        await advance()
    fault = asyncio.create_task(asyncio.to_thread(during))
    while not fault.done():
        await advance()
    await fault
    for _ in range(10):
        await advance()
    log = await store.read_log(KEY, "log", 0, limit=count + 1)
    assert [entry.position for entry in log] == list(range(1, count + 1))
