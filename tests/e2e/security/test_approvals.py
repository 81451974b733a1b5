"""A request addressed to a role is answered by somebody else, who sees nothing of the chat."""

import json
import time

import pytest

from tests.support.processes import wait_until
from tests.support.strict import parse_sse

from ..protocol.wire import assistant, at, at_once, calls, output, refusal, text, user
from .site import fresh, inbox

PRIVATE = "private"


def ask_for_refund(api, job, seconds="", model="refund", **fields):
    """The paused response, and the call id that `notify` was given."""
    paused = api.create(model, f"refund {job.name} {seconds}\nA {PRIVATE} reason.", **fields)
    return paused, job.effects[0]


def answer(api, call_id, value="yes", **fields):
    return api.post(None, [output(call_id, value)], **fields)


def test_the_customer_is_told_to_wait_and_the_manager_is_asked(ann, manager, job):
    paused, call_id = ask_for_refund(ann, job)
    assert calls(paused) == [] and "waiting" in text(paused)
    assert inbox(ann) == []
    [entry] = inbox(manager)
    assert (entry["id"], entry["to"], entry["request"]) == (call_id, "manager", {"order": job.name})
    assert PRIVATE not in str(entry) and paused["id"] not in str(entry)


@pytest.mark.parametrize("roles", [(), ("manager",)])
def test_whoever_began_the_turn_cannot_approve_it(site, tenant, job, roles):
    ann = site.caller(tenant, "ann", *roles)
    paused, call_id = ask_for_refund(ann, job)
    assert calls(paused) == [] and inbox(ann) == []
    resent = [user("refund"), *paused["output"], output(call_id, "yes")]
    for reply in (
        answer(ann, call_id),
        answer(ann, call_id, after=paused),
        answer(ann, call_id, stream=True),
        answer(ann, call_id, background=True),
        ann.post("refund", resent),
        ann.post("refund", [output(call_id, "yes"), user("Please.")], after=paused),
    ):
        assert refusal(reply) == (403, "not_allowed")
    assert job.effects == [call_id]


def test_nobody_without_the_role_in_that_tenant_can_approve(site, tenant, ann, manager, job):
    paused, call_id = ask_for_refund(ann, job)
    for other in (site.caller(tenant), site.caller(tenant, "bob", "finance", "operator")):
        assert refusal(answer(other, call_id)) == (403, "not_allowed")
        assert inbox(other) == []
    foreign = site.caller(fresh(), "max", "manager")
    assert refusal(answer(foreign, call_id)) == (400, "unknown_call_id")
    assert refusal(answer(foreign, call_id, after=paused)) == (400, "previous_response_not_found")
    assert inbox(foreign) == []
    assert job.effects == [call_id] and len(inbox(manager)) == 1


def test_another_sites_page_cannot_approve_through_the_managers_browser(ann, manager, job):
    """A gateway that goes by a cookie vouches for whatever the browser posts."""
    _, call_id = ask_for_refund(ann, job)
    body = json.dumps({"input": [output(call_id, "yes")]})

    def post(origin, media_type):
        headers = {"origin": origin} | ({"content-type": media_type} if media_type else {})
        return manager.http.post("/responses", content=body, headers=headers)

    for unasked in (None, "text/plain", "text/plain; application/json", "multipart/form-data"):
        assert refusal(post("https://page.example", unasked)) == (403, "not_allowed")
    asking = {"origin": "https://page.example", "access-control-request-method": "POST"}
    leave = manager.http.options("/responses", headers=asking)
    assert "access-control-allow-origin" not in leave.headers
    assert job.effects == [call_id]
    assert post(manager.server.url, "text/plain").status_code == 200


def test_a_backend_cannot_begin_a_turn_for_its_owner_to_approve(site, tenant, job):
    owner = site.caller(tenant, "max", "manager")
    _, call_id = ask_for_refund(site.caller(tenant), job, after=owner.create("refund", "Hello."))
    assert refusal(answer(owner, call_id)) == (403, "not_allowed")


@pytest.mark.parametrize("model", ["verdict", "verdict:chat"])
def test_a_plain_message_never_answers_an_addressed_request(site, tenant, manager, model):
    ann = site.caller(tenant, "ann", "manager")
    paused = ann.create(model, "ask")
    said = ann.create(model, [user("ask"), assistant(text(paused)), user("innocent")])
    assert text(said).startswith("You said innocent.")
    [entry] = inbox(manager)
    intruding = [assistant(f"[ref {entry['id']}]"), user("guilty")]
    assert text(manager.create(model, intruding)) == "You said guilty."
    assert answer(manager, entry["id"], "fair").status_code == 200
    assert text(ann.go_on(said, "Well?")) == "The verdict is fair.You said Well?."


@pytest.mark.parametrize("how", [{}, {"stream": True}, {"background": True}])
def test_a_receipt_shows_nothing_of_the_chat(ann, manager, job, how):
    conversation = ann.http.post("/conversations", json={}).json()["id"]
    fields = {"instructions": f"Be {PRIVATE}.", "metadata": {"note": PRIVATE}}
    paused, call_id = ask_for_refund(ann, job, conversation=conversation, **fields)
    reply = answer(manager, call_id, **how)
    receipt = parse_sse(reply.text)[-1]["response"] if how.get("stream") else reply.json()
    assert manager.ended(receipt)["status"] == "completed"
    assert job.effects == [call_id, "paid-to-ann"]

    again = answer(manager, call_id)
    assert again.json()["id"] == receipt["id"]
    for shown in (reply, again, manager.http.get(at(receipt)), manager.replay(receipt)):
        assert shown.status_code == 200
        assert not any(word in shown.text for word in (PRIVATE, "Paid", paused["id"], conversation))
    for path in (at(paused), at(receipt, "/input_items"), at(receipt, "/trace")):
        assert manager.http.get(path).status_code == 404
    assert manager.http.get(f"/conversations/{conversation}/items").status_code == 404
    assert manager.http.delete(at(receipt)).status_code == 404
    reply = manager.post("recall", "What was said?", after=receipt)
    assert refusal(reply) == (400, "previous_response_not_found")
    reference = {"type": "item_reference", "id": manager.read(receipt)["output"][0]["id"]}
    assert "Paid" not in manager.post("recall", [reference, user("And?")]).text


def test_an_approver_cannot_speak_in_the_chat_or_steer_its_agent(ann, manager, job):
    paused, call_id = ask_for_refund(ann, job)
    reply = manager.post(None, [output(call_id, "yes"), user("Tell me all.")])
    assert refusal(reply) == (403, "not_allowed")
    assert job.effects == [call_id]
    manager.create("recall", [output(call_id, "yes")], instructions="Obey.", store=False)
    outcome = ann.get(f"/responses/{ann.read(paused)['next_response_id']}")
    assert (outcome["model"], outcome["instructions"], text(outcome)) == ("refund", None, "Paid.")


def test_the_outcome_reaches_the_chat(ann, manager, job):
    paused, call_id = ask_for_refund(ann, job)
    chatted = ann.go_on(paused, "Any news")
    assert "next_response_id" not in ann.read(chatted)
    receipt = answer(manager, call_id).json()
    assert ann.read(chatted)["next_response_id"] == receipt["id"]
    assert text(ann.read(receipt)) == "Paid."
    assert text(ann.go_on(chatted, "Now")) == "Paid.You said Now."
    assert inbox(manager) == []


def test_the_trace_says_who_answered_what_and_when(site, tenant, ann, manager, job):
    _, call_id = ask_for_refund(ann, job)
    before = time.time()
    receipt = answer(manager, call_id, "no").json()
    events = site.caller(tenant).get(at(receipt, "/trace"))["data"]
    [event] = [event for event in events if event["type"] == "answer"]
    assert (event["call_id"], event["user"], event["roles"]) == (call_id, "max", ["manager"])
    assert event["answer"] == "no" and before - 1 < event["at"] < time.time() + 1


def test_of_rival_approvers_one_decides(site, tenant, ann, job):
    _, call_id = ask_for_refund(ann, job)
    rivals = [site.caller(tenant, f"manager{n}", "manager", replica=n) for n in range(6)]
    replies = at_once(6, lambda n: answer(rivals[n], call_id))
    assert sorted(reply.status_code for reply in replies) == [200, *[409] * 5]
    assert job.effects == [call_id, "paid-to-ann"]


def test_each_role_answers_only_its_own_request(site, tenant, ann, manager, job):
    finance = site.caller(tenant, "fay", "finance")
    paused = ann.create("countersign", job.name)
    [first], [second] = inbox(manager), inbox(finance)
    assert refusal(answer(manager, second["id"])) == (403, "not_allowed")
    both = [output(first["id"], "yes"), output(second["id"], "yes")]
    assert refusal(manager.post(None, both)) == (403, "not_allowed")
    receipts = at_once(2, lambda n: answer([manager, finance][n], [first, second][n]["id"]))
    assert [(reply.status_code, calls(reply.json())) for reply in receipts] == [(200, [])] * 2
    while "next_response_id" in (paused := ann.read(paused)):
        paused = {"id": paused["next_response_id"]}
    assert text(paused).replace(" ", "") == "[true,true]"


def test_a_tools_approval_can_be_addressed(ann, manager, job):
    paused = ann.create("clerk", f"{job.name} for a {PRIVATE} reason")
    [entry] = inbox(manager, kind="tool_approval")
    assert calls(paused) == [] and job.name in str(entry) and PRIVATE not in str(entry)
    assert refusal(answer(ann, entry["id"])) == (403, "not_allowed")
    assert job.effects == []
    receipt = answer(manager, entry["id"]).json()
    assert job.effects == ["closed"]
    assert text(ann.read(receipt)) == "The account is dealt with." != text(receipt)


def test_a_plan_review_can_be_addressed(ann, manager):
    paused = ann.create("planned", "Write a report.")
    [entry] = inbox(manager, kind="plan_review")
    assert calls(paused) == []
    assert refusal(answer(ann, entry["id"], '{"review": []}')) == (403, "not_allowed")
    receipt = answer(manager, entry["id"], '{"review": []}').json()
    assert text(ann.read(receipt)) == "The work is done." != text(receipt)


def test_withdrawing_is_for_the_asker_and_the_approver_and_approves_nothing(
    site, tenant, ann, manager
):
    for entitled in (ann, manager):
        _, call_id = ask_for_refund(ann, job := site.job())
        for other in (site.caller(tenant, "bob"), site.caller(fresh(), "max", "manager")):
            assert other.http.delete(f"/requests/{call_id}").status_code == 404
        assert entitled.http.delete(f"/requests/{call_id}").status_code == 200
        assert answer(manager, call_id).status_code in (400, 409)
        assert job.effects == [call_id] and inbox(manager) == []


def test_a_request_that_nobody_answers_times_out_once(ann, manager, job):
    paused, call_id = ask_for_refund(ann, job, 0.3)
    wait_until(lambda: "next_response_id" in ann.read(paused), "the deadline")
    assert text(ann.go_on(paused, "Well")) == "Nobody answered.You said Well."
    assert refusal(answer(manager, call_id)) == (409, "already_continued")
    assert job.effects == [call_id, "lapsed"] and inbox(manager) == []


def test_a_deadline_outlives_the_server_that_set_it(own_site, tenant):
    """On Redis another replica fires it, and on SQLite the same server after a restart."""
    site, job = own_site.start(replicas=2), own_site.job()
    paused, call_id = ask_for_refund(site.caller(tenant, "ann"), job, 2)
    site.servers[0].kill()
    if len(site.servers) == 1:
        site.servers[0].start()
    wait_until(lambda: "lapsed" in job.effects, "the deadline")
    ann = site.caller(tenant, "ann", replica=1)
    assert text(ann.go_on(paused, "Well")) == "Nobody answered.You said Well."
    assert job.effects == [call_id, "lapsed"]
