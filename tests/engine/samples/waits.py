"""The program of waits.checkpoint, which stopped at its last line with the clock at 1000."""

from rejoinder import workflow


@workflow
async def waits(ctx):
    index, _ = await ctx.race(ctx.wait_for("never", key=1), ctx.sleep(0))
    vote = await ctx.ask("Yes?", bool, signed=True, exclude=["ann"], waiting="Soon.")
    await ctx.sleep(60)
    return [index, vote.value, vote.user]
