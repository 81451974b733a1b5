"""POST /responses/compact"""

import base64
from concurrent.futures import ThreadPoolExecutor, as_completed

import pytest

from ..protocol.wire import assistant, refusal, text, told, user
from ..security.site import Site
from .conftest import APP


def post(api, model, input=None, **fields):
    return api.http.post("/responses/compact", json={"model": model, "input": input, **fields})


def content(compacted):
    return base64.b64decode(compacted["output"][0]["encrypted_content"].rpartition(".")[2]).decode()


def test_an_agents_model_writes_a_summary_that_a_request_can_begin_with(ann, bob):
    history = [{"role": "system", "content": "Be kind."}, user("a"), assistant("b"), user("c")]
    compacted = post(ann, "helper", history).json()
    assert compacted["usage"]["output_tokens"] == 5
    assert "Be kind." in content(compacted)
    heard = told(bob.create("helper", [*compacted["output"], user("d")]))["heard"]
    assert heard == ["[Summary of the earlier conversation]\nA summary of 3 lines.", "d"]


def test_with_no_model_the_messages_are_kept_and_the_state_is_not(ann):
    second = ann.go_on(ann.create("recall", "a"), "b")
    compacted = post(ann, "recall", "c", previous_response_id=second["id"]).json()
    assert compacted["usage"]["total_tokens"] == 0
    assert text(ann.create("recall", [*compacted["output"], user("d")])) == "1: a|b|c|d"


def test_it_carries_no_request(ann, job):
    asked = ann.create("pay:chat", job.name)
    compacted = post(ann, "pay", [user(job.name), *asked["output"]]).json()
    assert "call_" not in content(compacted)
    assert text(ann.create("pay:chat", [*compacted["output"], user("yes")])).startswith("Pay?")
    assert job.effects == []


def test_it_reads_only_what_the_caller_was_shown(ann, bob):
    response = ann.create("delivery:chat", "Book a delivery.")
    given = {"previous_response_id": response["id"]}
    assert refusal(post(bob, "recall", **given)) == (400, "previous_response_not_found")
    kept = content(post(ann, "recall", **given).json())
    assert "Which delivery date" in kept
    assert "Transferred" not in kept


@pytest.mark.parametrize(
    ("model", "input", "param"),
    [(None, "a", "model"), ("nobody", "a", "model"), ("pay", [], "input")],
)
def test_bad_input_is_refused(ann, model, input, param):
    reply = post(ann, model, input)
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, param)


@pytest.mark.parametrize(
    "packed", ["gAAAAAB", "rejoinder.1.é", "rejoinder.1.e30=", "rejoinder.1.", 3]
)
def test_an_item_from_elsewhere_is_refused(ann, packed):
    reply = ann.post("recall", [{"type": "compaction", "encrypted_content": packed}, user("a")])
    assert (reply.status_code, reply.json()["error"]["param"]) == (
        400,
        "input[0].encrypted_content",
    )


def test_it_is_held_to_a_turns_time(tmp_path):
    with Site("sqlite", tmp_path, APP) as site:
        api, job = site.start(max_turn_seconds=1).caller("shop", "ann"), site.job()
        with job.held():
            assert (
                "max_turn_seconds" in post(api, "slow_helper", job.name).json()["error"]["message"]
            )


def test_it_counts_towards_a_replicas_turns(tmp_path):
    with Site("sqlite", tmp_path, APP) as site, ThreadPoolExecutor() as pool:
        api, job = site.start(max_turns=1).caller("shop", "ann"), site.job()
        with job.held():
            replies = as_completed([pool.submit(post, api, "slow_helper", job.name) for _ in "ab"])
            assert refusal(next(replies).result()) == (429, "rate_limit_exceeded")
        assert next(replies).result().is_success
        assert post(api, "helper", "a").is_success
