"""Whichever model call fails, the resumed turn says the same and repeats nothing that finished."""

import asyncio
import itertools

import agent_framework as af
import agents
import pydantic_ai
import pytest
from agent_framework import orchestrations as patterns
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph

from rejoinder.orchestrations import host
from tests.support.model_server import Say, calls

from .apps.agent_framework_cases import agent, team_of
from .chat import Chat, on_one_loop
from .test_agent_framework import plan_and_finish

pytestmark = on_one_loop

looked_up = []


async def look(order: str) -> str:
    """Look up an order. The first takes longest."""
    await asyncio.sleep(0.2 if order == "A" else 0)
    looked_up.append(order)
    return f"found {order}"


def script(call):
    """Each agent uses its first tool once on the user's words, and then reports the result."""
    role, text = call.last
    if "manager" in call.instructions:
        return plan_and_finish(call)
    if role == "tool" and "andoff" not in text:
        return "I have read it." if "reader" in call.instructions else f"Done: {text}"
    if "triage" in call.instructions:
        return calls("handoff_to_clerk")
    return calls("look", order=text[:9]) if "look" in call.tools else calls("both")


def magentic():
    team = [agent("reader", tools=[look])]
    return patterns.MagenticBuilder(participants=team, manager_agent=agent("manager"))


def group_chat():
    return patterns.GroupChatBuilder(
        participants=[agent(name, tools=[look]) for name in ("pro", "con")],
        selection_func=lambda state: ["pro", "con"][state.current_round % 2],
        max_rounds=2,
        output_from="all",
    )


def handoff():
    team = [*team_of("triage"), *team_of("clerk", tools=[look])]
    return patterns.HandoffBuilder(participants=team).with_start_agent(team[0])


def function():
    clerk = agent("clerk", tools=[look])

    @af.workflow
    async def both(text: str) -> str:
        return " ".join(reply.text for reply in await asyncio.gather(*map(clerk.run, "AB")))

    return both


def subgraphs():
    first, second = (create_agent(ChatOpenAI(model="script"), [look], name=n) for n in "ab")

    def ask_again(state):
        return {"messages": [("user", "B")]}

    graph = StateGraph(MessagesState).add_sequence([("a", first), ask_again, ("b", second)])
    return graph.add_edge(START, "a")


def sdk_delegates():
    clerk = agents.Agent(name="clerk", model="script", tools=[agents.function_tool(look)])

    @agents.function_tool(failure_error_function=None)
    async def both() -> str:
        runs = (agents.Runner.run(clerk, order) for order in "AB")
        return " ".join(run.final_output for run in await all_of(runs))

    return agents.Agent(name="boss", model="script", tools=[both])


def pydantic_delegates():
    clerk = pydantic_ai.Agent("openai-chat:script", tools=[look], name="clerk")

    async def both() -> str:
        return " ".join(run.output for run in await all_of(map(clerk.run, "AB")))

    return pydantic_ai.Agent("openai-chat:script", tools=[both])


async def all_of(runs):
    """Like `gather`, but a failure is raised only once the others are done."""
    results = await asyncio.gather(*runs, return_exceptions=True)
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results


def can_fail(call):
    """Magentic catches the failure of a call for its progress, and plans again."""
    return "is_request_satisfied" not in call.last[1]


def failing_at(place):
    number = itertools.count()
    return lambda call: (
        Say("No.", status=400) if can_fail(call) and next(number) == place else script(call)
    )


@pytest.mark.parametrize(
    "build", [magentic, group_chat, handoff, function, subgraphs, sdk_delegates, pydantic_delegates]
)
async def test_a_turn_is_resumed_after_a_failure_of_each_model_call(model, build):
    hosted = host(build, name="hosted")
    model.reset(script)
    looked_up.clear()
    expected, lookups, made = await Chat(hosted).say("A"), sorted(looked_up), list(model.calls)
    assert expected and lookups
    for place in range(sum(map(can_fail, made))):
        model.reset(failing_at(place))
        looked_up.clear()
        chat = Chat(hosted)
        said = await chat.say("A", fails=True)
        assert [*said, *await chat.run()] == expected, place
        assert sorted(looked_up) == lookups, place
        # The call that failed is made again, and so is the last reply that its node had got.
        assert len(model.calls) <= len(made) + 2, place
