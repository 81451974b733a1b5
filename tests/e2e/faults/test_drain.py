"""SIGTERM, the queue of background turns, and workers."""

import os
import signal
import subprocess
import sys
from collections import Counter
from contextlib import suppress

import httpx
import pytest

from tests.support.nginx import Nginx
from tests.support.processes import clean_environment, free_port, wait_until

from .scene import APP, Job, Stream, begin, create, ended, metric, replicas, retrieve, send, texts

pytestmark = pytest.mark.slow

# A turn that goes on elsewhere within a test was handed over, since no lease lapses in that time.
NO_LAPSE = {"REJOINDER_LEASE_SECONDS": "600", "REJOINDER_DRAIN_SECONDS": "3"}


def terminate(server):
    def draining():
        with suppress(httpx.TransportError):  # a worker with nothing to drain is gone at once
            return send(server, "GET", "/readyz").status_code == 503

    os.kill(server.pid, signal.SIGTERM)
    wait_until(draining, "/readyz to fail")


def test_sigterm_lets_short_turns_finish_and_hands_over_the_rest(redis_url, tmp_path, threads):
    short, long, plain = (Job(tmp_path / name) for name in ("short", "long", "plain"))
    with replicas(redis_url, NO_LAPSE, NO_LAPSE) as (leaving, staying):
        finishing = Stream(leaving, short.body("hold only", "say Done."))
        moving = Stream(leaving, long.body("effect first", "drip middle", "hold_thread last"))
        waiting = threads.submit(create, leaving, plain.body("hold_thread only", "say Done."))
        for job, name in ((short, "only"), (long, "middle"), (plain, "only")):
            job.reached(name)

        terminate(leaving)
        assert send(leaving, "GET", "/healthz").status_code == 200
        assert send(leaving, "POST", "/responses", short.body("effect new")).status_code == 503
        short.release("only")
        assert texts(finishing.finish()) == ["Done."]
        assert [effect.pid for effect in short.effects()] == [leaving.pid]

        plain.reached("only", 2)
        plain.release("only")
        assert texts(waiting.result()) == ["Done."]  # on the connection that it always had
        long.reached("middle", 2)
        long.release("middle")
        with pytest.raises(httpx.RemoteProtocolError):  # it outlasts the replica
            moving.until("completed")
        leaving.wait()
        long.release("last")
        assert texts(moving.resume(staying).finish()) == [None, "one two"]
        assert long.names() == ["first", "middle", "middle", "last"]
        assert metric(staying, "takeovers_total") == 0


def test_a_gateway_does_not_repeat_a_request_whose_turn_was_handed_over(
    pair, job, tmp_path, threads
):
    with Nginx(tmp_path / "nginx", [server.port for server in pair]) as nginx:
        waiting = threads.submit(
            send, nginx, "POST", "/responses", job.body("effect pay", "hold mail")
        )
        job.reached("mail")
        [leaving] = [server for server in pair if server.pid == job.effects()[0].pid]
        leaving.stop()
        reply = waiting.result(30)
        assert (reply.status_code, reply.headers["x-should-retry"]) == (503, "false")
        job.release("mail")
        assert ended(nginx, reply.json()["error"]["response_id"])["status"] == "completed"
        assert job.names() == ["pay", "mail", "mail"]


def test_on_sqlite_sigterm_ends_the_process_and_the_next_one_goes_on(serve, job):
    server = serve(APP, env={"REJOINDER_DRAIN_SECONDS": "0.2"})
    id = begin(server, job, "effect first", "hold_thread second", "say Done.")
    job.reached("second")
    server.stop()  # although the step's thread never ends
    job.release("second")
    assert texts(ended(server.start(), id)) == ["Done."]
    assert job.names() == ["first", "second", "second"]


def test_background_turns_spread_over_the_replicas_up_to_their_bound(redis_url, job):
    env = {"REJOINDER_MAX_BACKGROUND_TURNS": "6", "REJOINDER_TENANT_CONCURRENT_TURNS": "16"}
    with replicas(redis_url, env, env) as (one, other):
        ids = [begin(one, job, "say Begun.", "hold work", "say Done.") for _ in range(15)]
        job.reached("work", 12)
        stream = Stream(one, job.body("say Begun.", "hold work", "say Done.", background=True))
        wait_until(lambda: metric(other, "queue_depth") == 4, "the rest to be seen waiting")
        assert Counter(effect.pid for effect in job.effects()) == {one.pid: 6, other.pid: 6}
        queued = [id for id in ids if retrieve(other, id)["status"] == "queued"]
        assert len(queued) == 3

        # Those that wait count against the tenant's limit, until they are cancelled.
        assert send(other, "POST", "/responses", job.body("say Hello.")).status_code == 429
        cancelled = send(other, "POST", f"/responses/{queued[0]}/cancel").json()
        assert (cancelled["status"], cancelled["output"]) == ("cancelled", [])
        assert texts(create(other, job.body("say Hello."))) == ["Hello."]

        job.release("work")
        ids.remove(queued[0])
        for response in (stream.finish(), *(ended(one, id) for id in ids)):
            assert texts(response) == ["Begun.", "Done."]
        assert len(job.effects()) == 15


def test_workers_report_as_one_and_take_over_from_each_other(serve, redis_url, job, threads):
    server = serve(APP, store=redis_url, args=["--workers", "2", "--lease-seconds", "2"])

    def both_have_served():
        list(threads.map(lambda _: create(server, job.body("effect count")), range(8)))
        return len({effect.pid for effect in job.effects()}) == 2

    wait_until(both_have_served, "both workers to serve")
    counted = len(job.effects())
    assert {metric(server, "turns_total", outcome="completed") for _ in range(8)} == {counted}

    id = begin(server, job, "hold work", "say Done.")
    job.reached("work")
    assert {metric(server, "running_turns") for _ in range(8)} == {1}
    os.kill(job.effects()[-1].pid, signal.SIGKILL)
    job.reached("work", 2)
    job.release("work")
    assert texts(ended(server, id)) == ["Done."]
    wait_until(lambda: metric(server, "running_turns") == 0, "the dead worker to be forgotten")
    assert metric(server, "turns_total", outcome="completed") == counted + 1
    assert metric(server, "takeovers_total") == 1

    stream = Stream(server, job.body("hold last", "say Done."))
    job.reached("last")
    terminate(server)
    job.release("last")
    assert texts(stream.finish()) == ["Done."]
    assert server.wait() == 0


def test_sqlite_refuses_workers_and_a_second_process_with_the_reason(serve, sqlite_url):
    def refusal(*flags):
        command = [sys.executable, "-m", "rejoinder.server", "serve", APP, "--store", sqlite_url]
        command += ["--port", str(free_port()), *flags]
        done = subprocess.run(
            command, env=clean_environment(), capture_output=True, text=True, timeout=60
        )
        assert done.returncode != 0
        assert "Traceback" not in done.stderr
        return done.stderr

    assert "--workers needs Redis" in refusal("--workers", "2")
    serve(APP)
    assert "Redis" in refusal()
