"""A graph with parallel nodes in a subgraph, sync and async, and two tools in one node."""

import operator
from typing import Annotated, TypedDict

from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, StateGraph

from tests.frameworks.apps.effects import look, mark, wait


class State(TypedDict):
    job: str
    ran: Annotated[list[str], operator.add]


def marking(name):
    def node(state: State):
        mark(state["job"], name)
        return {"ran": [name]}

    return node


async def slow(state: State):
    await ChatOpenAI(model="script").ainvoke("hello")
    await tool(look).ainvoke({"job": state["job"], "order": "A1"})
    await wait(state["job"])
    return {"ran": ["slow"]}


child = StateGraph(State)
child.add_node("inner", marking("inner")).add_node("quick", marking("quick")).add_node(slow)
child.add_edge(START, "inner").add_edge("inner", "quick").add_edge("inner", "slow")

parent = StateGraph(State)
parent.add_node("first", lambda state: mark(state["job"], "first")).add_node(
    "rest", child.compile()
)
pipeline = parent.add_edge(START, "first").add_edge("first", "rest").compile()
