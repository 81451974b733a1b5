"""--foundry, with the tests in the part of the gateway."""

from contextlib import ExitStack

import pytest

from rejoinder.server.settings import load_settings
from tests.support.strict import parse_sse

from ..protocol.wire import Api, answers, at, refusal, text
from ..security.site import Site, fresh
from .conftest import APP


@pytest.fixture(scope="module")
def hosted(tmp_path_factory):
    with Site("sqlite", tmp_path_factory.mktemp("hosted"), APP) as site:
        yield site.start(gateway_secret=None, foundry=True)


@pytest.fixture
def as_user(hosted):
    def as_user(name):
        api = stack.enter_context(Api(hosted.servers[0]))
        api.http.headers.update({"x-agent-user-id": name} if name else {})
        return api

    with ExitStack() as stack:
        yield as_user


def post(api, agent, input, id=None, headers=(), **fields):
    body = {"agent_reference": {"type": "agent_reference", "name": agent}, "input": input}
    headers = {"x-agent-response-id": id or f"caresp_{fresh()}", **dict(headers)}
    return api.http.post("/responses", json=body | fields, headers=headers)


def create(api, *given, **fields):
    reply = post(api, *given, **fields)
    assert reply.status_code == 200, reply.text
    return parse_sse(reply.text)[-1]["response"] if fields.get("stream") else reply.json()


def test_the_port_is_the_platforms(monkeypatch):
    monkeypatch.delenv("PORT", raising=False)
    assert load_settings(foundry=True).port == 8088
    monkeypatch.setenv("PORT", "9000")
    ports = [load_settings(foundry=True), load_settings(foundry=True, port=1), load_settings()]
    assert [settings.port for settings in ports] == [9000, 1, 8000]


@pytest.mark.parametrize("stream", [False, True])
def test_the_gateways_id_is_the_responses_on_every_route(as_user, stream):
    api, id = as_user("ann"), f"caresp_{fresh()}"
    first = create(api, "recall", "a", id, model="gpt-4.1", stream=stream)
    assert (first["id"], first["model"], first["agent_reference"]["name"]) == (
        id,
        "gpt-4.1",
        "recall",
    )
    assert api.read(first) == first == parse_sse(api.replay(first).text)[-1]["response"]
    assert len(api.get(at(first, "/input_items"))["data"]) == 1
    second = create(api, "recall", "b", previous_response_id=id)
    assert (text(second), second["previous_response_id"]) == ("2: a|b", id)
    assert api.http.delete(at(first)).json()["id"] == id
    assert refusal(api.http.get(at(first))) == (404, "not_found")


def test_a_history_is_compacted_by_the_gateways_id(as_user):
    ann = as_user("ann")
    body = {"model": "recall", "previous_response_id": create(ann, "recall", "a")["id"]}
    [item] = ann.http.post("/responses/compact", json=body).json()["output"]
    assert text(create(ann, "recall", [item, {"role": "user", "content": "b"}])).endswith("a|b")
    stolen = as_user("bob").http.post("/responses/compact", json=body)
    assert refusal(stolen) == (400, "previous_response_not_found")


def test_the_gateways_conversation_is_each_users_own(as_user):
    ann, name = as_user("ann"), f"conv_{fresh()}"
    create(ann, "recall", "a", conversation=name)
    second = create(ann, "recall", "b", conversation={"id": name})
    assert (text(second), second["conversation"]) == ("2: a|b", {"id": name})
    assert ann.get(f"/conversations/{name}")["id"] == name
    assert len(ann.get(f"/conversations/{name}/items")["data"]) == 4
    assert text(create(as_user("bob"), "recall", "c", conversation=name)) == "1: c"


def test_a_taken_id_joins_only_the_same_callers_same_request(as_user):
    ann, id = as_user("ann"), f"caresp_{fresh()}"
    assert create(ann, "recall", "a", id) == create(ann, "recall", "a", id)
    for api, input in ((ann, "b"), (as_user("bob"), "a")):
        assert refusal(post(api, "recall", input, id)) == (409, "response_id_taken")


def test_a_retry_under_a_new_id_runs_nothing_again(as_user, hosted):
    ann, job, key = as_user("ann"), hosted.job(), {"idempotency-key": fresh()}
    paused, again = (create(ann, "pay", job.name, headers=key) for _ in range(2))
    assert paused["output"] == again["output"]
    for id in (f"caresp_{fresh()}" for _ in range(2)):
        paid = create(ann, "pay", answers(paused, "yes"), id, stream=True)
        assert (paid["id"], text(paid), ann.read(paid)["id"]) == (id, "Paid.", id)
    assert job.effects == ["pay"]


def test_a_user_has_no_roles_and_nobody_is_the_whole_tenant(as_user):
    paused = create(as_user("ann"), "pay", "x@manager")
    assert "waiting for an answer from manager" in text(paused)
    for api in (as_user("bob"), as_user(None)):
        assert refusal(api.http.get(at(paused))) == (404, "not_found")
        assert api.get("/requests")["data"] == []


def test_on_loopback_a_page_of_another_site_is_kept_out(as_user):
    reply = post(as_user("ann"), "recall", "a", headers={"origin": "https://other.test"})
    assert refusal(reply) == (403, "not_allowed")


def test_an_agent_that_is_not_served_is_named(as_user):
    assert "'nobody'" in post(as_user("ann"), "nobody", "a").json()["error"]["message"]


def test_configured_authentication_wins(tmp_path):
    with Site("sqlite", tmp_path, APP) as site, Api(site.start(foundry=True).servers[0]) as nobody:
        claims_ann = {"x-agent-user-id": "ann"}
        assert refusal(post(nobody, "recall", "a", headers=claims_ann)) == (401, "invalid_api_key")
        made = create(site.caller("shop", "bob"), "recall", "a", headers=claims_ann)
        assert refusal(site.caller("shop", "ann").http.get(at(made))) == (404, "not_found")


def test_without_the_flag_the_headers_mean_nothing(ann):
    made = create(ann, "pay", "a", model="recall")
    assert (made["id"][:5], text(made), "agent_reference" in made) == ("resp_", "1: a", False)
