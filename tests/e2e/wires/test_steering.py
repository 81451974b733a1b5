"""Messages for a response that is still running."""

import json

import pytest

from tests.support.processes import wait_until

from ..protocol.wire import answers, at, calls, output, refusal, text, told
from ..security.site import Site
from .conftest import APP
from .socket import opened


@pytest.fixture
def socket(ann):
    with opened(ann) as socket:
        yield socket


def works_on(job):
    return f"call work {json.dumps({'name': job.name})}"


def steer(api, response, input):
    return api.http.post(at(response, "/steer"), json={"input": input})


def successor(api, response):
    return api.ended({"id": wait_until(lambda: api.read(response).get("next_response_id"), "it")})


def test_an_agent_takes_the_messages_at_its_next_round(socket, job):
    with job.held():
        running = socket.begin("helper", works_on(job), temperature=0.5)
        socket.until("response.output_item.done")
        for words in ("Be brief.", "In French."):
            assert socket.steer(running, words)["type"] == "response.steer.accepted"
    stopped, following = socket.ended(), socket.ended()
    assert (stopped["incomplete_details"], text(stopped)) == ({"reason": "steered"}, "On it.")
    assert following["previous_response_id"] == running["id"]
    seen = told(following)
    assert seen["heard"] == [works_on(job), "Be brief.", "In French."]
    assert (seen["results"], seen["settings"]) == (["Worked."], {"temperature": 0.5})


def test_any_other_workflow_takes_them_as_its_next_turn(socket, job):
    with job.held():
        socket.steer(socket.begin("recall", f"wait {job.name}"), "more")
    assert socket.ended()["status"] == "completed"
    assert text(socket.ended()) == f"2: wait {job.name}|more"


def test_an_unstored_response_takes_them_too_and_so_does_its_successor(socket, site, tenant, job):
    options, second = {"store": False, "metadata": {"a": "b"}}, site.job()
    with second.held():
        with job.held():
            running = socket.begin("helper", works_on(job), **options)
            socket.steer(running, works_on(second))
        assert socket.ended()["status"] == "completed"
        following = socket.until("response.created")["response"]
        socket.steer(following, "Be brief.")
    socket.ended()
    last = socket.ended()
    assert [following["previous_response_id"], last["previous_response_id"]] == [
        running["id"],
        following["id"],
    ]
    assert told(last)["heard"] == [works_on(job), works_on(second), "Be brief."]
    assert {name: last[name] for name in options} == options
    assert [row for row in site.stored(tenant) if row.startswith(b"rejoinder:{")] == []


def test_unstored_they_wait_for_a_tools_output(socket, job):
    tools = [{"type": "function", "name": "grep"}]
    with job.held():
        running = socket.begin("slow_helper", job.name, store=False, tools=tools)
        accepted = [socket.steer(running, str(number)) for number in range(17)]
    assert accepted.pop()["error"]["code"] == "too_many_pending_steers"
    called, pending = socket.ended(), [socket.until("response.steer.pending") for _ in accepted]
    assert [each["steer"] for each in pending] == [each["steer"] for each in accepted]
    [stub] = pending[0]["required_input"]
    seen = told(socket.create(None, [stub | {"output": "Found."}], called, store=False))
    assert (seen["heard"], seen["results"]) == ([job.name, *map(str, range(16))], ["Found."])


def test_they_wait_for_an_answer_and_never_are_one(socket, job):
    with job.held():
        running = socket.begin("pay", f"{job.name} later")
        accepted = socket.steer(running, "yes")
    paused, pending = socket.ended(), socket.until("response.steer.pending")
    [stub] = pending["required_input"]
    assert (pending["steer"], [stub["call_id"]]) == (accepted["steer"], calls(paused))
    assert text(socket.create(None, [stub | {"output": "no"}], paused)) == "Declined.You said yes."
    assert job.effects == []


def test_asked_in_words_the_question_is_put_again(ann, job):
    with job.held():
        running = ann.create("pay:chat", f"{job.name} later", background=True)
        steer(ann, running, "yes")
    assert text(again := successor(ann, running)).startswith("You said yes.\n\nPay?")
    assert text(ann.go_on(again, "yes")) == "Paid."


def test_what_cannot_be_taken_is_handed_back(socket, ann, bob, job):
    def code(response, input="more"):
        event = socket.steer(response, input)
        assert event["steer"]["input"] == input
        return event["error"]["code"]

    assert code(socket.create("recall", "a")) == "response_already_completed"
    assert code(bob.create("recall", "a")) == "response_not_found"
    with job.held():
        conversation = ann.http.post("/conversations", json={}).json()["id"]
        running = socket.begin("recall", f"wait {job.name}", conversation=conversation)
        assert code(running) == "steering_not_supported"
        socket.send("response.steer", previous_response_id=running["id"], input="a", model="pay")
        assert socket.until("response.steer.failed")["error"]["code"] == "invalid_input"
    socket.ended()
    with job.held():
        running = socket.begin("recall", f"wait {job.name}")
        assert code(running, [output("call_1", "x")]) == "invalid_input"
        accepted = socket.steer(running, "more")
        ann.http.post(at(running, "/cancel"))
    assert socket.until("response.steer.failed")["steer"] == accepted["steer"] | {"input": "more"}


def test_over_http_from_any_replica_there_is_one_successor(ann, ann_elsewhere, bob, job):
    with job.held():
        running = ann.create("recall", f"wait {job.name}", background=True)
        assert refusal(steer(bob, running, "x")) == (404, "not_found")
        for number in range(16):
            assert steer((ann, ann_elsewhere)[number % 2], running, str(number)).is_success
        assert refusal(steer(ann, running, "x")) == (429, "too_many_pending_steers")
    assert text(successor(ann, running)).split("|")[1:] == [str(n) for n in range(16)]
    assert len(ann.get("/conversations/conv_" + running["id"][5:29] + "/items")["data"]) == 19
    assert refusal(steer(ann, running, "x")) == (409, "response_already_completed")


def test_an_approvers_turn_cannot_be_steered(ann, manager, job):
    ann.create("pay", f"{job.name}@manager")
    [request] = manager.get("/requests")["data"]
    with job.held():
        running = manager.create(None, [output(request["id"], "yes")], background=True)
        assert refusal(steer(ann, running, "stop")) == (400, "steering_not_supported")


def test_an_answer_can_be_steered_and_is_still_spent_once(ann, job):
    paused = ann.create("pay", job.name)
    with job.held():
        running = ann.create(None, answers(paused, "yes"), background=True)
        steer(ann, running, "thanks")
    assert (text(successor(ann, running)), job.effects) == ("You said thanks.", ["pay"])


def test_an_accepted_message_survives_a_kill(tmp_path):
    with Site("sqlite", tmp_path, APP) as site:
        api, job = site.start(lease_seconds=1).caller("shop", "ann"), site.job()
        with job.held():
            running = api.create("helper", works_on(job), background=True)
            wait_until(lambda: api.read(running)["output"], "the first round")
            assert steer(api, running, "Be brief.").is_success
            site.servers[0].restart()
        seen = told(successor(api, running))
        assert (seen["heard"][-1], seen["results"]) == ("Be brief.", ["Worked."])
