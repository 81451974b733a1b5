"""A workflow that streams as many deltas as it is told to, at once or a millisecond apart."""

import asyncio
from collections.abc import AsyncIterator

from rejoinder import Context, workflow


@workflow
async def deltas(ctx: Context, text: str) -> None:
    count, pace = text.split()

    async def pieces() -> AsyncIterator[str]:
        for _ in range(int(count)):
            yield "word "
            if pace == "paced":
                await asyncio.sleep(0.001)

    await ctx.say(pieces())


agents = [deltas]
