from pydantic_ai import Agent, Tool

from tests.frameworks.apps.effects import look, pay, wait, whoami

desk = Agent(
    "openai-chat:script",
    name="desk",
    tools=[Tool(pay, requires_approval=True), look, wait, whoami],
)
