"""A hosted agent that is asked to act only after a sleep."""

import os
from importlib import import_module

from rejoinder import workflow
from rejoinder.orchestrations import host
from tests.frameworks.model import do, use

desk = host(import_module(f"tests.frameworks.apps.{os.environ['FRAMEWORK']}_desk").desk)


@workflow
async def cooling_off(ctx, order: str) -> str:
    ctx.state.set("orders", number := ctx.state.get("orders", 0) + 1)
    await ctx.say(f"Order {number} is noted.")
    await ctx.sleep(1)
    if not order.isdigit():
        return "That is no amount."
    return await ctx.call(desk, do(use("pay", job=os.environ["DESK"], amount=int(order))))


agents = [cooling_off]
