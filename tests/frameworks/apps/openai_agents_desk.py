from agents import Agent, function_tool

from tests.frameworks.apps.effects import look, pay, wait, whoami

desk = Agent(
    name="desk",
    model="script",
    tools=[function_tool(pay, needs_approval=True), *map(function_tool, (look, wait, whoami))],
)
