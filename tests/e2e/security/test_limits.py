"""Past a limit comes a refusal that names it, and nothing is lost."""

import json
import socket
from contextlib import ExitStack

import pytest

from tests.support.processes import wait_until

from ..protocol.wire import answers, at, at_once, refusal, text, told, user, why
from .conftest import STORES
from .site import SECRET, Site, fresh, inbox

TOO_LARGE, TOO_MANY = (413, "request_too_large"), (429, "rate_limit_exceeded")
BODY, DEPTH, ITEMS, CHECKPOINT, STEPS, STREAMS = 200_000, 16, 50, 100_000, 20, 3


@pytest.fixture(scope="module", params=STORES)
def tight(request, tmp_path_factory):
    with Site(request.param, tmp_path_factory.mktemp("tight")) as site:
        yield site.start(
            replicas=2,
            max_body_bytes=BODY,
            max_depth=DEPTH,
            max_items=ITEMS,
            max_checkpoint_bytes=CHECKPOINT,
            max_steps=STEPS,
            max_streams=STREAMS,
            tenant_concurrent_turns=2,
        )


@pytest.fixture
def api(tight):
    return tight.caller(fresh(), "ann")


def names(reply, setting):
    return setting in why(reply).lower()


def padded(size, **fields):
    return json.dumps(fields).encode().ljust(size)


def chunked(data):
    return (data[at : at + 4096] for at in range(0, len(data), 4096))


def raw(server, head):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=30)
    identity = f"x-rejoinder-gateway-secret: {SECRET}\r\nx-rejoinder-tenant: {fresh()}\r\n"
    connection.sendall(f"POST /responses HTTP/1.1\r\nhost: x\r\n{identity}{head}".encode())
    return connection


@pytest.mark.parametrize("send", [bytes, chunked])
def test_a_body_may_be_as_large_as_the_limit_and_no_larger(api, send):
    paused = api.create("question", "Delivery")
    body = {"input": answers(paused, "Tuesday")}
    for path in ("/responses", "/conversations"):
        for size in (BODY + 1, 20 * BODY):
            reply = api.http.post(path, content=send(padded(size, **body)))
            assert refusal(reply) == TOO_LARGE and names(reply, "max_body_bytes")
    reply = api.http.post("/responses", content=send(padded(BODY, **body)))
    assert text(reply.json()) == "Delivery: Tuesday"


@pytest.mark.parametrize(
    "head",
    [
        f"content-length: {2**40}\r\n\r\n",
        f"transfer-encoding: chunked\r\n\r\n{2**30:x}\r\n{' ' * (BODY + 1)}",
    ],
    ids=["declared", "chunked"],
)
def test_a_body_is_refused_before_its_end(tight, head):
    with raw(tight.servers[0], head) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_endless_headers_are_cut_off(tight, api):
    with raw(tight.servers[0], f"x-padding: {'x' * 1_000_000}") as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"
    for _ in range(3):
        assert api.http.get("/models", headers={"cookie": "x" * 60_000}).status_code == 200


def test_nesting_is_limited(api):
    def nested(depth):
        return f'{{"model":"echo","input":"Hi.","x":{"[" * (depth - 1)}{"]" * (depth - 1)}}}'

    assert api.http.post("/responses", content=nested(DEPTH)).status_code == 200
    for depth in (DEPTH + 1, 90_000):
        for path in ("/responses", "/conversations"):
            reply = api.http.post(path, content=nested(depth))
            assert refusal(reply) == TOO_LARGE and names(reply, "max_depth")


def test_items_are_limited(api):
    assert len(told(api.create("recall", [user("Hi.")] * ITEMS))) == ITEMS
    many = [user("Hi.")] * (ITEMS + 1)
    for reply in (api.post("echo", many), api.http.post("/conversations", json={"items": many})):
        assert refusal(reply) == TOO_LARGE and names(reply, "max_items")


def test_references_cannot_make_a_request_larger_than_a_body(api):
    item = api.create("echo", "x" * (CHECKPOINT // 4))["output"][0]
    references = [{"type": "item_reference", "id": item["id"]}] * ITEMS
    assert refusal(api.http.post("/conversations", json={"items": references})) == TOO_LARGE


def test_the_fixed_limits_are_named(ann):
    def post(rest):
        return ann.http.post("/responses", content=f'{{"model":"echo","input":"Hi.",{rest}}}')

    reply = post(f'"x":[{"0," * 1_000_000}0]')
    assert refusal(reply) == TOO_LARGE and "1,000,000" in why(reply)
    tools = [{"type": "function", "name": f"tool{n}"} for n in range(2049)]
    assert ann.post("echo", "Hi.", tools=tools[:-1]).status_code == 200
    assert "2048" in why(ann.post("echo", "Hi.", tools=tools)).replace(",", "")
    assert post(f'"x":{"9" * 4300}').status_code == 200
    assert "digits" in why(post(f'"x":{"9" * 4301}'))


def test_a_message_too_large_for_a_checkpoint_leaves_the_pause_as_it_was(api):
    paused = api.create("question", "Delivery")
    for given in ("x" * (CHECKPOINT + 1), answers(paused, "x" * (CHECKPOINT + 1))):
        reply = api.post(None, given, after=paused)
        assert refusal(reply) == TOO_LARGE and names(reply, "max_checkpoint_bytes")
    assert len(inbox(api)) == 1
    assert text(api.go_on(paused, "Tuesday")) == "Delivery: Tuesday"


def test_a_turn_that_outgrows_the_checkpoint_fails_and_the_one_before_goes_on(api):
    before = api.create("bloat", "10")
    failed = api.go_on(before, str(2 * CHECKPOINT))
    assert failed["status"] == "failed" and "max_checkpoint_bytes" in failed["error"]["message"]
    assert refusal(api.post(None, "10", after=failed)) == TOO_LARGE
    assert text(api.go_on(before, "20")) == "Done."


def test_a_turn_stops_at_its_steps_and_keeps_them(tight, api):
    assert api.create("steps", f"{fresh()} {STEPS}")["status"] == "completed"
    job = tight.job()
    failed = api.create("steps", f"{job.name} {STEPS + 5}")
    assert failed["status"] == "failed" and "max_steps" in failed["error"]["message"]
    assert len(job.effects) == STEPS
    assert text(api.go_on(failed, [])) == "Done."
    assert job.effects == [str(number) for number in range(STEPS + 5)]


def test_a_turn_stops_at_its_time_and_can_be_resumed(own_site):
    site, job = own_site.start(max_turn_seconds=2, max_turns=1), own_site.job()
    api = site.caller(fresh())
    paused = api.create("question", "Delivery")
    with job.held():
        running = api.create("slow", job.name, background=True)
        reply = api.post("echo", "Hi.")
        assert refusal(reply) == TOO_MANY and names(reply, "max_turns")
        failed = api.ended(running)
    assert failed["status"] == "failed" and "max_turn_seconds" in failed["error"]["message"]
    assert text(api.go_on(failed, [])) == "Done."
    assert job.effects == ["before"]
    assert text(api.go_on(paused, "Tuesday")) == "Delivery: Tuesday"  # waiting does not count


def test_open_streams_are_limited_until_one_closes(tight, api):
    job, paused = tight.job(), api.create("question", "Delivery")
    with job.held(), ExitStack() as streams:
        running = api.create("slow", job.name, background=True)
        for _ in range(STREAMS):
            opened = api.http.stream("GET", at(running), params={"stream": "true"})
            assert streams.enter_context(opened).status_code == 200
        for reply in (api.replay(running), api.post(None, "Monday", after=paused, stream=True)):
            assert refusal(reply) == TOO_MANY and names(reply, "max_streams")
        assert text(api.go_on(paused, "Tuesday")) == "Delivery: Tuesday"
        streams.close()
        wait_until(lambda: api.replay(paused).status_code == 200, "a stream to be free")


def test_a_tenants_turns_are_limited_across_replicas(tight, tenant):
    job, callers = tight.job(), [tight.caller(tenant, "ann", replica=n) for n in range(2)]
    paused = callers[0].create("question", "Delivery")
    with job.held():
        replies = at_once(12, lambda n: callers[n % 2].post("slow", job.name, background=True))
        running = [reply.json() for reply in replies if reply.status_code == 200]
        assert len(running) == 2
        for api in callers:
            reply = api.post(None, "Monday", after=paused)
            assert refusal(reply) == TOO_MANY and names(reply, "tenant_concurrent_turns")
            assert reply.headers["retry-after"] and "x-should-retry" not in reply.headers
        assert text(tight.caller(fresh()).create("echo", "Another tenant.")) == "Another tenant."
    for response in running:
        callers[0].ended(response)
    assert text(callers[1].go_on(paused, "Tuesday")) == "Delivery: Tuesday"


def test_turns_that_ended_in_any_way_are_not_counted(tight, api):
    job = tight.job()
    for _ in range(3):
        assert api.create("crash", "Oh.")["status"] == "failed"
        assert api.create("echo", "Hi.", store=False, stream=True)["status"] == "completed"
        assert refusal(api.post("bloat", "no number"))[0] == 400
        with job.held():
            running = api.create("slow", job.name, background=True)
            assert api.http.post(at(running, "/cancel")).json()["status"] == "cancelled"
            conversation = api.http.post("/conversations", json={}).json()["id"]
            api.create("slow", job.name, background=True, conversation=conversation)
            assert api.http.delete(f"/conversations/{conversation}").status_code == 200


def test_a_tenants_requests_a_minute_are_limited_across_replicas(own_site, tenant):
    site = own_site.start(replicas=2, tenant_requests_per_minute=10)
    callers = [site.caller(tenant, f"user{n}", replica=n) for n in range(2)]
    replies = at_once(24, lambda n: callers[n % 2].post("echo", "Hi."))
    assert sorted(reply.status_code for reply in replies) == [200] * 10 + [429] * 14
    for api in callers:
        reply = api.http.get("/models")
        assert refusal(reply) == TOO_MANY and names(reply, "tenant_requests_per_minute")
        assert 1 < int(reply.headers["retry-after"]) <= 60
        assert api.http.get("/readyz").status_code == 200
    assert site.caller(fresh()).post("echo", "Hi.").status_code == 200


def test_deadlines_that_fall_together_are_read_together(tmp_path):
    with Site("redis", tmp_path) as site:
        api = site.start().caller(fresh())
        paused = api.create("poll", "200")
        wait_until(lambda: not site.redis.client.keys("rejoinder:index:due*"), "the deadlines")
        traffic = site.redis.client.info("stats")["total_net_output_bytes"]
        assert traffic < 20 * sum(map(len, site.stored()))
        assert text(api.get(f"/responses/{api.read(paused)['next_response_id']}")) == "Too late."
