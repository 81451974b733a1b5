"""Parallel requests of a sub-workflow, over HTTP on Redis, with a new server at each pause."""

import json
from pathlib import Path

import pytest

from tests.support.strict import checked_client

APP = Path(__file__).parent / "apps" / "nested.py"
ANSWERS = {"a": "1", "b": "2", "c": "3"}


def pending(response):
    """Call ids by prompt."""
    calls = [item for item in response.output if item.type == "function_call"]
    return {json.loads(call.arguments)["request"]["prompt"]: call.call_id for call in calls}


@pytest.mark.parametrize("batches", [["ab"], ["a", "b"], ["b", "a"]], ids="-".join)
def test_a_childs_requests_are_answered_together_or_apart(serve, redis_url, batches):
    server = serve(APP, store=redis_url)

    def answer(response, names):
        server.restart()
        outputs = [
            {"type": "function_call_output", "call_id": pending(response)[n], "output": ANSWERS[n]}
            for n in names
        ]
        client = checked_client(server.url)
        return client.responses.create(previous_response_id=response.id, input=outputs)

    response = checked_client(server.url).responses.create(model="outer", input="go")
    left = pending(response)
    assert list(left) == ["a", "b"]
    for batch in batches:
        assert pending(response) == left
        response = answer(response, batch)
        left = {name: id for name, id in left.items() if name not in batch}
    assert list(pending(response)) == ["c"]

    response = answer(response, "c")
    assert (json.loads(response.output_text), pending(response)) == ({"a": 1, "b": 2, "c": 3}, {})
