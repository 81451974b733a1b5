"""What holds on every way in, because it is decided in one place."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.processes import wait_until

from ..protocol.wire import Api, refusal, text, user
from ..security.site import Site, fresh
from .conftest import APP
from .socket import opened

OVER_HTTP = ("chat", "streamed chat", "ag-ui")


def post(api, wire, agent, words, **headers):
    if wire == "compact":
        path, body = "/responses/compact", {"model": agent, "input": words}
    elif wire == "ag-ui":
        path, body = f"/ag-ui/{agent}", {"threadId": "t", "runId": "r"}
        body["messages"] = [{"id": "1", **user(words)}]
    else:
        path, body = "/chat/completions", {"model": agent, "messages": [user(words)]}
        body["stream"] = wire == "streamed chat"
    return api.http.post(path, json=body, headers=headers)


def refused(api, wire, agent="helper"):
    if wire != "socket":
        return refusal(post(api, wire, agent, "a"))
    with opened(api) as socket:
        socket.send(model=agent, input="a")
        return socket.refusal()


def figure(api, name, **labels):
    families = text_string_to_metric_families(api.http.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples if sample.name == name)
    return sum(each.value for each in samples if labels.items() <= each.labels.items())


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    limits = {"tenant_concurrent_turns": 1, "tenant_agents": "few:pay"}
    with Site("sqlite", tmp_path_factory.mktemp("limited"), APP) as site:
        yield site.start(metrics_tenant="watcher", **limits)


@pytest.mark.parametrize("wire", [*OVER_HTTP, "compact"])
def test_a_stranger_is_refused(limited, wire):
    with Api(limited.servers[0]) as nobody:
        assert refused(nobody, wire) == (401, "invalid_api_key")


@pytest.mark.parametrize("wire", [*OVER_HTTP, "compact", "socket"])
def test_a_tenant_has_only_its_agents_and_its_share_of_turns(limited, wire):
    assert refused(limited.caller("few", "ann"), wire) == (400, "model_not_found")
    api, job = limited.caller(fresh(), "ann"), limited.job()
    with job.held():
        api.create("recall", f"wait {job.name}", background=True)
        assert refused(api, wire) == (429, "rate_limit_exceeded")


@pytest.mark.parametrize("wire", OVER_HTTP)
def test_a_repeated_idempotency_key_runs_and_counts_one_turn(limited, wire):
    api, watcher, key = limited.caller(fresh(), "ann"), limited.caller("watcher"), "idempotency-key"
    before = figure(watcher, "rejoinder_turns_total", agent="chorus")
    first, second = (post(api, wire, "chorus", "a", **{key: "k"}) for _ in range(2))
    assert (first.status_code, first.text) == (200, second.text)
    assert figure(watcher, "rejoinder_turns_total", agent="chorus") == before + 1
    assert refusal(post(api, wire, "chorus", "b", **{key: "k"})) == (400, "idempotency_key_reused")


def test_a_compactions_tokens_are_in_the_metrics(limited):
    watcher, labels = limited.caller("watcher"), {"agent": "helper", "kind": "output"}
    before = figure(watcher, "rejoinder_tokens_total", **labels)
    usage = post(limited.caller(fresh(), "ann"), "compact", "helper", "a").json()["usage"]
    assert (
        figure(watcher, "rejoinder_tokens_total", **labels) - before == usage["output_tokens"] > 0
    )


def test_a_draining_replica_refuses_new_turns_and_finishes_those_that_run(tmp_path):
    with Site("sqlite", tmp_path, APP) as site, ThreadPoolExecutor() as pool:
        site.start(drain_seconds=120, metrics_tenant="watcher")
        [server], job, watcher = site.servers, site.job(), site.caller("watcher")
        api, words = site.caller("shop", "ann"), f"wait {job.name}"
        with opened(api) as socket:
            with job.held():
                socket.begin("recall", words)
                replies = [pool.submit(post, api, wire, "recall", words) for wire in OVER_HTTP]
                wait_until(lambda: figure(watcher, "rejoinder_running_turns") == 4, "all turns")
                os.kill(server.pid, signal.SIGTERM)
                wait_until(lambda: api.http.get("/readyz").status_code == 503, "the drain")
                for wire in (*OVER_HTTP, "compact", "socket"):
                    assert refused(site.caller("shop", "bob"), wire) == (503, "unavailable")
            assert text(socket.ended()) == f"1: {words}"
            assert all(f"1: {words}" in reply.result().text for reply in replies)
            server.wait()
