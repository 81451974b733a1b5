"""A support desk for the public: a handoff team whose large refunds need a manager.

Try "Please refund order B42". The customer can chat on while the refund waits. With keys such as
REJOINDER_API_KEYS=shop/customer:key-1,shop/boss/manager:key-2 only the second can approve it.
"""

import logging
import os
import re

from rejoinder.engine import ToolCall
from rejoinder.examples.models import call, model, tool_said, user_said
from rejoinder.examples.refund import ORDERS, pay
from rejoinder.orchestrations import Agent, Prompt, ToolApproval, handoff, tool

log = logging.getLogger(__name__)

LIMIT = 100
APPROVAL_SECONDS = float(os.environ.get("SUPPORT_APPROVAL_SECONDS", 3 * 24 * 60 * 60))


def tell_managers(request: ToolApproval, call_id: str) -> None:
    log.info("A refund awaits a manager, as %s: %s", call_id, request.prompt)


# The amount is there for the manager to see. The order decides, so the model cannot talk its way
# under the limit.
@tool(
    approval=lambda arguments: ORDERS.get(arguments["order"], 0) > LIMIT,
    to="manager",
    notify=tell_managers,
    timeout=APPROVAL_SECONDS,
)
async def refund_order(order: str, amount: int | None = None) -> str:
    """Refund an order in full.

    Args:
        order: The order's number, such as A17.
        amount: All that was paid for it. Give it if you know it.
    """
    if order not in ORDERS:
        return f"There is no such order. The customer's orders are {', '.join(ORDERS)}."
    if amount not in (None, ORDERS[order]):
        return f"Nothing was refunded: the amount of order {order} is {ORDERS[order]}."
    return await pay(order, ORDERS[order])


def order_in(prompt: Prompt) -> str | None:
    found = re.search(r"\b[A-Z]\d\d\b", user_said(prompt).upper())
    return found[0] if found else None


def triage_script(prompt: Prompt) -> str | ToolCall:
    if order_in(prompt) or "refund" in user_said(prompt).lower():
        return call("handoff_to_billing")
    return "Hello! I can help with refunds. Try: please refund order B42."


def billing_script(prompt: Prompt) -> str | ToolCall:
    if (outcome := tool_said(prompt)) and not outcome.startswith("Transferred"):
        return outcome
    if any("awaiting approval" in str(m.content) for m in prompt.messages if m.role == "tool"):
        return "Your refund is still waiting for a manager."
    if order := order_in(prompt):
        return call("refund_order", order=order, amount=ORDERS.get(order, 0))
    return f"Which order would you like refunded? You have {', '.join(ORDERS)}."


triage = Agent(
    "triage",
    model(triage_script),
    description="Greets the customer.",
    instructions="You are triage. Greet the customer, and hand refunds to billing.",
    trust_client=False,
)
billing = Agent(
    "billing",
    model(billing_script),
    description="Refunds orders.",
    instructions=(
        "You are billing. Refund the order that the customer names, and tell the outcome. "
        f"The orders and their amounts are {ORDERS}."
    ),
    tools=[refund_order],
    history=40,
    trust_client=False,
)
support = handoff("support", [triage, billing], description="A support desk that gives refunds.")

agents = [support]
