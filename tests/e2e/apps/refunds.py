"""A refund that needs two approvals. Each effect leaves a line in the file $EFFECTS."""

import os

from rejoinder import Context, Request, workflow


class Approve(Request[bool], name="approve"):
    order: str
    amount: int


def effect(line):
    with open(os.environ["EFFECTS"], "a") as file:
        print(line, file=file)


def look_up(order):
    effect(f"look_up {order}")
    return 40


def pay(order, amount):
    effect(f"pay {order} {amount}")
    return f"Paid {amount} for {order}."


@workflow
async def refund(ctx: Context, order: str) -> str:
    amount = await ctx.step(look_up, order)
    manager, finance = await ctx.gather(
        ctx.ask(Approve(order=order, amount=amount), to="manager"),
        ctx.ask(Approve(order=order, amount=amount), to="finance"),
    )
    if not (manager and finance):
        return "Declined."
    return await ctx.step(pay, order, amount)


@workflow
async def date(ctx: Context, text: str) -> str:
    return f"{text} on {await ctx.ask('Which date?', repeatable=True)}"


agents = [refund, date]
