"""The program whose runs are in format-2-hosted. It stands for a user's, so it is never edited."""

import os

import agent_framework
import agents as agents_sdk
import pydantic_ai
from agent_framework.openai import OpenAIChatCompletionClient
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_openai import ChatOpenAI

from rejoinder.orchestrations import host


def effect(name: str) -> None:
    with open(os.environ["EFFECTS"], "a") as effects:
        print(name, file=effects)


def look(order: str) -> str:
    """Look up an order."""
    effect("look")
    return f"found {order}"


def pay(amount: int) -> str:
    """Pay an amount."""
    effect("pay")
    return f"paid {amount}"


theirs = {
    "agent_framework": agent_framework.Agent(
        OpenAIChatCompletionClient(model="script"),
        name="desk",
        tools=[look, agent_framework.tool(pay, approval_mode="always_require")],
    ),
    "langgraph": create_agent(
        ChatOpenAI(model="script"),
        tools=[look, pay],
        middleware=[HumanInTheLoopMiddleware(interrupt_on={"pay": True})],
    ),
    "openai_agents": agents_sdk.Agent(
        name="desk",
        model="script",
        tools=[agents_sdk.function_tool(look), agents_sdk.function_tool(pay, needs_approval=True)],
    ),
    "pydantic_ai": pydantic_ai.Agent(
        "openai-chat:script", tools=[look, pydantic_ai.Tool(pay, requires_approval=True)]
    ),
}
agents = [host(agent, name=name) for name, agent in theirs.items()]
