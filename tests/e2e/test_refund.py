"""An approval is spent once, whatever is restarted or sent twice."""

import json
from pathlib import Path

import openai
import pytest

from tests.support.strict import checked_client, checked_http

APP = Path(__file__).parent / "apps" / "refunds.py"


@pytest.fixture
def effects(tmp_path):
    return tmp_path / "effects"


@pytest.fixture
def server(serve, store_url, effects):
    return serve(APP, store=store_url, env={"EFFECTS": str(effects)})


def calls(response):
    return [item.call_id for item in response.output if item.type == "function_call"]


def output(call_id, text):
    return {"type": "function_call_output", "call_id": call_id, "output": text}


def create(server, stream=False, **fields):
    client = checked_client(server.url)
    if not stream:
        return client.responses.create(**fields)
    return list(client.responses.create(stream=True, **fields))[-1].response


def refusal(server, **fields):
    with pytest.raises(openai.APIStatusError) as caught:
        create(server, **fields)
    return caught.value


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
def test_a_refund_is_paid_once_across_restarts_and_a_repeated_request(server, effects, stream):
    paused = create(server, stream, model="refund", input="A17")
    manager, finance = calls(paused)
    assert json.loads(paused.output[0].arguments)["request"] == {"order": "A17", "amount": 40}

    server.restart()
    half = create(server, stream, previous_response_id=paused.id, input=[output(manager, "yes")])
    assert calls(half) == [finance]

    server.restart()
    paid = create(server, stream, previous_response_id=half.id, input=[output(finance, "true")])
    again = create(server, stream, previous_response_id=half.id, input=[output(finance, " Yes ")])

    assert paid.output_text == "Paid 40 for A17."
    assert again == paid == checked_client(server.url).responses.retrieve(paid.id)
    assert effects.read_text().splitlines() == ["look_up A17", "pay A17 40"]


def test_another_answer_to_a_spent_approval_names_its_successor(server):
    paused = create(server, model="refund", input="A17")
    manager, _ = calls(paused)
    first = create(server, previous_response_id=paused.id, input=[output(manager, "yes")])

    error = refusal(server, previous_response_id=paused.id, input=[output(manager, "no")])

    assert (error.status_code, error.code) == (409, "already_continued")
    assert error.body["response_id"] == first.id


def test_two_approvers_each_answer_with_only_their_call_id(server):
    manager, finance = calls(create(server, model="refund", input="A17"))

    assert calls(create(server, input=[output(finance, "yes")])) == [manager]
    assert create(server, input=[output(manager, "yes")]).output_text == "Paid 40 for A17."


def test_a_repeatable_request_branches(server):
    paused = create(server, model="date", input="Delivery")
    [call] = calls(paused)

    monday = create(server, previous_response_id=paused.id, input=[output(call, "Monday")])
    friday = create(server, previous_response_id=paused.id, input="Friday")

    assert (monday.output_text, friday.output_text) == ("Delivery on Monday", "Delivery on Friday")


def test_bad_input_is_refused_by_name_and_the_pause_stays_answerable(server):
    paused = create(server, model="refund", input="A17")
    manager, finance = calls(paused)
    here = {"previous_response_id": paused.id}
    malformed = checked_http(server.url).post("/responses", content=b'{"input": ')

    errors = [
        refusal(server, model="refunds", input="A17"),
        refusal(server, previous_response_id="resp_nope", input="A17"),
        refusal(server, **here, input=[output(manager, "yes"), output("call_nope", "yes")]),
        refusal(server, **here, input=[output(manager, "yes"), output(finance, "perhaps")]),
    ]

    assert (malformed.status_code, malformed.json()["error"]["code"]) == (400, "invalid_json")
    assert [(error.status_code, error.code) for error in errors] == [
        (400, "model_not_found"),
        (400, "previous_response_not_found"),
        (400, "unknown_call_id"),
        (400, "invalid_answer"),
    ]
    for error, cause in zip(errors, ["refunds", "resp_nope", "call_nope", "perhaps"], strict=True):
        assert cause in error.message
    done = create(server, **here, input=[output(manager, "yes"), output(finance, "yes")])
    assert done.output_text == "Paid 40 for A17."
