"""What holds for an agent of any of the four: it is an ordinary workflow."""

import asyncio
import json
import time
from pathlib import Path
from urllib.parse import urlsplit

import agents
import pydantic_ai
import pytest

from rejoinder import Caller, Graph, workflow
from rejoinder.engine import Image, Message, StepEvent, Usage, UsageEvent
from rejoinder.orchestrations import Agent, OpenAIChat, handoff, host, sequential
from tests.engine.helpers import hosted
from tests.support.model_server import Say, calls

from .apps.effects import marks
from .chat import Chat, on_one_loop
from .conftest import FRAMEWORKS
from .model import do, obey, use

pytestmark = on_one_loop

WEATHER = {
    "type": "function",
    "name": "weather",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}},
}
TAKE_NEW_TOOLS = [name for name in FRAMEWORKS if name != "langgraph"]


@pytest.fixture
def desk(desk_of, framework):
    return desk_of(framework)


def done(job):
    return [what for what, _ in marks(job)]


async def test_it_streams_under_its_name_and_remembers_the_chat(desk):
    chat = Chat(host(desk))
    assert await chat.say("good morning") == ["Heard: good morning"]
    assert chat.deltas == ["Heard: ", "good ", "morning"]
    assert chat.speakers == ["desk"]
    assert await chat.say("again") == ["Heard: good morning | again"]


async def test_usage_is_summed_and_calls_show_in_the_trace(desk, job):
    chat = Chat(host(desk))
    assert await chat.say(do(use("look", job=job, order="A1"))) == ["Done: found A1"]
    usage = sum((event.usage for event in chat.of(UsageEvent)), Usage())
    assert (usage.input_tokens, usage.output_tokens, usage.cached_tokens) == (22, 14, 6)
    finished = [event.name for event in chat.of(StepEvent) if event.phase == "finished"]
    assert finished == ["model", "tool:look", "model", "run"]


async def test_approvals_are_one_for_each_call_and_may_be_answered_apart(desk, job):
    chat = Chat(host(desk))
    await chat.say(do([use("pay", job=job, amount=1), use("pay", job=job, amount=2)]))
    assert chat.asked == [
        ("tool_approval", {"tool": "pay", "arguments": {"job": job, "amount": n}}) for n in (1, 2)
    ]
    second = chat.pending[1]
    assert await chat.answer({"approved": False, "reason": "Too soon."}) == []
    assert chat.pending == [second]
    [reply] = await chat.answer("yes")
    assert "Too soon." in reply
    assert "paid 2" in reply
    assert done(job) == ["pay2"]


async def test_two_payments_never_share_a_key(desk, job):
    chat, payment = Chat(host(desk)), use("pay", job=job, amount=5)
    await chat.say(do([payment, payment], payment))
    await chat.answer(True, True)
    await chat.answer(True)
    assert len({key for _, key in marks(job)}) == len(marks(job)) == 3


async def test_a_tool_beside_one_that_asks_runs_once(desk, job):
    chat = Chat(host(desk))
    await chat.say(do([use("look", job=job, order="A1"), use("pay", job=job, amount=5)]))
    [reply] = await chat.answer(True)
    assert sorted(reply.removeprefix("Done: ").split(" | ")) == ["found A1", "paid 5"]
    assert sorted(done(job)) == ["A1", "pay5"]


async def test_a_message_that_comes_during_a_pause_runs_after_it(desk, job, model):
    chat, first = Chat(host(desk)), do(use("pay", job=job, amount=5))
    await chat.say(first)
    [asked] = chat.pending
    assert await chat.say("hello?") == await chat.say("anyone?") == []
    assert chat.pending == [asked]
    assert len(model.calls) == 1
    heard = f"Heard: {first} | hello?"
    assert await chat.answer(True) == ["Done: paid 5", heard, f"{heard} | anyone?"]
    assert await chat.say("bye") == [f"{heard} | anyone? | bye"]


async def test_an_approval_that_lapses_is_declined(desk, job):
    told = []
    asking = host(
        desk, to="manager", timeout=60, notify=lambda request, _: told.append(request.tool)
    )
    chat = Chat(asking)
    await chat.say(do(use("pay", job=job, amount=5)))
    assert ([each.to for each in chat.pending], told) == (["manager"], ["pay"])
    [reply] = await chat.run(clock=lambda: time.time() + 61)
    assert "nobody approved it in time" in reply
    assert done(job) == []


async def test_a_failed_turn_resumes_after_its_finished_calls(desk, job, model):
    model.reset(lambda call: Say("Down.", status=400) if call.last[0] == "tool" else obey(call))
    chat = Chat(host(desk))
    await chat.say(do(use("look", job=job, order="A1")), fails=True)
    model.reset()
    assert await chat.run() == ["Done: found A1"]
    assert (len(model.calls), done(job)) == (1, ["A1"])


async def test_the_next_turn_knows_what_a_failed_one_did(desk, job, model):
    chat = Chat(host(desk))
    await chat.say("hello")
    await chat.say(do(use("pay", job=job, amount=5)))
    model.reset([Say("Down.", status=400)])
    await chat.answer(True, fails=True)
    model.reset()
    await chat.say("did it work?")
    assert [role for role, _ in model.calls[0].messages] == [
        *("user", "assistant", "user", "assistant", "tool", "user")
    ]
    assert ("tool", "paid 5") in model.calls[0].messages


async def test_a_cancelled_turn_resumes_with_the_same_keys(desk, job):
    chat, cancel = Chat(host(desk)), asyncio.Event()
    script = do(use("look", job=job, order="A1"), use("wait", job=job))
    running = asyncio.create_task(chat.say(script, cancel=cancel))
    while "wait" not in done(job) and not running.done():
        await asyncio.sleep(0.01)
    cancel.set()
    await running
    Path(job, "open").touch()
    assert await chat.run() == ["Done: found A1 | waited"]
    assert done(job) == ["A1", "wait", "wait"]
    assert marks(job)[1] == marks(job)[2]


async def test_tools_reach_the_caller_and_deps(desk):
    chat = Chat(host(desk), caller=Caller("acme", "ann"), deps="the pool")
    assert await chat.say(do(use("whoami"))) == ["Done: ann with the pool"]


async def test_an_image_reaches_the_model(desk, model):
    url = "data:image/png;base64,iVBORw0KGgo="
    chat = Chat(host(desk))
    await chat.say(Message("user", ["What is this?", Image(url)]))
    await chat.say("And now?")
    assert [url in json.dumps(call.body) for call in model.calls] == [True, True]


@pytest.mark.parametrize("name", TAKE_NEW_TOOLS)
async def test_the_client_runs_its_own_tools(desk_of, name, job):
    chat = Chat(host(desk_of(name), to="manager"))
    script = do(use("pay", job=job, amount=5), use("weather", city="Oslo"))
    await chat.say(script, options={"tools": [WEATHER]})
    await chat.answer(True)  # An approver's request brings no tools.
    [asked] = chat.pending
    assert (asked.kind, asked.to, asked.repeatable) == ("client_tool", None, True)
    assert json.loads(asked.request.arguments) == {"city": "Oslo"}
    assert await chat.answer("rain") == ["Done: paid 5 | rain"]


async def test_it_can_be_a_tool_which_sees_only_its_task(desk, job, model):
    task = do(use("pay", job=job, amount=5))
    boss = Agent("boss", OpenAIChat("script"), tools=[host(desk).as_tool()])
    chat = Chat(boss)
    await chat.say("a secret")
    await chat.say(do(use("desk", input=task)))
    assert model.calls[-1].messages == [("user", task)]
    assert await chat.answer(True) == ["Done: Done: paid 5"]


async def test_it_can_be_a_node(desk):
    @workflow
    async def shout(ctx, text: str) -> str:
        return text.upper()

    first = host(desk)
    chat = Chat(Graph("line", start=first).edge(first, shout).build())
    assert await chat.say("hi") == ["Heard: hi", "HEARD: HI"]


async def test_agents_of_all_four_hand_off_to_one_another(desk_of, model, job):
    order = [*TAKE_NEW_TOOLS, "langgraph"]
    team = handoff("team", [host(desk_of(name), name=name) for name in order])
    model.reset(
        [
            *(calls(f"handoff_to_{name}") for name in order[1:]),
            calls("pay", job=job, amount=5),
            "Paid.",
        ]
    )
    chat = Chat(team)
    await chat.say("pay 5")
    assert [(each.kind, each.path) for each in chat.pending] == [
        ("tool_approval", "team/langgraph")
    ]
    assert (await chat.answer(True), chat.speakers) == (["Paid."], ["langgraph"])
    model.reset()
    assert await chat.answer("thanks") == ["Heard: pay 5 | thanks"]
    assert ("tool", "paid 5") in model.calls[0].messages


async def test_a_deleted_message_is_forgotten(desk):
    agent = host(desk)
    first = await agent.run("a secret")
    second = await agent.run("hello", checkpoint=first.checkpoint)
    third = await hosted(agent, second, "again", hidden=[0])
    assert third.outputs == ["Heard: hello | again"]


async def test_a_queued_message_that_is_deleted_is_not_run(desk, job, model):
    agent = host(desk)
    paused = await agent.run(asked := do(use("pay", job=job, amount=5)))
    queued = await agent.run("a secret", checkpoint=paused.checkpoint)
    hidden = [len(queued.checkpoint.transcript) - 1]
    paid = await hosted(agent, queued, answers={paused.pending[0].prompt: "yes"}, hidden=hidden)
    assert (paid.outputs, len(model.calls)) == (["Done: paid 5"], 2)
    assert (await hosted(agent, paid, "hi", hidden=hidden)).outputs == [f"Heard: {asked} | hi"]


async def test_a_deleted_one_of_two_queued_messages_reaches_no_model(desk, job):
    agent = host(desk)
    paused = await agent.run(asked := do(use("pay", job=job, amount=5)))
    both = [Message("user", "a secret"), Message("user", "hi")]
    queued = await agent.run(both, checkpoint=paused.checkpoint)
    hidden = [len(queued.checkpoint.transcript) - 2]
    paid = await hosted(agent, queued, answers={paused.pending[0].prompt: "yes"}, hidden=hidden)
    done, heard = paid.outputs
    assert (done, "a secret" in heard) == ("Done: paid 5", False)
    assert heard.startswith(f"Heard: {asked} | hi")


async def test_input_that_is_deleted_during_a_pause_reaches_no_later_participant(desk, model):
    @workflow
    async def gate(ctx, messages: list[Message]) -> str:
        return await ctx.ask("Go on?")

    team = sequential("team", [gate, host(desk)])
    paused = await team.run([Message("user", "a secret"), Message("user", "hi")])
    await hosted(team, paused, answers={"Go on?": "yes"}, hidden=[0])
    [call] = model.calls
    assert "hi" in str(call.messages)
    assert "a secret" not in str(call.messages)


async def test_what_a_tool_returns_need_not_be_storable(model):
    def where():
        return urlsplit("http://a/b")

    sdk = agents.Agent(name="sdk", model="script", tools=[agents.function_tool(where)])
    for desk in (sdk, pydantic_ai.Agent("openai-chat:script", tools=[where])):
        [reply] = await Chat(host(desk)).say(do(use("where")))
        assert "/b" in reply
