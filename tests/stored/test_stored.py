"""What version 0.1.0 stored opens whole, and its paused runs go on with nothing done again."""

import json

import pytest

from .serving import STORES, WEATHER, answer, client, opened


@pytest.fixture(scope="module", params=STORES)
def stored(request, tmp_path_factory):
    with opened("format-1", request.param, tmp_path_factory.mktemp("stored")) as sample:
        yield sample


def test_each_response_reads_as_it_did(stored):
    for then in stored.responses.values():
        now = stored.customer.responses.retrieve(then["id"]).to_dict()
        assert {field: now[field] for field in then} == then


def test_a_stream_is_replayed_from_its_middle(stored):
    id = stored.responses["delivery"]["id"]
    events = stored.customer.responses.retrieve(id, stream=True, starting_after=2)
    assert [event.sequence_number for event in events][:2] == [3, 4]


@pytest.mark.parametrize(
    ("name", "kind", "output", "said", "effects"),
    [
        ("diary", "question", "2030-05-06", "06 May: abcde? in 11 messages", []),
        ("outer", "question", "1", "[1, 2]", []),
        ("clerk", "tool_approval", "yes", "Closed C1.", ["close_account", "model clerk"]),
        ("delivery", "handoff_user_input", "Hi", "Calendar heard 'Hi'.", ["model calendar"]),
        ("slogan", "output_review", "approve", "A draft.", []),
        ("research", "plan_review", "approve", "Managed.", ["model manager"] * 2),
    ],
)
def test_a_request_is_answered(stored, name, kind, output, said, effects):
    paused = stored.responses[name]
    call = paused["output"][-1]
    assert json.loads(call["arguments"])["kind"] == kind
    place = {"previous_response_id": paused["id"]}
    if "conversation" in paused:
        place = {"conversation": paused["conversation"]["id"]}
    done = stored.customer.responses.create(input=answer(call["call_id"], output), **place)
    assert (done.output_text, stored.take_effects()) == (said, effects)


def test_a_clients_tool_call_is_answered(stored):
    call = stored.responses["caller"]["output"][-1]
    done = stored.customer.responses.create(input=answer(call["call_id"], "Rain."), tools=[WEATHER])
    assert (done.output_text, stored.take_effects()) == ("Rain.", ["model caller"])


def test_a_failed_response_resumes(stored):
    failed = stored.responses["flaky"]
    assert failed["status"] == "failed"
    done = stored.customer.responses.create(previous_response_id=failed["id"], input=[])
    assert (done.output_text, stored.take_effects()) == ("40.50 delivered", ["deliver"])


def test_a_half_approved_refund_is_found_in_the_inbox_and_finished(stored):
    finance, create = client(stored.served, "finance"), stored.customer.responses.create
    retried = create(model="refund", input="A17", extra_headers={"Idempotency-Key": "A17"})
    assert retried.id == stored.responses["refund"]["id"]
    assert client(stored.served, "manager").get("/requests", cast_to=object)["data"] == []
    [request] = finance.get("/requests", cast_to=object)["data"]
    finance.responses.create(input=answer(request["call_id"], "no"))
    outcome = create(previous_response_id=retried.id, input=[])
    assert (outcome.output_text, stored.take_effects()) == ("A17: 40.50, True, False", [])


@pytest.mark.parametrize("kind", STORES)
def test_after_reindex_and_reseal_all_is_listed_and_goes_on(kind, tmp_path):
    keys = {"REJOINDER_ENCRYPTION_KEYS": "A" * 43}
    with opened("format-1", kind, tmp_path, ["reindex", "reseal"], **keys) as stored:

        def listed(key, path):
            return client(stored.served, key).get(f"{path}limit=100", cast_to=object)["data"]

        chats = {chat["id"]: chat for chat in listed("customer", "/conversations?")}
        assert chats.keys() == {f"conv_{each['id'][5:29]}" for each in stored.responses.values()}
        assert chats[f"conv_{stored.responses['refund']['id'][5:29]}"]["title"] == "A17"
        [decision] = listed("manager", "/requests?status=settled&")
        assert (decision["agent"], decision["outcome"]) == ("refund", "answered")
        waiting = {run["id"] for run in listed("backend", "/responses?status=waiting&")}
        assert stored.responses["diary"]["id"] in waiting
        assert stored.responses["refund"]["id"] not in waiting

        [failed] = listed("backend", "/responses?status=failed&")
        done = stored.customer.post(f"/responses/{failed['id']}/resume", cast_to=object)
        assert (done["status"], stored.take_effects()) == ("completed", ["deliver"])
