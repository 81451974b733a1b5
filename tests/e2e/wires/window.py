"""A chat window: it keeps nothing but text, and sends all of it each time."""

import json
from dataclasses import dataclass, field, replace

from ..protocol.wire import Api, assistant, user


def complete(api, model, messages, headers=None, **fields):
    body = {"model": model, "messages": messages, **fields}
    return api.http.post("/chat/completions", json=body, headers=headers)


def chunks(reply):
    assert reply.status_code == 200, reply.text
    lines = (line.removeprefix("data: ") for line in reply.text.split("\n\n"))
    return [json.loads(line) for line in lines if line.startswith("{")]


def message(reply):
    """The reply's message, put together from its chunks if it was streamed."""
    assert reply.status_code == 200, reply.text
    if reply.headers["content-type"] == "application/json":
        return reply.json()["choices"][0]["message"]
    whole = {"role": "assistant"}
    for delta in (choice["delta"] for chunk in chunks(reply) for choice in chunk["choices"]):
        for name in delta.keys() - {"role"}:
            whole[name] = whole[name] + delta[name] if name in whole else delta[name]
    return whole


@dataclass
class Window:
    api: Api
    model: str
    name: str | None = None
    stream: bool = False
    messages: list = field(default_factory=list)

    def send(self, text):
        headers = {"x-rejoinder-chat": self.name} if self.name else {}
        sent = [*self.messages, user(text)]
        return complete(self.api, self.model, sent, headers, stream=self.stream)

    def say(self, text):
        said = message(self.send(text))["content"]
        self.messages = [*self.messages, user(text), assistant(said)]
        return said

    def back(self, turns=1):
        """The same chat, as it was before its last turns."""
        return replace(self, messages=self.messages[: -2 * turns])
