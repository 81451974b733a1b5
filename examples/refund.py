"""A plain workflow: a refund that two people must approve. Send it an order, such as A17."""

import logging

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


@workflow
async def refund(ctx: Context, order: str) -> str:
    """Refund an order, once a manager and finance have approved."""
    order = order.strip().upper()
    amount = await ctx.step(look_up, order)
    if amount is None:
        return f"There is no such order. Send one of {', '.join(ORDERS)}."
    manager, finance = await ctx.gather(
        ctx.ask(Approve(order=order, amount=amount), to="manager"),
        ctx.ask(Approve(order=order, amount=amount), to="finance"),
    )
    if not (manager and finance):
        return "Declined."
    return await ctx.step(pay, order, amount)


agents = [refund]
