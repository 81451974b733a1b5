"""A handoff between an agent on Anthropic and one on Gemini, each with a tool to approve."""

import os

from rejoinder import Agent, step_key, tool
from rejoinder.orchestrations import handoff


@tool(approval=True)
def pay() -> str:
    with open(os.environ["EFFECTS"], "a") as effects:
        print(step_key(), file=effects)
    return "Paid."


def look() -> str:
    return "Seen."


options = {"tools": [look, pay], "settings": {"reasoning": {"effort": "low"}}}
claude = Agent("claude", "anthropic:claude-sonnet-5-5", instructions="Be brief.", **options)
gemini = Agent("gemini", "google:gemini-3-pro-preview", instructions="Be brief.", **options)
agents = [handoff("team", [claude, gemini], until=lambda _: True)]
