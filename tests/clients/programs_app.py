"""What the chat programs talk to: a handoff, a plan review, a tool approval and a coder."""

import os
from pathlib import Path

from rejoinder import Agent, tool
from rejoinder.engine import ToolResult
from rejoinder.examples.delivery import delivery
from rejoinder.examples.research import research
from rejoinder.testing import ScriptedModel


@tool(approval=True)
def pay(order: str) -> str:
    """Pay for an order."""
    with Path(os.environ["PAYMENTS"]).open("a") as payments:
        print(order, file=payments)
    return f"Paid for {order}."


def calling(name, argument):
    """A model that passes the user's words to a tool, and replies with what that returned."""

    def script(prompt):
        last = prompt.messages[-1]
        if results := [part.output for part in last.content if isinstance(part, ToolResult)]:
            return results[0]
        return ScriptedModel.call(name, **{argument: last.text})

    return ScriptedModel(script, keep=0)


cashier = Agent("cashier", calling("pay", "order"), tools=[pay])
coder = Agent("coder", calling("exec_command", "cmd"))

agents = [delivery, research, cashier, coder]
