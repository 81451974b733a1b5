"""WebSocket mode."""

import json
from contextlib import suppress

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from tests.support.processes import wait_until

from ..protocol.wire import Api, answers, output, text, told, user
from ..security.site import Site
from .conftest import APP
from .socket import opened

NOT_FOUND = (400, "previous_response_not_found")


@pytest.fixture
def socket(ann):
    with opened(ann) as socket:
        yield socket


@pytest.fixture(scope="module")
def strict_site(tmp_path_factory):
    limits = {"socket_idle_seconds": 1, "max_body_bytes": 10_000, "tenant_requests_per_minute": 5}
    with Site("sqlite", tmp_path_factory.mktemp("strict"), APP) as site:
        yield site.start(**limits)


def closing(socket):
    with pytest.raises(ConnectionClosed) as closed:
        while True:
            socket.raw.recv(timeout=60)
    return closed.value.rcvd


def test_a_pause_is_answered_on_any_socket_or_over_http(socket, ann_elsewhere, job):
    paused = socket.create("pay", job.name)
    socket.send(input=answers(paused, "perhaps"))
    assert socket.refusal() == (400, "invalid_answer")
    with opened(ann_elsewhere) as other:
        paid = other.create(None, answers(paused, "yes"), paused)
    assert (text(paid), job.effects) == ("Paid.", ["pay"])
    assert socket.create(None, answers(paused, "yes")) == paid == ann_elsewhere.read(paid)


@pytest.mark.parametrize("size", [1, 200, 70_000])
def test_frames_of_every_length_arrive(socket, size):
    assert text(socket.create("chorus", "é" * size)).endswith("null" + "é" * size)


@pytest.mark.parametrize(
    ("frame", "code"),
    [
        ("{", "invalid_json"),
        (b"\xff\xfe\xfd", "invalid_json"),
        ("", "invalid_json"),
        ('{"type": "response.cancel"}', "invalid_request"),
        ('{"type": "response.create", "model": "nobody", "input": "Hi"}', "model_not_found"),
        ('{"type": "response.create", "background": true}', "unsupported_parameter"),
        ('{"type": "response.create", "stream_id": 3}', "invalid_request"),
        ('{"type": "response.steer"}', "invalid_request"),
    ],
)
def test_an_error_leaves_the_socket_open(socket, frame, code):
    socket.raw.send(frame)
    assert socket.refusal() == (400, code)
    assert text(socket.create("recall", "a")) == "1: a"


def test_a_failed_run_ends_as_over_http(socket):
    assert socket.create("chorus", "fail")["error"]["message"] == "The warehouse is closed."


def test_an_unstored_response_is_continued_on_its_own_socket_only(socket, ann, site, tenant):
    first = socket.create("recall", "a", store=False)
    second = socket.create(None, "b", first, store=False)
    assert (text(second)[3:], second["previous_response_id"]) == ("a|b", first["id"])
    assert [row for row in site.stored(tenant) if row.startswith(b"rejoinder:{")] == []
    with opened(ann) as other:
        other.send(input="c", previous_response_id=second["id"])
        assert other.refusal() == NOT_FOUND


def test_and_not_after_a_continuation_of_it_has_failed(socket):
    first = socket.create("recall", "a", store=False)
    for input, refusal in (([output("call_1", "x")], (400, "unknown_call_id")), ("b", NOT_FOUND)):
        socket.send(input=input, previous_response_id=first["id"], store=False)
        assert socket.refusal() == refusal


def test_unstored_a_clients_tool_works_and_a_pause_fails(socket):
    fields = {"store": False, "tools": [{"type": "function", "name": "grep"}]}
    called = socket.create("helper", "call grep {}", **fields)
    done = socket.create(None, answers(called, "Found."), called, **fields)
    assert told(done)["results"] == ["Found."]
    assert "'store': false" in socket.create("pay", "x", store=False)["error"]["message"]


def test_a_warm_up_runs_nothing_and_can_be_continued(socket):
    warm = socket.create("recall", [user("a")], generate=False)
    assert (warm["output"], text(socket.create(None, "b", warm))) == ([], "1: a|b")


def test_a_lane_keeps_its_order_and_holds_up_no_other(socket, job):
    with job.held():
        socket.send(model="recall", input=f"wait {job.name}", stream_id="slow")
        socket.send(model="recall", input="second", stream_id="slow")
        socket.send(model="recall", input="other", stream_id="quick")
        assert socket.until("response.completed")["stream_id"] == "quick"
    assert [text(socket.ended())[3:7] for _ in range(2)] == ["wait", "seco"]


def test_a_turn_outlives_its_socket(ann, job):
    with job.held(), opened(ann) as socket:
        running = socket.begin("recall", f"wait {job.name}")
    assert ann.ended(running)["status"] == "completed"


def test_another_users_response_is_not_found(socket, bob):
    socket.send(input="b", previous_response_id=bob.create("recall", "a")["id"])
    assert socket.refusal() == NOT_FOUND


def test_the_handshake_is_guarded_as_a_request_is(site, ann, lenient):
    def refusal(api, **options):
        with pytest.raises(InvalidStatus) as refused, opened(api, **options):
            pass
        return json.loads(refused.value.response.body)["error"]["code"]

    with Api(site.servers[0]) as nobody, Api(lenient.servers[0]) as local:
        assert refusal(nobody) == "invalid_api_key"
        assert refusal(ann, origin="https://other.test") == "not_allowed"
        assert refusal(local, origin="https://other.test") == "not_allowed"
        with opened(local, origin=lenient.servers[0].url) as socket:
            assert socket.create("recall", "a")["status"] == "completed"


def test_a_socket_has_only_so_many_requests_open(socket, job):
    with job.held():
        for _ in range(17):
            socket.send(model="recall", input=f"wait {job.name}")
        assert socket.refusal() == (429, "rate_limit_exceeded")
    assert {socket.ended()["status"] for _ in range(16)} == {"completed"}


def test_a_flood_closes_the_socket(ann):
    with opened(ann, max_queue=None) as socket:
        with suppress(ConnectionClosed):
            for _ in range(5000):
                socket.raw.send("x")
        assert "messages a second" in closing(socket).reason


def test_each_message_counts_as_a_request_and_has_its_size_limit(strict_site, tenant):
    with opened(strict_site.caller(tenant, "ann")) as socket:
        for _ in range(5):
            socket.raw.send("x")
        assert [socket.refusal()[0] for _ in range(5)] == [400, 400, 400, 400, 429]
        socket.send(input="x" * 10_000)
        assert closing(socket).code == 1009


def test_a_socket_is_idle_only_while_no_turn_runs(strict_site, tenant):
    job, api = strict_site.job(), strict_site.caller(tenant, "ann")
    with opened(api) as busy:
        with job.held():
            busy.begin("recall", f"wait {job.name}")
            with opened(api) as idle:
                assert "socket_idle_seconds" in closing(idle).reason
        assert busy.ended()["status"] == "completed"
        assert closing(busy).code == 1001


def test_a_socket_that_stops_reading_is_dropped_and_its_turn_ends(strict_site, tenant):
    api = strict_site.caller(tenant, "ann")
    with opened(api, max_queue=1, close_timeout=0) as socket:
        running = socket.begin("flood", "150")
        wait_until(lambda: "Nothing was read" in strict_site.output(), "the socket to be dropped")
    assert api.read(running)["status"] == "completed"


def test_a_client_that_is_behind_with_reading_may_ping(ann):
    with opened(ann, max_queue=1) as socket:
        running = socket.begin("flood", "150")
        ann.ended(running)  # its 15 MB of deltas are far more than the buffers on the way can hold
        pong = socket.raw.ping()
        assert socket.ended()["status"] == "completed"
        assert pong.wait(60)


def test_a_flood_of_pings_that_reads_nothing_is_dropped(ann):
    with opened(ann, max_queue=1, close_timeout=0) as socket:
        ann.ended(socket.begin("flood", "150"))
        with pytest.raises(ConnectionClosed):
            for _ in range(1000):
                socket.raw.ping()
            socket.ended()
