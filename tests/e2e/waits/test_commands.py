"""Waits beside encryption, erasure and `rejoinder chat`."""

import base64
import subprocess
import sys

from tests.support.processes import clean_environment, wait_until

from ..protocol.wire import Api, text
from ..security.site import Site
from .acts import continued, posted
from .conftest import APP
from .receiver import SECRET


def rejoinder(*arguments, stdin="", **env):
    command = [sys.executable, "-m", "rejoinder.server", *arguments]
    done = subprocess.run(
        command, input=stdin, env=clean_environment(env), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


def test_events_are_encrypted_and_go_with_their_tenant(tmp_path):
    key = base64.b64encode(bytes(range(32))).decode()
    with Site("redis", tmp_path, APP) as site:
        site.start(encryption_keys=key, webhook_url="http://127.0.0.1:9", webhook_secret=SECRET)
        ann, bank = site.caller("acme", "ann"), site.caller("acme")
        ann.create("nap", "sleeper 9999")
        ann.create("paid", "secret-awaited")
        posted(bank, "secret-key", "secret-data", once="secret-once")
        paused = ann.create("anything", "secret-delivered")
        posted(bank, "secret-delivered", "secret-news")
        assert text(continued(ann, paused)) == "'secret-news'"
        assert [row for row in site.stored() if b"secret-" in row] == []
        assert any(b"events-" in row for row in site.stored("acme"))

        rejoinder(
            "erase-tenant", "acme", "--yes", "--store", site.url, REJOINDER_ENCRYPTION_KEYS=key
        )
        wait_until(lambda: not site.stored("acme"), "the last index entries to go", seconds=20)


def test_chat_shows_what_a_run_waits_for(serve):
    server = serve("rejoinder.examples.claim")
    done = rejoinder("chat", "--url", server.url, "claim", stdin='{"id": "C1", "amount": 5}\n')
    assert done.stdout == "Claim C1 is open. Please send its documents.\n"
    assert "Waiting for the event documents." in done.stderr
    assert "Sleeping until 2" in done.stderr


def test_workers_get_the_webhooks_secrets_which_no_flag_takes(serve, redis_url, receiver):
    assert "--webhook" not in rejoinder("serve", "--help", COLUMNS="200").stdout
    env = {"REJOINDER_WEBHOOK_URL": receiver.url, "REJOINDER_WEBHOOK_SECRET": SECRET}
    server = serve("rejoinder.examples.refund", store=redis_url, env=env, args=["--workers", "2"])
    with Api(server) as api:
        id = api.create("refund", "nothing", background=True)["id"]
    wait_until(lambda: id in [event.data.id for event in receiver.events("default")], "its webhook")
