"""A client's text is never a key pattern, SQL, a header, a log line, a frame or a metric label."""

import json
from urllib.parse import quote

import pytest

from tests.support.strict import parse_sse

from ..protocol.wire import answers, at, calls, output, text, user, why
from .site import fresh, inbox

ODD = [
    "*",
    "[a-z]?}{:%2A\\",
    "'; DROP TABLE records; --",
    "\r\nx-planted: yes\r\n\r\n",
    '\n{"level":"error","message":"planted"}\n',
    '\n\nevent: response.completed\ndata: {"type":"planted"}\n\ndata: [DONE]\n\n',
    "\u2028\u2029\x85\x00\x1b[2J",
    "*1\r\n$4\r\nPING\r\n",
    '"} 1\nplanted{a="%s %(x)s {0}',
]


@pytest.mark.parametrize("odd", ODD, ids=range(len(ODD)))
def test_text_comes_back_as_it_was_sent(ann, odd):
    said = f"<{odd}>"
    live = ann.post("echo", said, stream=True, metadata={odd[:64]: odd}, instructions=odd)
    events = parse_sse(live.text)
    assert "".join(event.get("delta", "") for event in events) == said
    assert len(live.text.splitlines()) == 3 * len(events) + 2
    response = ann.read(events[-1]["response"])
    assert (text(response), response["metadata"]) == (said, {odd[:64]: odd})
    assert ann.replay(response).text == live.text
    paused = ann.create("question", said)
    assert text(ann.go_on(paused, answers(paused, said))) == f"{said}: {said}"


def test_names_that_look_like_patterns_or_paths_keep_apart(site):
    base = fresh()
    tenants = ["", "*", "?", "%2A", ":", "%3A", "}", "/user/ann", "/role/manager", "' OR ''='", "é"]
    users = ["ann", "Ann", "an?", "*", "ann/role/manager", "None", "null"]
    callers = [site.caller(base + tenant) for tenant in tenants[1:]]
    callers += [site.caller(base, name) for name in users]
    made = [api.create("question", "Hello.", key="same") for api in callers]
    for api, own in zip(callers, made, strict=True):
        assert [entry["id"] for entry in inbox(api)] == calls(own)
        assert [each for each in made if api.http.get(at(each)).status_code == 200] == [own]


def everywhere(api, odd):
    """Replies to requests with this text in each place where a name or an id belongs."""
    path, own = quote(odd, safe=""), api.create("question", "Hello.")
    return [
        api.post(odd, "Hi."),
        api.post("echo", "Hi.", previous_response_id=odd),
        api.post("echo", "Hi.", conversation=odd),
        api.post("echo", "Hi.", tools=[{"type": odd}]),
        api.post("echo", "Hi.", tool_choice=odd),
        api.post("echo", [{"type": odd}]),
        api.post("echo", [{"role": odd, "content": "Hi."}]),
        api.post("echo", [{"role": "user", "content": [{"type": odd}]}]),
        api.post("echo", [{"type": "item_reference", "id": odd}, user("Hi.")]),
        api.post("echo", [output(odd, "Hi.")]),
        api.post("bloat", odd),
        api.http.post("/responses", content=odd),
        api.http.get("/requests", params={"after": odd}),
        api.http.get("/requests", params={"limit": odd}),
        api.http.get("/requests", params={"order": odd}),
        api.replay(own, starting_after=odd),
        *(api.http.get(f"/{route}/{path}") for route in ("responses", "conversations", "models")),
        api.http.delete(f"/requests/{path}"),
        api.http.get(f"/{path}"),
    ]


def test_odd_names_and_ids_are_refused_and_go_nowhere_else(site, tenant, ann):
    for odd in ODD:
        for reply in everywhere(ann, odd):
            assert reply.status_code in (400, 404), reply.text
            assert "x-planted" not in reply.headers
            assert why(reply).isprintable(), reply.text
        failed = ann.create("crash", odd)
        assert failed["status"] == "failed" and "planted" not in failed["error"]["message"]

    lines = [json.loads(line) for line in site.output().splitlines()]
    assert any("planted" in line.get("exception", "") for line in lines)
    assert not any(line["message"] == "planted" for line in lines)
    metrics = site.caller("ops").http.get("/metrics").text
    assert 'agent="crash"' in metrics
    assert not any(word in metrics for word in ("planted", "DROP", tenant))


def test_an_error_cuts_what_it_quotes(ann):
    for reply in everywhere(ann, "x" * 20_000):
        assert 400 <= reply.status_code < 500 and len(reply.text) < 700, reply.text[:1000]


def test_a_request_id_is_echoed_only_if_it_is_plain(ann):
    def echoed(given):
        return ann.http.get("/models", headers={"x-request-id": given}).headers["x-request-id"]

    assert echoed("trace-17") == "trace-17"
    for odd in ('a", "level": "error', "a b", "x" * 129):
        assert echoed(odd).startswith("req_")


def test_what_is_said_is_not_logged(site, ann):
    said = fresh()
    paused = ann.create("question", said, stream=True, instructions=said)
    done = ann.go_on(paused, answers(paused, said))
    assert done["id"] in site.output() and said not in site.output()
