from agent_framework import Agent, tool
from agent_framework.openai import OpenAIChatCompletionClient

from tests.frameworks.apps.effects import look, pay, wait, whoami

desk = Agent(
    OpenAIChatCompletionClient(model="script"),
    name="desk",
    tools=[tool(pay, approval_mode="always_require"), look, wait, whoami],
)
