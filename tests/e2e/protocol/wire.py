"""Short words for what the protocol's tests send and look for."""

import json
import re
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tests.support.model_server import ModelServer
from tests.support.processes import wait_until
from tests.support.strict import checked_client, checked_http, parse_sse

APP = Path(__file__).parents[1] / "apps" / "protocol.py"


@dataclass
class Desk:
    folder: Path
    model: ModelServer

    @property
    def env(self):
        return {"DESK": str(self.folder), **self.model.env}


class Job:
    """A name to give a workflow, by which its steps are held up, broken and counted."""

    def __init__(self, folder, name=None):
        self.folder, self.name = folder, name or uuid.uuid4().hex

    def __add__(self, suffix):
        return Job(self.folder, self.name + suffix)

    @property
    def effects(self):
        file = self.folder / f"{self.name}.effects"
        return file.read_text().split() if file.exists() else []

    def held(self):
        return self._marked("held")

    def broken(self):
        return self._marked("broken")

    @contextmanager
    def _marked(self, how):
        (mark := self.folder / f"{self.name}.{how}").touch()
        try:
            yield
        finally:
            mark.unlink()


class Api:
    def __init__(self, server, key=None):
        self.server, self.key = server, key
        self.http = checked_http(f"{server.url}/v1", key)
        self._others = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        for other in self._others.values():
            other.__exit__()

    @cached_property
    def sdk(self):
        return checked_client(f"{self.server.url}/v1", self.key or "none")

    def as_(self, key):
        if key not in self._others:
            self._others[key] = Api(self.server, key)
        return self._others[key]

    def post(self, model, input, *, after=None, key=None, **fields):
        body = {"model": model, "input": input, **fields}
        if after is not None:
            body["previous_response_id"] = after["id"]
        headers = {"idempotency-key": key} if key else {}
        return self.http.post("/responses", json=body, headers=headers)

    def create(self, model, input, **fields):
        """The response, whether or not it was streamed."""
        reply = self.post(model, input, **fields)
        assert reply.status_code == 200, reply.text
        return parse_sse(reply.text)[-1]["response"] if fields.get("stream") else reply.json()

    def go_on(self, response, input, **fields):
        return self.create(None, input, after=response, **fields)

    def get(self, path, **query):
        reply = self.http.get(path, params=query)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def read(self, response):
        return self.get(at(response))

    def replay(self, response, **query):
        return self.http.get(at(response), params={"stream": "true", **query})

    def ended(self, response):
        running = ("queued", "in_progress")
        wait_until(lambda: self.read(response)["status"] not in running, "the response to end")
        return self.read(response)

    @contextmanager
    def until_first_word(self, model, input, **fields):
        """Yields a stream's response, the lines that were read, and the rest of them."""
        body = {"model": model, "input": input, "stream": True, **fields}
        with self.http.stream("POST", "/responses", json=body) as reply:
            lines, read = reply.iter_lines(), []
            for line in lines:
                read.append(line)
                if line.startswith("data:") and "response.output_text.delta" in line:
                    break
            read.append(next(lines))
            yield events_in(read)[0]["response"], read, lines


def events_in(lines):
    return parse_sse("".join(f"{line}\n" for line in lines), partial=True)


def at(response, more=""):
    return f"/responses/{response['id']}{more}"


def at_once(count, act):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(act, range(count)))


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def output(call_id, value):
    return {"type": "function_call_output", "call_id": call_id, "output": value}


def answers(response, *values):
    """Outputs for the first of a response's calls."""
    return [output(id, value) for id, value in zip(calls(response), values, strict=False)]


def calls(response):
    return [item["call_id"] for item in response["output"] if item["type"] == "function_call"]


def asked(response):
    items = [item for item in response["output"] if item["type"] == "function_call"]
    return [json.loads(item["arguments"]) for item in items]


def texts(items):
    messages = [item for item in items if item["type"] == "message"]
    return ["".join(part.get("text", "") for part in item["content"]) for item in messages]


def text(response):
    return "".join(texts(response["output"]))


def told(response):
    return json.loads(text(response))


def ref(response):
    """The call that a message names for clients that resend only text."""
    return re.fullmatch(r"(?s).*\[ref (call_\w+)\]", text(response))[1]


def refusal(reply):
    assert reply.status_code >= 400, reply.text
    return reply.status_code, reply.json()["error"]["code"]


def why(reply):
    return reply.json()["error"]["message"]
