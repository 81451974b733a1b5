"""A plain workflow: a refund that two people must approve. Send it an order, such as A17."""

import logging
from collections.abc import Awaitable
from datetime import timedelta

from rejoinder import Context, Request, workflow

log = logging.getLogger(__name__)

ORDERS = {"A17": 40, "B42": 250, "C03": 900}
PAID: dict[str, int] = {}  # Stands for a payment provider, which would outlive this process.


class Approve(Request[bool], name="approve"):
    """Approve this refund?"""

    order: str
    amount: int


async def look_up(order: str) -> int | None:
    return ORDERS.get(order)


async def pay(order: str, amount: int) -> str:
    # The order is the idempotency key: another conversation may ask for the same refund.
    if order in PAID:
        return f"Order {order} has been refunded already."
    PAID[order] = amount
    log.info("Refunded %d for order %s.", amount, order)
    return f"Refunded {amount} for order {order}."


async def both_agree(ctx: Context, one: Awaitable[bool], other: Awaitable[bool]) -> bool:
    """A no decides at once, which withdraws the other request. A lone yes lapses in a week."""
    has_a_yes = f"yes at {ctx.address}"

    async def verdict(answer: Awaitable[bool]) -> bool:
        if not await answer:
            return False
        if ctx.state.get(has_a_yes):
            return True
        ctx.state.set(has_a_yes, True)
        await ctx.sleep(timedelta(weeks=1))
        return False

    _, agreed = await ctx.race(verdict(one), verdict(other))
    return bool(agreed)


@workflow
async def refund(ctx: Context, order: str) -> str:
    """Refund an order, once a manager and finance have approved."""
    order = order.strip().upper()
    amount = await ctx.step(look_up, order)
    if amount is None:
        return f"There is no such order. Send one of {', '.join(ORDERS)}."
    request = Approve(order=order, amount=amount)
    if not await both_agree(ctx, ctx.ask(request, to="manager"), ctx.ask(request, to="finance")):
        return "Declined."
    return await ctx.step(pay, order, amount)


agents = [refund]
