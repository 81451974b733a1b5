"""Workflows of other frameworks. They are slow to import, so only one test's server has them."""

from agent_framework import WorkflowBuilder, WorkflowContext, executor
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

from rejoinder.orchestrations import host


def review(state):
    return {"messages": [("assistant", f"Reviewed by {interrupt({'needs': 'a name'})}.")]}


graph = StateGraph(MessagesState)
graph.add_node("draft", lambda state: {})
graph.add_node("polish", lambda state: {"messages": [("assistant", "Polished.")]})
graph.add_node(review)
graph.add_edge(START, "draft").add_edge("draft", "polish").add_edge("polish", "review")


def build_workflow():
    @executor(id="draft")
    async def draft(text: str, ctx: WorkflowContext[str]) -> None:
        await ctx.send_message(text)

    @executor(id="polish")
    async def polish(text: str, ctx: WorkflowContext[str, str]) -> None:
        await ctx.yield_output("Polished.")

    return WorkflowBuilder(start_executor=draft).add_edge(draft, polish).build()


agents = [host(graph.compile(), name="langgraph"), host(build_workflow, name="agent_framework")]
