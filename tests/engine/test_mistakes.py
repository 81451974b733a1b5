"""A newcomer's mistakes get an error that names them, and never a wrong result."""

import gc
import sys
from typing import TypedDict

import pytest

from rejoinder import Context, Graph, InvalidInput, Message, Retry, UsageError, workflow


@workflow
async def approval(ctx, value=None):
    return await ctx.ask("Pay?", bool)


@pytest.mark.parametrize(
    "unawaited",
    [
        lambda ctx: ctx.ask("Pay?", bool),
        lambda ctx: ctx.ask("Pay?") != "no",
        lambda ctx: ctx.step(bool),
        lambda ctx: ctx.call(approval),
        lambda ctx: ctx.gather(ctx.ask("Pay?", bool)),
    ],
    ids=["ask", "compared", "step", "call", "gather"],
)
@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
async def test_a_forgotten_await_approves_nothing(unawaited):
    paid = []

    @workflow
    async def pay(ctx):
        if unawaited(ctx):
            await ctx.step(paid.append, 40)

    error = (await pay.run()).error
    assert (type(error), "was not awaited" in str(error), paid) == (UsageError, True, [])
    del error
    gc.collect()  # so that Python's own warning comes here


@pytest.mark.parametrize("as_graph", [False, True])
async def test_an_input_type_that_does_not_exist_at_run_time_is_not_taken_for_text(as_graph):
    @workflow
    async def claim(ctx, claim: "list[Unimported]"):  # noqa: F821
        return claim

    with pytest.raises(UsageError, match="Unimported"):
        await (Graph("claims", start=claim).build() if as_graph else claim).run("[]")


def test_a_workflow_with_no_ctx_is_refused():
    async def alone(order: str): ...
    async def swapped(orders: list[str], ctx: Context): ...

    for body in (alone, swapped):
        with pytest.raises(TypeError, match="gets the Context"):
            workflow(body)


async def test_the_default_of_an_input_applies_only_when_none_is_given():
    @workflow
    async def count(ctx, n: int | None = 3):
        return f"n={n}"

    @workflow
    async def parent(ctx):
        return [await ctx.call(count), await ctx.call(count, None)]

    assert (await count.run()).outputs == ["n=3"]
    assert (await parent.run()).outputs == [["n=3", "n=None"]]


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda ctx: ctx.step(approval, 1), "ctx.call"),
        (lambda ctx: ctx.ask("Which?", ["a", "b"]), "Literal"),
        (lambda ctx: ctx.ask("When?", timeout="1h"), "number of seconds"),
        (lambda ctx: ctx.step(print, retry=Retry(on=[KeyError])), "tuple"),
    ],
)
async def test_a_wrong_argument_is_named(mistake, advice):
    @workflow
    async def wrong(ctx):
        await mistake(ctx)

    assert advice in str((await wrong.run()).error)


async def test_a_typed_dict_is_read_or_says_which_one_to_use():
    class Order(TypedDict):
        id: int

    @workflow
    async def order(ctx, order: Order):
        return order["id"]

    if sys.version_info >= (3, 12):
        assert (await order.run('{"id": 7}')).outputs == [7]
    else:
        with pytest.raises(InvalidInput, match="typing_extensions"):
            await order.run('{"id": 7}')


def test_a_message_in_a_string_is_its_text():
    assert f"Verdict: {Message('assistant', 'yes')}" == "Verdict: yes"
