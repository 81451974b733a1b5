"""POST /ag-ui/{agent}. The protocol's own client drives it too, in tests/clients."""

import json
import uuid
from dataclasses import dataclass, field

import pytest
from ag_ui.core import Event
from pydantic import TypeAdapter

from ..protocol.wire import Api, output, refusal

EVENT = TypeAdapter(Event)


def resolved(interrupt, payload):
    return {"interruptId": interrupt["id"], "status": "resolved", "payload": payload}


def cancelled(interrupt):
    return {"interruptId": interrupt["id"], "status": "cancelled"}


@dataclass
class Thread:
    """Keeps its messages as the protocol's client does."""

    api: Api
    agent: str
    messages: list = field(default_factory=list)

    def post(self, **fields):
        body = {"threadId": "t", "runId": "r", "messages": self.messages} | fields
        return self.api.http.post(f"/ag-ui/{self.agent}", json=body)

    def run(self, text=None, *resume, **fields):
        """What was said, and the last event."""
        if text is not None:
            self.messages.append({"id": uuid.uuid4().hex, "role": "user", "content": text})
        reply, before = (
            self.post(runId=(run := uuid.uuid4().hex), resume=resume, **fields),
            len(self.messages),
        )
        assert reply.status_code == 200, reply.text
        events = [json.loads(x[6:]) for x in reply.text.split("\n\n") if x.startswith("data: ")]
        for event in events:
            assert not EVENT.validate_python(event).model_extra
            self._apply(event)
        assert (events[0]["type"], events[0]["runId"]) == ("RUN_STARTED", run)
        assert events[-1]["type"] == "RUN_ERROR" or events[-1]["runId"] == run
        new = self.messages[before:]
        return [m["content"] for m in new if m["role"] == "assistant" and "content" in m], events[
            -1
        ]

    def interrupts(self, text=None, *resume):
        return self.run(text, *resume)[1]["outcome"]["interrupts"]

    def _apply(self, event):
        match event:
            case {"type": "TEXT_MESSAGE_START" | "REASONING_MESSAGE_START", "messageId": id}:
                self.messages.append({"id": id, "role": event["role"], "content": ""})
            case {"type": "TEXT_MESSAGE_CONTENT" | "REASONING_MESSAGE_CONTENT", "delta": delta}:
                self.messages[-1]["content"] += delta
            case {"type": "TOOL_CALL_START", "toolCallId": id, "toolCallName": name}:
                call = {"id": id, "function": {"name": name, "arguments": "{}"}}
                self.messages.append({"id": id, "role": "assistant", "toolCalls": [call]})
            case {"type": "TOOL_CALL_RESULT", "toolCallId": id, "content": content}:
                self.messages.append(tool_message(id, content))


def tool_message(call_id, content):
    return {"id": f"to {call_id}", "role": "tool", "toolCallId": call_id, "content": content}


def test_a_thread_goes_on_with_or_without_its_messages(ann, bob):
    thread = Thread(ann, "recall")
    assert [thread.run(word)[0] for word in "ab"] == [["1: a"], ["2: a|b"]]
    assert Thread(ann, "recall").run("c")[0] == ["3: a|b|c"]
    assert Thread(ann, "recall", thread.messages[:2]).run("B")[0] == ["2: a|B"]
    assert Thread(bob, "recall", thread.messages[:2]).run("b")[0] == ["1: a|b"]


def test_notes_are_reasoning_and_a_failure_is_a_run_error(ann):
    said, last = (thread := Thread(ann, "chorus")).run("fail")
    assert (said, last["message"]) == (["100% null"], "The warehouse is closed.")
    assert [m["role"] for m in thread.messages] == ["user", "reasoning", "assistant", "reasoning"]


@pytest.mark.parametrize("keeps_calls", [True, False])
def test_an_interrupt_is_resumed_once(ann, job, keeps_calls):
    thread = Thread(ann, "pay")
    [interrupt] = thread.interrupts(job.name)
    assert (interrupt["reason"], interrupt["responseSchema"]) == (
        "confirmation",
        {"type": "boolean"},
    )
    sent = thread.messages[: None if keeps_calls else 1]

    def resume(payload):
        thread.messages = list(sent)
        return thread.run(None, resolved(interrupt, payload))

    assert resume("perhaps")[1]["code"] == resume(None)[1]["code"] == "invalid_answer"
    assert resume(True)[0] == ["Paid."]
    assert resume(False)[1]["code"] == "already_continued"
    assert resume(True)[0] == ["Paid."]
    assert (thread.run("thanks")[0], job.effects) == (["You said thanks."], ["pay"])


def test_another_user_can_neither_answer_nor_cancel(ann, bob, job):
    [interrupt] = Thread(ann, "pay").interrupts(job.name)
    for entry in (resolved(interrupt, True), cancelled(interrupt)):
        assert Thread(bob, "pay").run(None, entry)[1]["code"] == "unknown_call_id"
    assert len(ann.get("/requests")["data"]) == 1


@pytest.mark.parametrize("message", [None, "Never mind."])
def test_cancelling_withdraws_the_request(ann, job, message):
    thread = Thread(ann, "pay")
    [interrupt] = thread.interrupts(job.name)
    said, last = thread.run(message, cancelled(interrupt))
    assert (last["outcome"], ann.get("/requests")["data"]) == ({"type": "success"}, [])
    assert ("You said Never mind.." in said) == bool(message)
    assert thread.run(None, cancelled(interrupt))[1]["outcome"] == {"type": "success"}
    assert thread.run("Hello")[0][-1] == "You said Hello."


def test_several_interrupts_are_resumed_together_or_apart(ann):
    thread = Thread(ann, "pair")
    day, guests = thread.interrupts("A table.")
    assert "expiresAt" in guests
    assert [each["id"] for each in thread.interrupts(None, resolved(day, "Friday"))] == [
        guests["id"]
    ]
    assert thread.run(None, resolved(guests, 4))[0] == ["4 on Friday."]
    day, guests = thread.interrupts("Another.")
    assert thread.run(None, cancelled(day), resolved(guests, 2))[1]["outcome"] == {
        "type": "success"
    }
    assert ann.get("/requests")["data"] == []


@pytest.mark.parametrize("keeps_calls", [True, False])
@pytest.mark.parametrize("answers", [True, False])
def test_a_cancel_that_is_sent_again_gets_the_same_reply(ann, keeps_calls, answers):
    thread = Thread(ann, "pair")
    day, guests = thread.interrupts("A table.")
    sent = thread.messages[: None if keeps_calls else 1]

    def resume():
        thread.messages = list(sent)
        said, last = thread.run(None, cancelled(guests), *[resolved(day, "Friday")] * answers)
        return said, last["outcome"], last["metadata"]

    said, outcome, _ = first = resume()
    assert (len(said), outcome) == (1, {"type": "success"})
    assert resume() == first


def test_a_request_for_a_role_is_no_interrupt(ann, manager, lenient, job):
    with Api(lenient.servers[0]) as anyone:
        for thread in (Thread(anyone, "pay"), Thread(ann, "pay")):
            [said], last = thread.run(f"{job.name}@manager")
            assert "waiting for an answer from manager" in said
            assert last["outcome"] == {"type": "success"}
    manager.create(None, [output(manager.get("/requests")["data"][0]["id"], "yes")])
    assert thread.run("And?")[0] == ["Paid.", "You said And?."]


def test_the_front_end_runs_its_own_tool(ann):
    thread, tools = Thread(ann, "helper"), [{"name": "grep", "description": "Find."}]
    [call_id] = thread.run("call grep {}", tools=tools)[1]["outcome"]["pendingToolCallIds"]
    thread.messages.append(tool_message(call_id, "Found."))
    [said], last = thread.run(tools=tools)
    assert json.loads(said)["results"] == ["Found."]
    assert last["usage"][0]["totalTokens"]


def test_images_and_documents_reach_the_model(ann):
    content = [
        {"type": "image", "source": {"type": "data", "value": "AA==", "mimeType": "image/png"}},
        {"type": "document", "source": {"type": "url", "value": "http://a.test/a.pdf"}},
    ]
    assert json.loads(Thread(ann, "helper").run(content)[0][0])["parts"] == ["Image", "File"]


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"threadId": ""}, "threadId"),
        ({"runId": None}, "runId"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "robot"}]}, "messages[0].role"),
        (
            {"messages": [{"role": "user", "content": [{"type": "audio"}]}]},
            "messages[0].content[0].type",
        ),
        ({"resume": [{"interruptId": "a", "status": "later"}]}, "resume[0].status"),
        ({"resume": [cancelled({"id": "a"})] * 2}, "resume[1].interruptId"),
        ({"context": [{}]}, "context[0].description"),
    ],
)
def test_a_malformed_request_is_refused_before_any_run(ann, fields, param):
    reply = Thread(ann, "recall").post(**fields)
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, param)


def test_an_unknown_agent_is_refused(ann):
    assert refusal(Thread(ann, "nobody").post()) == (400, "model_not_found")


def test_a_sleep_is_pending_and_the_thread_goes_on_beside_it(ann):
    thread = Thread(ann, "nap")
    thread.run("hello")
    [timer] = thread.run("nap")[1]["metadata"]["pending"]
    said, last = thread.run("again")
    assert (said, last["metadata"]["pending"]) == (["You said again."], [timer])
