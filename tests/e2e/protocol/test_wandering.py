"""Clients that do anything in any order. The server never faults, and no answer is spent twice."""

import random

import pytest

from .wire import assistant, at, output, text, user

MODELS = ["pay", "pair", "twice", "sign", "chat", "pay:chat", "sign:chat", "twice:chat"]


class Wanderer:
    def __init__(self, api, job, seed):
        self.api, self.job, self.random = api, job, random.Random(seed)
        self.model = MODELS[seed % len(MODELS)]
        self.conversation = api.sdk.conversations.create().id if seed % 3 == 0 else None
        first = api.create(self.model, job.name, conversation=self.conversation)
        self.histories = [(first, [user(job.name), *first["output"]])]
        self.calls = []

    def step(self):
        choose, shop = self.random.choice, self.api.as_("shop")
        for key in ("ann", "max", "fay"):
            entries = self.api.as_(key).get("/requests", limit=3)["data"]
            self.calls += [(key, r["id"]) for r in entries if self.job.name in str(r)]
        response, history = choose([*self.histories, *self.histories[-1:] * 4])
        own = [("ann", item["call_id"]) for item in response["output"] if "call_id" in item]
        key, call_id = choose([*self.calls[-6:], *own, ("ann", "call_1")])
        match choose(["create"] * 10 + ["withdraw", "delete", "read"]):
            case "withdraw":
                return self.api.as_(key).http.delete(f"/requests/{call_id}")
            case "delete":
                return shop.http.delete(at(response))
            case "read":
                paths = [at(response, more) for more in ("?stream=true", "/trace", "/input_items")]
                return shop.http.get(choose([*paths, f"/conversations/{self.conversation}/items"]))
        answer, words = output(call_id, choose(["yes", "1"])), user(choose(["yes", "1", "?"]))
        new = choose([[answer], [answer], [answer], [words], [answer, words], []])
        return self.create(key if answer in new else "ann", response, history, new)

    def create(self, key, response, history, new):
        choose = self.random.choice
        sent, fields = choose(
            [
                (new, {"after": response}),
                (new, {"conversation": self.conversation}),
                (history + new, {}),
                (history + new, {"after": response}),
            ]
        )
        fields |= choose([{}, {}, {}, {"stream": True}, {"store": False}])
        with (self.job + choose(["", "-a", "-b", "-c", "-d"])).broken():
            reply = self.api.as_(key).post(self.model, sent, **fields)
        if reply.is_success and key == "ann" and "stream" not in fields:
            said = choose([reply.json()["output"], [assistant(text(reply.json()))]])
            self.histories.append((reply.json(), history + new + said))
        return reply


@pytest.mark.parametrize("seed", range(8))
def test_no_order_of_requests_faults_the_server_or_spends_an_answer_twice(api, job, seed):
    wanderer = Wanderer(api, job, seed)

    for _ in range(25):
        reply = wanderer.step()
        assert reply.status_code < 500, reply.text

    for each in (job, job + "-a", job + "-b"):
        assert len(each.effects) == len({line[0].isdigit() or line for line in each.effects})
