"""A reply too large to be copied about is stored and sent in pieces, and loses nothing by that."""

import json

import httpx
import pytest

from tests.support.processes import ROOT

TEXT = 'Long "lines" \u2028 of téxt 😀\n' * 60_000
ENCRYPTED = {"REJOINDER_ENCRYPTION_KEYS": "k" * 43}


@pytest.mark.parametrize(("kind", "env"), [("sqlite", {}), ("redis", {}), ("redis", ENCRYPTED)])
def test_a_large_reply_is_the_same_live_replayed_and_retrieved(serve, request, kind, env):
    store_url = request.getfixturevalue(f"{kind}_url")
    server = serve(f"{ROOT}/benchmarks/agents.py:echo", store=store_url, env=env)
    with httpx.Client(base_url=server.url, timeout=60, trust_env=False) as http:
        live = http.post("/responses", json={"model": "echo", "input": TEXT, "stream": True}).text
        lines = [line for line in live.splitlines() if line.startswith("data: {")]
        events = [json.loads(line.removeprefix("data: ")) for line in lines]
        response = events[-1]["response"]
        assert [event["sequence_number"] for event in events] == list(range(len(events)))
        assert live.count(json.dumps(TEXT, ensure_ascii=False).replace("\u2028", "\\u2028")) == 5
        assert response["output"][0]["content"][0]["text"] == TEXT

        path = f"/responses/{response['id']}"
        assert http.get(path, params={"stream": "true"}).text == live
        assert http.get(path).json() == response
