"""A run is not tied to its connection, with or without a gateway in between."""

import socket
import time
from http.client import HTTPResponse
from pathlib import Path

import httpx
import orjson
import pytest

from tests.support.nginx import Nginx
from tests.support.processes import wait_until

from .scene import Job, Stream, create, ended, metric, send, texts


@pytest.fixture
def nginx(pair, tmp_path):
    with Nginx(tmp_path / "nginx", [server.port for server in pair]) as gateway:
        yield gateway


def test_a_client_that_drops_after_any_event_resumes_elsewhere_with_no_gap_or_repeat(pair, job):
    stream = Stream(pair[0], job.body("say Hello.", "drip middle", "ask Well?"))
    while (event := stream.resume(pair[len(stream.events) % 2]).until(""))["type"] != (
        "response.completed"
    ):
        if event.get("delta") == "one ":
            job.release("middle")
    assert texts(stream.finish()) == ["Hello.", "one two"]
    assert job.names() == ["middle"]


def test_a_plain_request_that_is_dropped_still_runs_to_its_end(pair, job):
    with pytest.raises(httpx.ReadTimeout):
        create(pair[0], job.body("hold first", "effect second"), timeout=0.5)
    job.reached("first")
    job.release("first")
    job.reached("second")


def resident_bytes(server):
    return int(Path(f"/proc/{server.pid}/statm").read_text().split()[1]) * 4096


def deaf_client(server, line, body=b""):
    """It sends a request, and reads nothing."""
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.connect(("127.0.0.1", server.port))
    head = f"{line} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
    client.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
    return client


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="memory is read from /proc")
def test_clients_that_stop_reading_neither_stall_the_run_nor_grow_the_server(pair, redis, job):
    runner, follower = pair
    body = job.body("hold start", *["flood 100"] * 120, "hold end", stream=True)
    first = deaf_client(runner, "POST /responses", orjson.dumps(body))
    job.reached("start")
    [log] = redis.client.keys("*:log:*")
    id = "resp_" + log.decode().split("}")[0][-24:] + log.decode()[-24:]
    before = resident_bytes(follower)
    others = [deaf_client(follower, f"GET /responses/{id}?stream=true") for _ in range(10)]
    wait_until(lambda: metric(follower, "open_streams") == 10, "the streams to open")
    job.release("start")
    job.reached("end")  # some 50 MB of events later
    # Ten clients that were kept supplied would take ten times as much.
    assert resident_bytes(follower) - before < 50e6
    for client in others:
        client.close()

    job.release("end")
    with first, HTTPResponse(first) as file:  # when it does read, nothing is missing
        file.begin()
        events = [orjson.loads(line[6:]) for line in file if line.startswith(b"data: {")]
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert events[-1]["type"] == "response.completed"


@pytest.mark.slow
def test_through_nginx_with_gzip_on_a_delta_arrives_before_the_next_is_made(nginx, job):
    body = job.body("drip middle", instructions="Long enough to be compressed. " * 50)
    stream = Stream(nginx, body, headers={"accept-encoding": "gzip"})
    assert stream.until("delta")["delta"] == "one "
    job.release("middle")
    assert texts(stream.finish()) == ["one two"]
    plain = send(nginx, "GET", f"/responses/{stream.id}", headers={"x-request-id": "mine"})
    assert (plain.headers["content-encoding"], plain.headers["x-request-id"]) == ("gzip", "mine")


@pytest.mark.slow
def test_through_nginx_a_stream_outlives_its_replica(nginx, pair, job):
    stream = Stream(nginx, job.body("drip middle"))
    stream.until("delta")
    job.reached("middle")
    next(server for server in pair if server.pid == job.effects()[0].pid).kill()
    job.release("middle")
    assert texts(stream.resume(nginx).finish()) == [None, "one two"]


@pytest.mark.slow
def test_a_silent_minute_does_not_close_a_stream_even_at_nginxs_default_timeout(pair, tmp_path):
    ports = [server.port for server in pair]
    with Nginx(tmp_path / "nginx", ports, without="proxy_read_timeout") as nginx:
        job = Job(tmp_path / "job")
        live = Stream(nginx, job.body("drip middle"))
        live.until("delta")
        # The gateway takes turns, so this one follows the log from the other replica.
        url = f"{nginx.url}/responses/{live.id}?stream=true"
        with httpx.stream("GET", url, trust_env=False, timeout=60) as following:
            time.sleep(62)
            job.release("middle")
            assert following.read().endswith(b"data: [DONE]\n\n")
        assert live.finish() == ended(nginx, live.id)
        assert min(live.comments, following.text.count(": keep-alive")) >= 3
