"""Hosting where it meets other features: a sleep, Chat Completions, encryption and kills."""

import base64
from pathlib import Path

import openai
import pytest

from tests.e2e.security.site import Site
from tests.support.processes import ROOT, wait_until

from .apps.effects import marks

APP = Path(__file__).parent / "apps" / "cooling_off.py"
KEY = base64.b64encode(b"k" * 32).decode()


@pytest.fixture
def site(framework, model, tmp_path):
    env = {**model.env, "FRAMEWORK": framework, "PYTHONPATH": str(ROOT)}
    with Site("redis", tmp_path, APP, env) as site:
        yield site.start(gateway_secret=None, encryption_keys=KEY, lease_seconds=2)
        print(site.output()[-5_000:])  # Shown if the test fails.


def test_a_chat_window_sleeps_approves_and_pays_once_across_kills_under_encryption(site, job):
    (server,), history = site.servers, []
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)

    def send(text):
        """As a chat window does: it keeps only text, and sends all of it each time."""
        history.append({"role": "user", "content": text})
        chunks = client.chat.completions.create(model="cooling_off", messages=history, stream=True)
        reply = "".join(choice.delta.content or "" for each in chunks for choice in each.choices)
        history.append({"role": "assistant", "content": reply})
        return reply

    def pending():
        with site.caller("default") as api:
            (chat,) = api.get("/conversations")["data"]
            return [wait["kind"] for wait in api.read({"id": chat["last_response_id"]})["pending"]]

    with client:
        assert send("777001").startswith("Order 1 is noted.")
        server.restart()
        wait_until(lambda: pending() == ["tool_approval"], "the sleep to end in an approval")
        server.restart()

        # The window has not shown the approval yet, so this "yes" is only another order.
        reply = send("yes")
        assert "Order 2 is noted." in reply and marks(job) == []
        assert "777001" in reply
        wait_until(lambda: pending() == ["tool_approval"], "the second order to end")
        server.restart()

        reply = send("yes")
    assert "That is no amount." in reply and "Done: paid 777001" in reply
    assert [what for what, _ in marks(job)] == ["pay777001"]
    stored = b"\n".join(site.stored())
    assert stored and not any(text in stored for text in (b"777001", b"is noted", b"no amount"))
