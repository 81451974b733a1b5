"""A graph within a graph: the inner one asks `a` and `b` at once, and then the outer asks `c`."""

from rejoinder import Context, Graph, workflow


@workflow
async def fork(ctx: Context, text: str) -> None:
    pass


@workflow
async def a(ctx: Context) -> int:
    return await ctx.ask("a", int)


@workflow
async def b(ctx: Context) -> int:
    return await ctx.ask("b", int)


@workflow
async def merge(ctx: Context, both: list[int]) -> dict[str, int]:
    return dict(zip("ab", both, strict=True))


@workflow
async def c(ctx: Context, so_far: dict[str, int]) -> dict[str, int]:
    return so_far | {"c": await ctx.ask("c", int)}


inner = Graph("inner", start=fork).fan_out(fork, [a, b]).join([a, b], merge).build()
agents = [Graph("outer", start=inner).chain(inner, c).build()]
