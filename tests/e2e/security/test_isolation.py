"""An id is no permission: another's behaves exactly as one that never existed."""

import json
import re
import secrets

import pytest

from rejoinder import workflow
from rejoinder.server import create_app
from rejoinder.server.http.endpoint import Endpoint
from rejoinder.server.http.sockets import SocketEndpoint

from ..protocol.wire import Api, answers, assistant, at, calls, output, refusal, text, told, user
from .site import fresh, inbox


@workflow
async def any_agent(ctx, text: str) -> str:
    return text


*APP_ROUTES, SOCKET_ROUTE = create_app([any_agent], console=False).routes
ROUTES = sorted((method, route.path) for route in APP_ROUTES for method in route.methods - {"HEAD"})
PUBLIC = {"/healthz", "/readyz", "/readiness"}

# A route with no id in its path is here once a test of this file shows that it leaks nothing.
WITHOUT_ID = {
    ("POST", "/responses"),
    ("POST", "/conversations"),
    # For these and for the socket, the tests are in ../wires.
    ("POST", "/responses/compact"),
    ("POST", "/chat/completions"),
    ("POST", "/ag-ui/{agent}"),
    ("POST", "/events"),  # see ../waits
    ("GET", "/conversations"),
    ("GET", "/responses"),
    ("GET", "/requests"),
    ("GET", "/models"),
    ("GET", "/models/{model}"),
    ("GET", "/metrics"),
    ("GET", "/openapi.json"),
    *(("GET", path) for path in PUBLIC),
}
WITH_ID = [route for route in ROUTES if route not in WITHOUT_ID]
BODY = {"metadata": {"changed": "yes"}, "items": [user("Planted.")]}


class Victim:
    """Ann's conversation, paused on a question."""

    def __init__(self, ann):
        conversation = ann.http.post("/conversations", json={}).json()["id"]
        attached = ann.create("attach", "Hers", conversation=conversation)
        (file,) = attached["output"][0]["content"][0]["annotations"]
        ann.create("recall", "Her secret.", conversation=conversation)
        self.response = ann.create("question", "Hers too.", conversation=conversation, stream=True)
        self.ids = {
            "file_id": file["file_id"],
            "conversation_id": conversation,
            "response_id": self.response["id"],
            "call_id": calls(self.response)[0],
            "item_id": ann.get(f"/conversations/{conversation}/items")["data"][-2]["id"],
        }
        self.unknown = {
            name: re.sub("[0-9a-f]{24}", lambda _: secrets.token_hex(12), id)
            for name, id in self.ids.items()
        }


@pytest.fixture
def victim(ann):
    return Victim(ann)


@pytest.fixture
def strangers(site, tenant):
    return [
        site.caller(fresh()),
        site.caller(fresh(), "ann", "manager", "operator"),
        site.caller(tenant, "bob"),
        site.caller(tenant, "max", "manager", replica=1),
    ]


def seen(reply):
    """All of a reply, but for the ids and times that differ between any two."""
    body = re.sub(r'[0-9a-f]{24}|(?<=_at":)\d+', "", reply.text)
    differ = ("date", "x-request-id")
    return reply.status_code, body, {k: v for k, v in reply.headers.items() if k not in differ}


def send(api, method, path, ids, **query):
    body = BODY if method == "POST" else None
    return api.http.request(method, path.format(**ids), json=body, params=query)


def records(site, tenant):
    """Leaves out the indexes, which are tidied a moment after a turn."""
    return [row for row in site.stored(tenant) if b"RJ1:" in row or b"RZ1:" in row]


def test_every_route_is_accounted_for():
    assert all(isinstance(route.endpoint, Endpoint) for route in APP_ROUTES)
    assert isinstance(SOCKET_ROUTE.endpoint, SocketEndpoint)
    static = {route.path for route in create_app([any_agent]).routes} - {p for _, p in ROUTES}
    assert static == {"/", "/console/{name}"}
    assert set(ROUTES) >= WITHOUT_ID
    for _, path in WITH_ID:
        assert re.search(r"\{\w+_id\}", path), f"Show that {path} is isolated, and list it."


def test_every_route_but_the_probes_needs_a_caller(site, victim):
    with Api(site.servers[0]) as nobody:
        for method, path in ROUTES:
            reply = send(nobody, method, path, victim.ids | {"model": "echo", "agent": "echo"})
            assert reply.status_code == (200 if path in PUBLIC else 401), path


@pytest.mark.parametrize(("method", "path"), WITH_ID)
def test_anothers_id_in_a_path_is_an_unknown_one(site, tenant, victim, strangers, method, path):
    before = records(site, tenant)
    for stranger in strangers:
        for query in ({}, {"stream": "true"}, {"stream": "true", "starting_after": "1"}):
            reply = send(stranger, method, path, victim.ids, **query)
            assert refusal(reply) == (404, "not_found")
            assert seen(reply) == seen(send(stranger, method, path, victim.unknown, **query))
    assert records(site, tenant) == before
    found = 400 if path.endswith(("/resume", "/steer")) else 200  # it has not failed, or run on
    assert send(site.caller(tenant), method, path, victim.ids).status_code == found


@pytest.mark.parametrize(
    ("path", "cursor"), [("/conversations", "conversation_id"), ("/responses", "response_id")]
)
def test_a_list_has_nothing_of_anothers(site, tenant, victim, strangers, path, cursor):
    for stranger in strangers:
        for query in ({}, {"user": "ann"}, {"agent": "question"}):
            assert stranger.http.get(path, params=query).json().get("data", []) == []
        known, unknown = (
            stranger.http.get(path, params={"after": ids[cursor], "user": "ann"})
            for ids in (victim.ids, victim.unknown)
        )
        assert seen(known) == seen(unknown)
    assert [entry["id"] for entry in site.caller(tenant).get(path)["data"]] == [victim.ids[cursor]]


def test_anothers_id_in_a_body_or_query_is_an_unknown_one(site, tenant, victim, strangers):
    def uses(api, own, conversation_id, response_id, call_id, item_id, **_):
        reference, again = {"type": "item_reference", "id": item_id}, user("Again.")
        call = {"type": "function_call", "call_id": call_id, "name": "f", "arguments": "{}"}
        answer, items = output(call_id, "Tuesday"), f"/conversations/{own['conversation']['id']}"
        return [
            api.post("recall", "Go on.", previous_response_id=response_id),
            api.post(None, [answer], previous_response_id=response_id),
            api.post("recall", "Go on.", conversation=conversation_id),
            api.post("recall", [answer]),
            api.post("recall", [answer], after=own),
            api.post("recall", [user("Hi."), call, answer, again]),
            api.post("recall", [user("Hi."), reference, again]),
            api.post("recall", [reference, again], after=own),
            api.post("recall", [user("Hi."), assistant("Yes?") | {"id": item_id}, again]),
            api.post("recall", [user("Hi."), assistant(f"Yes? [ref {call_id}]"), again]),
            api.http.post("/conversations", json={"items": [reference]}),
            api.http.post(f"{items}/items", json={"items": [reference]}),
            api.http.post(f"{items}/items", json={"items": [answer]}),
            api.http.get(f"{items}/items/{item_id}"),
            api.http.delete(f"{items}/items/{item_id}"),
            api.http.get(f"{items}/items", params={"after": item_id}),
            api.http.get(at(own, "/input_items"), params={"after": item_id}),
            api.http.get("/requests", params={"after": call_id}),
        ]

    name = victim.ids["conversation_id"].removeprefix("conv_").encode()
    before = set(records(site, tenant))
    for stranger in strangers:
        conversation = stranger.http.post("/conversations", json={}).json()["id"]
        own = stranger.create("recall", "Mine.", conversation=conversation)
        theirs, unknown = uses(stranger, own, **victim.ids), uses(stranger, own, **victim.unknown)
        assert [seen(reply) for reply in theirs] == [seen(reply) for reply in unknown]
        assert not any("Her" in reply.text for reply in theirs)
        assert not any(reply.json().get("id", "")[5:29].encode() == name for reply in theirs)
    assert before <= set(records(site, tenant))


def test_an_inbox_lists_only_the_callers_own_requests(site, tenant, ann, victim, strangers):
    assert [inbox(stranger) for stranger in strangers] == [[]] * len(strangers)
    for entitled in (ann, site.caller(tenant)):
        assert [entry["id"] for entry in inbox(entitled)] == [victim.ids["call_id"]]


def test_an_idempotency_key_belongs_to_its_tenant_and_user(ann, strangers):
    first = ann.create("whoami", "Hello.", key="shared")
    made = [stranger.create("whoami", "Hello.", key="shared") for stranger in strangers]
    assert len({response["id"] for response in [first, *made]}) == len(strangers) + 1
    assert [told(response)[1] for response in made] == [None, "ann", "bob", "max"]
    ann.create("echo", "Hers.", key="hers")
    for stranger in strangers:
        assert text(stranger.create("echo", "Different.", key="hers")) == "Different."
    assert ann.create("whoami", "Hello.", key="shared")["id"] == first["id"]


def test_the_same_history_leads_two_people_to_two_runs(ann, strangers):
    ann.create("recall", [user("Hello.")])
    for api in (ann, *strangers):
        history = [user("Hello."), assistant(json.dumps(["Hello."])), user(name := fresh())]
        assert told(api.create("recall", history)) == ["Hello.", name]


def test_a_running_response_cannot_be_watched_or_stopped_by_others(ann, strangers, job):
    with job.held():
        running = ann.create("slow", job.name, background=True)
        for stranger in strangers:
            assert stranger.replay(running).status_code == 404
            assert stranger.http.post(at(running, "/cancel")).status_code == 404
            assert stranger.http.delete(at(running)).status_code == 404
            reply = stranger.post("slow", "Go on.", after=running)
            assert refusal(reply) == (400, "previous_response_not_found")
    assert ann.ended(running)["status"] == "completed"


def test_a_key_with_no_user_speaks_for_its_tenant_and_a_user_not_for_it(site, tenant, ann, victim):
    backend = site.caller(tenant)
    done = backend.go_on(victim.response, answers(victim.response, "Tuesday"))
    assert ann.read(done) == done
    assert ann.http.get(at(backend.create("echo", "Not hers."))).status_code == 404


def test_a_trace_is_for_the_tenant_and_its_operators(site, tenant, ann, victim):
    trace = at(victim.response, "/trace")
    assert refusal(ann.http.get(trace)) == (403, "not_allowed")
    operator = site.caller(tenant, "opal", "operator")
    assert operator.get(trace)["data"]
    assert operator.http.get(at(victim.response)).status_code == 404


def test_an_agent_that_a_tenant_may_not_use_does_not_exist_for_it(site):
    narrow = site.caller("narrow")
    assert {model["id"] for model in narrow.get("/models")["data"]} == {"echo", "question"}
    first = narrow.create("echo", "Hello.")

    def tries(name):
        replies = [
            narrow.http.get(f"/models/{name}"),
            narrow.post(name, "Hello."),
            narrow.post(f"{name}:chat", "Hello."),
            narrow.post(name, "Hello.", after=first),
        ]
        return [(reply.status_code, reply.text.replace(name, "")) for reply in replies]

    assert tries("whoami") == tries("absent")
    assert [status for status, _ in tries("whoami")] == [404, 400, 400, 400]
    assert "refund" not in narrow.post("absent", "Hello.").text


def test_metrics_are_only_for_the_operators_of_one_tenant(site, tenant):
    others = site.caller(tenant), site.caller(tenant, "opal", "operator")
    for outsider in (site.caller("ops", "ann"), *others):
        assert refusal(outsider.http.get("/metrics")) == (403, "not_allowed")
    for overseer in (site.caller("ops"), site.caller("ops", "opal", "operator")):
        assert "rejoinder_running_turns" in overseer.http.get("/metrics").text
