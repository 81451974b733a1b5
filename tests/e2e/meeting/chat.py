"""One chat, kept up in any of the ways that clients have, and what others do to it."""

import json

import pytest

from tests.support.processes import wait_until

from ..protocol.wire import assistant, output, text, user
from ..security.site import inbox

PLACES = ["conversation", "previous_response_id", "resent items", "resent text"]
WAYS = [*PLACES, "conversation, stream", "previous_response_id, background"]

every_place = pytest.mark.parametrize("way", PLACES)
every_way = pytest.mark.parametrize("way", WAYS)


class Chat:
    def __init__(self, api, way="conversation", model="shop"):
        self.api, self.last, self.history = api, None, []
        self.place, _, delivery = way.partition(", ")
        self._fields = {delivery: True} if delivery else {}
        self._model = f"{model}:chat" if self.place == "resent text" else model
        if self.place == "conversation":
            self.conversation = api.http.post("/conversations", json={}).json()["id"]
            self._fields["conversation"] = self.conversation

    def request(self, said, **fields):
        """The arguments with which `Api.post` or `Api.create` would say this next."""
        fields = {"model": self._model, "input": _items(said), **self._fields, **fields}
        if self.place == "previous_response_id":
            return fields | {"after": self.last}
        if self.place == "conversation":
            return fields
        return fields | {"input": self.history + fields["input"]}

    def attempt(self, said, **fields):
        """The ended response. The chat does not move on to it."""
        response = self.api.create(**self.request(said, **fields))
        return self.api.ended(response) if response["background"] else response

    def keep(self, said, response):
        reply = [assistant(text(response))] if self.place == "resent text" else response["output"]
        self.history += _items(said) + reply
        self.last = response
        return response

    def say(self, said, **fields):
        return self.keep(said, self.attempt(said, **fields))

    def items(self):
        return self.api.get(f"/conversations/{self.conversation}/items", order="asc")["data"]

    def delete_items_with(self, words):
        ids = [item["id"] for item in self.items() if words in json.dumps(item)]
        assert ids, f"No item says {words}."
        for id in ids:
            reply = self.api.http.delete(f"/conversations/{self.conversation}/items/{id}")
            assert reply.status_code == 200, reply.text


def _items(said):
    return [user(said)] if isinstance(said, str) else said


def waiting(api):
    return [entry["call_id"] for entry in inbox(api, limit=100)]


def approve(manager, call, **fields):
    return manager.create(None, [output(call, "yes")], **fields)


def withdraw(api, call):
    reply = api.http.delete(f"/requests/{call}")
    assert reply.status_code == 200, reply.text


def continued(api, paused):
    """The ended response that an approver, a deadline or a withdrawal made of this one."""
    id = wait_until(lambda: api.read(paused).get("next_response_id"), "a successor", seconds=20)
    return api.ended({"id": id})


def timeout_for(cause):
    """The end of a command for the shop, whose request `cause` is to settle."""
    return "0.3" if cause == "deadline" else ""


def settle(cause, chat, manager):
    """Has the chat's addressed request settled from outside, and returns what came of it."""
    if cause != "deadline":
        {"approver": approve, "withdrawal": withdraw}[cause](manager, *waiting(manager))
    return continued(chat.api, chat.last)


every_cause = pytest.mark.parametrize("cause", ["approver", "deadline", "withdrawal"])
OUTCOMES = {"approver": "approved", "deadline": "lapsed", "withdrawal": "withdrawn"}
