from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_openai import ChatOpenAI

from tests.frameworks.apps.effects import look, pay, wait, whoami

desk = create_agent(
    ChatOpenAI(model="script", stream_usage=True),
    name="desk",
    tools=[pay, look, wait, whoami],
    middleware=[HumanInTheLoopMiddleware(interrupt_on={"pay": True})],
)
