"""Programs in the styles that the documentation of LangGraph and LangChain teaches."""

import asyncio
import operator
import threading
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal, NotRequired, TypedDict
from urllib.parse import urlsplit

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    SummarizationMiddleware,
    after_agent,
)
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import AIMessage
from langchain_openai import ChatOpenAI
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_stream_writer
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, RetryPolicy, Send, interrupt
from pydantic import BaseModel

from rejoinder.engine import CallEvent, InvalidAnswer, Message, NotStorable
from rejoinder.orchestrations import Agent, OpenAIChat, handoff, host
from tests.support.model_server import calls

from .apps.effects import look, mark, marks, pay
from .chat import Chat, on_one_loop
from .model import do, use

pytestmark = on_one_loop


def llm():
    return ChatOpenAI(model="script", stream_usage=True)


def line(schema, *nodes, **options):
    builder = StateGraph(schema).add_sequence(nodes)
    return builder.add_edge(START, nodes[0].__name__).compile(name="line", **options)


class Log(TypedDict):
    text: str
    log: Annotated[list, operator.add]


def asking(name):
    def node(state: Log):
        return {"log": [(name, interrupt({"who": name}))]}

    node.__name__ = name
    return node


@pytest.mark.parametrize("first", [0, 1])
async def test_interrupts_in_parallel_branches_of_a_subgraph(first):
    child = StateGraph(Log).add_node(asking("a")).add_node(asking("b"))
    child = child.add_edge(START, "a").add_edge(START, "b").compile()
    parent = StateGraph(Log).add_sequence([("child", child), asking("c")]).add_edge(START, "child")
    hosted = host(
        parent.compile(checkpointer=InMemorySaver()),
        name="nested",
        output=lambda state: dict(state["log"]),
    )
    chat = Chat(hosted)
    await chat.say("go")
    assert chat.asked == [("interrupt", {"value": {"who": name}}) for name in "ab"]
    pending = chat.pending
    await chat.run(answers={pending[first].id: first + 1})
    assert chat.pending == [pending[1 - first]]
    await chat.answer(2 - first)
    assert await chat.answer(3) == [{"a": 1, "b": 2, "c": 3}]
    assert [(p.name, [q.name for q in p.parts]) for p in hosted.parts] == [
        ("child", ["a", "b"]),
        ("c", []),
    ]


async def test_a_node_asks_twice_through_a_subgraph_that_it_invokes():
    def twice(state: Log):
        return {"log": [interrupt("First?"), interrupt("Second?")]}

    child = line(Log, twice)

    def outer(state: Log):
        return {"log": child.invoke({"text": ""})["log"]}

    chat = Chat(host(line(Log, outer)))
    await chat.say("go")
    await chat.answer(False)
    assert chat.asked == [("interrupt", {"value": "Second?"})]
    assert await chat.answer({"n": 2}) == [{"text": "go", "log": [False, {"n": 2}]}]


async def test_an_answer_that_a_failed_attempt_used_does_not_answer_the_next_question():
    broken = [True]

    def twice(state: Log):
        return {"log": [interrupt("First?"), interrupt("Second?")]}

    async def shaky(state: Log):
        interrupt("Other?")
        await asyncio.sleep(0.1)
        assert not broken

    graph = (
        StateGraph(Log)
        .add_node(twice)
        .add_node(shaky)
        .add_edge(START, "twice")
        .add_edge(START, "shaky")
    )
    chat = Chat(host(graph, name="both"))
    await chat.say("go")
    await chat.answer("x", "x", fails=True)
    broken.clear()
    await chat.run()
    assert chat.asked == [("interrupt", {"value": "Second?"})]


async def test_a_sync_subgraph_in_an_async_node_does_not_deadlock():
    def inner(state: Log):
        return {"log": ["inner"]}

    child = line(Log, inner)

    async def outer(state: Log):
        return child.invoke({"text": "changed"})

    assert await Chat(host(line(Log, outer))).say("go") == [{"text": "changed", "log": ["inner"]}]


async def test_a_chatbot_with_a_tool_node_and_an_interrupt_in_a_tool(model, job):
    @tool
    def ask_human(question: str) -> str:
        """Ask a person."""
        return interrupt(question)

    tools = [ask_human, tool(look)]

    def chatbot(state: MessagesState):
        return {"messages": [llm().bind_tools(tools).invoke(state["messages"])]}

    builder = StateGraph(MessagesState).add_node(chatbot).add_node("tools", ToolNode(tools))
    builder.add_edge(START, "chatbot").add_conditional_edges("chatbot", tools_condition)
    chat = Chat(host(builder.add_edge("tools", "chatbot").compile(), name="bot"))
    looks = [use("look", job=job, order=order) for order in ("A1", "A2")]
    await chat.say(do(looks, use("ask_human", question="Sure?")))
    assert [e.phase for e in chat.of(CallEvent) if e.path == "bot/tools"] == [
        "started",
        "finished",
    ] * 2
    assert await chat.answer("quite") == ["Done: found A1 | found A2 | quite"]
    assert len(chat.deltas) > 1
    assert len({key for _, key in marks(job)}) == 2


class Route(BaseModel):
    to: Literal["greet", "other"]


async def test_only_what_is_added_to_the_chat_is_the_answer(model):
    def route(state: MessagesState) -> Command[Literal["greet"]]:
        get_stream_writer()("Routing.")
        return Command(goto=llm().with_structured_output(Route).invoke("route").to)

    def greet(state: MessagesState):
        return {"messages": [{"role": "assistant", "content": "Welcome."}]}

    async def rewrap(state: MessagesState):
        return {"messages": [*state["messages"], AIMessage((await llm().ainvoke("say")).content)]}

    builder = (
        StateGraph(MessagesState)
        .add_node(route)
        .add_sequence([greet, ("child", line(MessagesState, rewrap))])
    )
    chat = Chat(host(builder.add_edge(START, "route"), name="bot"))
    for _ in range(2):
        model.reset(['{"to": "greet"}', "Well met."])
        assert await chat.say("hi") == ["Welcome.", "Well met."]
        assert sorted(chat.notes) == ["Routing.", '{"to": "greet"}']


@dataclass
class Joke:
    subject: str


class Jokes(TypedDict):
    topic: str
    audience: str
    jokes: Annotated[list, operator.add]


async def test_map_reduce_over_a_state_that_is_not_messages(model):
    def write(joke: Joke):
        return {"jokes": [llm().invoke(joke.subject).text + interrupt("Ending?")]}

    builder = StateGraph(Jokes).add_node("write", write, input_schema=Jokes)
    builder.add_conditional_edges(
        START, lambda s: [Send("write", Joke(w)) for w in s["topic"].split()], ["write"]
    )
    chat = Chat(host(builder, name="jokes"))
    await chat.say("cats", fails=True)
    assert "JSON object with the fields topic, audience, jokes" in str(chat.error)
    await chat.say('{"subject": "cats"}', fails=True)
    assert "has the field 'subject'" in str(chat.error)
    assert await chat.say('{"topic": "cats dogs"}') == []
    assert await chat.answer("!", "?") == [
        {"topic": "cats dogs", "jokes": ["Heard: cats!", "Heard: dogs?"]}
    ]


async def test_input_and_output_functions_and_a_pydantic_state():
    class Count(BaseModel):
        words: list[str]
        total: int = 0

    def count(state: Count):
        return {"total": state.total + len(state.words)}

    def words(messages: list[Message]):
        return {"words": messages[-1].text.split()}

    chat = Chat(
        host(line(Count, count), input=words, output=lambda state: f"{state['total']} so far")
    )
    assert [await chat.say("a b"), await chat.say("c")] == [["2 so far"], ["3 so far"]]


class Contact(BaseModel):
    name: str


async def test_an_agent_with_a_context_and_a_response_format(model):
    @dataclass
    class Shop:
        owner: str = "nobody"

    @tool
    def owner(runtime: ToolRuntime[Shop]) -> str:
        """Who owns the shop."""
        return runtime.context.owner

    graph = create_agent(
        llm(), [owner], context_schema=Shop, response_format=ToolStrategy(Contact), name="shop"
    )
    for deps, told in ((None, "nobody"), (Shop("Ann"), "Ann")):
        model.reset([calls("owner"), calls("Contact", name=told)])
        assert await Chat(host(graph), deps=deps).say("who?") == [Contact(name=told)]
        assert model.calls[1].last == ("tool", told)


async def test_approvals_that_interrupt_for_each_call(model, job):
    approvals = HumanInTheLoopMiddleware({"pay": True}, interrupt_mode="per_call")
    chat = Chat(host(create_agent(llm(), [pay], middleware=[approvals], name="desk")))
    await chat.say(do([use("pay", job=job, amount=n) for n in (1, 2)]))
    assert [request["arguments"]["amount"] for _, request in chat.asked] == [1, 2]
    await chat.answer("no", "yes")
    assert [what for what, _ in marks(job)] == ["pay2"]


async def test_a_supervisor_calls_an_agent_that_needs_approval(model, job):
    payer = create_agent(llm(), [pay], middleware=[HumanInTheLoopMiddleware({"pay": True})])

    @tool
    def delegate(request: str) -> str:
        """Have it done."""
        return payer.invoke({"messages": [{"role": "user", "content": request}]})["messages"][
            -1
        ].text

    chat = Chat(host(create_agent(llm(), [delegate], name="boss")))
    await chat.say(do(use("delegate", request=do(use("pay", job=job, amount=5)))))
    assert await chat.answer("yes") == ["Done: Done: paid 5"]
    assert (chat.notes, len(model.calls)) == (["Done: paid 5"], 4)


async def test_an_entrypoint_keeps_its_tasks_and_its_previous_value(job):
    @task
    def fetch(job: str) -> str:
        return look(job, "A1")

    @entrypoint(checkpointer=InMemorySaver())
    def essay(job: str, *, previous=None):
        return {
            "found": fetch(job).result(),
            "ok": interrupt("Fine?"),
            "turn": previous["turn"] + 1 if previous else 1,
        }

    chat = Chat(host(essay))
    for turn in (1, 2):
        await chat.say(job)
        assert await chat.answer(True) == [{"found": "found A1", "ok": True, "turn": turn}]
    assert len({key for _, key in marks(job)}) == len(marks(job)) == 2


async def test_a_breakpoint_is_asked_about(job):
    def prepare(state: Log):
        return {"log": ["prepared"]}

    def act(state: Log):
        mark(job, "acted")

    chat = Chat(host(line(Log, prepare, act, interrupt_before=["act"])))
    await chat.say("go")
    assert chat.pending[0].prompt == "Go on to act?"
    assert (await chat.answer("no"), marks(job)) == (["Stopped before act."], [])
    await chat.say("go")
    await chat.answer("yes")
    assert len(marks(job)) == 1


async def test_a_node_that_is_retried_gets_a_new_reply(model):
    def parse(state: Log):
        return {"log": [int(llm().invoke("a number").text)]}

    retry = RetryPolicy(initial_interval=0.01, jitter=False, retry_on=ValueError)
    builder = StateGraph(Log).add_node(parse, retry_policy=retry).add_edge(START, "parse")
    model.reset(["many", "7"])
    assert await Chat(host(builder, name="count")).say("go") == [{"text": "go", "log": [7]}]


async def test_a_delta_channel_keeps_its_value():
    def extend(value, writes):
        return [*value, *(item for write in writes for item in write)]

    class Notes(TypedDict):
        text: str
        notes: Annotated[list, DeltaChannel(extend, snapshot_frequency=3)]

    def note(state: Notes):
        return {"notes": [state["text"]]}

    chat = Chat(host(line(Notes, note), output=lambda state: "".join(state["notes"])))
    assert [(await chat.say(letter))[0] for letter in "abcde"] == [
        "a",
        "ab",
        "abc",
        "abcd",
        "abcde",
    ]


async def test_a_graph_hands_off_with_a_command_to_its_parent(model):
    def leave(state: MessagesState):
        return Command(goto="human", graph=Command.PARENT)

    team = handoff("team", [host(line(MessagesState, leave)), Agent("human", OpenAIChat("script"))])
    assert await Chat(team).say("help") == ["Heard: help"]


async def test_state_that_cannot_be_stored_fails_and_allow_mends_it():
    def keep(state: Log):
        return {"log": [urlsplit("http://a/b") if state["text"] == "url" else threading.Lock()]}

    graph, parsed = line(Log, keep), type(urlsplit(""))
    for text, named in (("lock", "lock"), ("url", "allow=[SplitResult]")):
        chat = Chat(host(graph))
        await chat.say(text, fails=True)
        assert isinstance(chat.error, NotStorable)
        assert named in str(chat.error)
        assert "host(..., allow=" in str(chat.error)
    assert await Chat(host(graph, allow=[parsed], output=lambda s: s["log"][0].path)).say(
        "url"
    ) == ["/b"]


async def test_a_draft_is_reviewed_and_edited(model):
    class Essay(TypedDict):
        topic: str
        draft: NotRequired[str]

    def write(state: Essay):
        return {"draft": llm().invoke(state["topic"]).text}

    def review(state: Essay):
        return {"draft": interrupt({"draft": state["draft"]}) or state["draft"]}

    chat = Chat(host(line(Essay, write, review), output=lambda state: state["draft"]))
    assert await chat.say("tea") == []
    assert chat.asked == [("interrupt", {"value": {"draft": "Heard: tea"}})]
    assert await chat.answer("false") == ["Heard: tea"]


async def test_a_superstep_that_could_not_be_stored_is_run_whole_once_it_can():
    class Sites(TypedDict):
        text: str
        log: Annotated[list, operator.add]
        url: Annotated[list, lambda old, new: [urlsplit(new)]]

    def visit(state: Sites):
        return {"log": ["visited"], "url": state["text"]}

    graph = line(Sites, visit)
    hosting = partial(host, graph, output=lambda state: [state["log"], state["url"][0].path])
    chat = Chat(hosting())
    await chat.say("http://a/b", fails=True)
    chat.workflow = hosting(allow=[type(urlsplit(""))])
    assert await chat.run() == [[["visited"], "/b"]]


async def test_a_guardrail_changes_a_reply_before_the_client_sees_it(model):
    @after_agent
    def withhold(state, runtime):
        if "secret" in state["messages"][-1].text:
            state["messages"][-1].content = "[withheld]"

    chat = Chat(host(create_agent(llm(), [], middleware=[withhold])))
    assert await chat.say("hello") == ["Heard: hello"]
    assert (await chat.say("a secret"), chat.deltas, chat.notes) == (
        ["[withheld]"],
        ["[withheld]"],
        [],
    )


class Verdict(BaseModel):
    ok: bool


@pytest.mark.parametrize(
    ("schema", "typed", "value"),
    [
        (Verdict, '{"ok": true}', Verdict(ok=True)),
        (bool, "no", False),
        (Literal["a", "b"], "b", "b"),
    ],
)
async def test_an_answer_that_does_not_fit_an_interrupts_schema_spends_nothing(
    schema, typed, value
):
    def ask(state):
        return {"messages": [AIMessage(repr(interrupt("Well?", response_schema=schema)))]}

    chat = Chat(host(line(MessagesState, ask)))
    await chat.say("go")
    with pytest.raises(InvalidAnswer):
        await chat.answer("banana")
    assert await chat.answer(typed) == [repr(value)]


async def test_answers_that_are_false_in_python_reach_an_interrupt():
    answers = ["false", "null", "0", "{}", "[]"]

    def ask(state):
        return {"messages": [AIMessage(repr([interrupt(n) for n in range(len(answers))]))]}

    chat = Chat(host(line(MessagesState, ask)))
    await chat.say("go")
    said = [await chat.answer(each) for each in answers]
    assert said[-1] == ["[False, None, 0, {}, []]"]


async def test_messages_with_no_reducer_keep_the_chat():
    def count(state):
        return {"messages": [*state["messages"], AIMessage(f"{len(state['messages'])} so far")]}

    chat = Chat(host(line(TypedDict("State", {"messages": list}), count)))
    assert [await chat.say("hi"), await chat.say("hi")] == [["1 so far"], ["3 so far"]]


async def test_messages_that_are_declared_as_texts_are_given_as_texts():
    class State(TypedDict):
        messages: Annotated[list[str], operator.add]

    def shout(state):
        return {"messages": [state["messages"][-1].upper()]}

    assert await Chat(host(line(State, shout))).say("hi") == [{"messages": ["hi", "HI"]}]


async def test_the_summaries_of_langchains_middleware_are_not_the_answer(model):
    model.reset(lambda call: "A reply." if call.last[1] == "hi" else "A summary.")
    shorten = SummarizationMiddleware(llm(), trigger=("messages", 4), keep=("messages", 2))
    chat = Chat(host(create_agent(llm(), middleware=[shorten])))
    assert [await chat.say("hi") for _ in range(4)] == [["A reply."]] * 4
    assert "A summary." in model.calls[-1].messages[0][1]
