"""The support desk example: a refund waits for a manager while the customer chats on."""

from contextlib import ExitStack

import openai
import pytest

from tests.support.processes import ROOT, wait_until
from tests.support.strict import checked_client

KEYS = {"REJOINDER_API_KEYS": "shop/customer:customer-key,shop/boss/manager:manager-key"}
PAID = "Refunded 250 for order B42."


class Customer:
    """Chats in one of the four ways that clients have of continuing."""

    def __init__(self, client, way):
        self.client, self.way = client, way
        self.history, self.last = [], None
        self.conversation = client.conversations.create().id if way == "conversation" else None

    def say(self, text):
        self.history.append({"role": "user", "content": text})
        request = {"model": "support", "input": text}
        if self.way == "conversation":
            request["conversation"] = self.conversation
        elif self.way == "previous id" and self.last:
            request["previous_response_id"] = self.last.id
        elif self.way in ("history", "chat"):
            request = {"model": "support" + ":chat" * (self.way == "chat"), "input": self.history}
        self.last = self.client.responses.create(**request)
        if self.way == "chat":
            self.history.append({"role": "assistant", "content": self.last.output_text})
        else:
            self.history += [item.to_dict() for item in self.last.output]
        return self.last.output_text


@pytest.fixture
def app(tmp_path):
    """The example, with each payment also written to a file that outlives the server."""
    source = (ROOT / "examples/support_desk.py").read_text()
    payment = "    return await pay("
    assert payment in source
    record = f"    print(order, file=open({str(tmp_path / 'paid')!r}, 'a'), flush=True)\n"
    (tmp_path / "paid").touch()
    (path := tmp_path / "desk.py").write_text(source.replace(payment, record + payment))
    return path


@pytest.fixture
def connect():
    with ExitStack() as stack:
        yield lambda server, key: stack.enter_context(checked_client(f"{server.url}/v1", key))


def inbox(client):
    return client.get("/requests", cast_to=object)["data"]


@pytest.mark.parametrize("way", ["previous id", "conversation", "history", "chat"])
def test_a_manager_approves_a_refund_after_a_redeploy(serve, redis_url, app, connect, way):
    server = serve(app, store=redis_url, env=KEYS)
    customer, manager = (
        Customer(connect(server, "customer-key"), way),
        connect(server, "manager-key"),
    )
    customer.say("Hello")
    assert PAID not in customer.say("Please refund order B42")
    assert "still waiting" in customer.say("Any news? It was a birthday present.")

    (request,) = inbox(manager)
    approval = [{"type": "function_call_output", "call_id": request["call_id"], "output": "yes"}]
    assert inbox(customer.client) == []
    with pytest.raises(openai.PermissionDeniedError, match="manager"):
        customer.client.responses.create(model="support", input=approval)

    app.write_text(app.read_text().replace("You are billing.", "You are billing. Be brief."))
    server.restart()
    receipt = manager.responses.create(model="support", input=approval)
    assert receipt.status == "completed"
    assert PAID not in receipt.to_json() and "birthday" not in receipt.to_json()
    assert manager.responses.create(model="support", input=approval).id == receipt.id

    assert customer.say("And now?").startswith(PAID)
    assert PAID not in customer.say("Thanks")
    assert (app.with_name("paid").read_text(), inbox(manager)) == ("B42\n", [])


def test_a_refund_that_nobody_approves_in_time_is_declined(serve, redis_url, app, connect):
    server = serve(app, store=redis_url, env=KEYS | {"SUPPORT_APPROVAL_SECONDS": "1"})
    customer = Customer(connect(server, "customer-key"), "previous id")
    customer.say("Please refund order B42")
    server.restart()

    def continued():
        return (
            customer.client.responses.retrieve(customer.last.id).to_dict().get("next_response_id")
        )

    wait_until(continued, "the deadline to continue the response")
    assert "nobody approved it in time" in customer.say("Well?")
    assert app.with_name("paid").read_text() == ""
