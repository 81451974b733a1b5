"""A schedule on two replicas."""

import time

from tests.support.processes import wait_until

from ..protocol.wire import Job
from ..security.site import Site
from .conftest import APP


def test_each_time_fires_once_past_failures_and_only_the_last_missed_is_made_up(tmp_path):
    job = Job(tmp_path, "tick")
    with Site("redis", tmp_path, APP, {"EVERY": "0.5"}) as site:
        with job.broken():
            api = site.start(replicas=2).caller("acme")
            wait_until(lambda: api.get("/responses", status="failed")["data"], "a failed firing")
        wait_until(lambda: len(job.effects) >= 3, "more firings")
        for server in site.servers:
            server.kill()
        down = time.time()
        time.sleep(1.5)
        up = time.time()
        site.servers[0].start()

        def times():
            chats = api.get("/conversations", limit=100)["data"]
            responses = [api.read({"id": chat["last_response_id"]}) for chat in chats]
            assert all(response["background"] for response in responses)
            return [float(response["metadata"]["scheduled_at"]) for response in responses]

        fired = wait_until(lambda: max(found := times()) > up and found, "a firing after the start")
    assert len(set(fired)) == len(fired)
    assert [at for at in fired if down < at < up - 0.5] == []
    assert set(job.effects) == {"cron"}
