"""Jobs for app.py, the replicas that run them, and a client's view of both."""

import json
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.support.processes import Server, wait_until
from tests.support.strict import check_events, checked_http

APP = Path(__file__).with_name("app.py")
LEASE = 2
ENV = {"REJOINDER_LEASE_SECONDS": str(LEASE), "REJOINDER_DRAIN_SECONDS": "1"}


class Effect(NamedTuple):
    name: str
    pid: int
    key: str


class Job:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(exist_ok=True)
        (folder / "effects").touch()

    def body(self, *actions, **fields):
        return {"model": "script", "input": json.dumps([str(self.folder), *actions]), **fields}

    def effects(self, name=None):
        lines = (self.folder / "effects").read_text().split("\n")[:-1]
        effects = [Effect(*json.loads(line)) for line in lines]
        return [effect for effect in effects if name in (None, effect.name)]

    def names(self):
        return [effect.name for effect in self.effects()]

    def reached(self, name, times=1):
        wait_until(lambda: len(self.effects(name)) >= times, f"{name} to begin {times} times")

    def release(self, name):
        (self.folder / name).touch()


@contextmanager
def replicas(store, *envs):
    """One for each of `envs`, started side by side."""
    with ExitStack() as stack:
        servers = [Server(APP, store=store, env=ENV | env) for env in envs]
        for server in servers:
            stack.enter_context(server.start(wait=False))
            stack.callback(lambda server=server: print(server.output()[-6000:]))
        yield [server.wait_ready() for server in servers]


def send(server, method, path, body=None, **options):
    with checked_http(server.url) as http:
        return http.request(method, path, json=body, **options)


def create(server, body, **options):
    reply = send(server, "POST", "/responses", body, **options)
    assert reply.status_code == 200, reply.text
    return reply.json()


def begin(server, job, *actions):
    """The id of a new background response."""
    return create(server, job.body(*actions, background=True))["id"]


def retrieve(server, id):
    return send(server, "GET", f"/responses/{id}").json()


def ended(server, id):
    def look():
        response = retrieve(server, id)
        return response.get("status") not in (None, "queued", "in_progress") and response

    return wait_until(look, f"{id} to end")


def approval(paused, answer="yes", **fields):
    call_id = paused["output"][-1]["call_id"]
    item = {"type": "function_call_output", "call_id": call_id, "output": answer}
    return {"previous_response_id": paused["id"], "input": [item], **fields}


def texts(response):
    """Of each message its text, or None if a crash cut it off."""
    messages = [item for item in response["output"] if item["type"] == "message"]
    return [item["content"][0]["text"] if item["content"] else None for item in messages]


def metric(server, name, **labels):
    families = text_string_to_metric_families(send(server, "GET", "/metrics").text)
    return sum(
        sample.value
        for family in families
        for sample in family.samples
        if sample.name == f"rejoinder_{name}" and labels.items() <= sample.labels.items()
    )


class Stream:
    """One response's events, over as many connections as it takes."""

    def __init__(self, server, body, **options):
        self.events, self.comments = [], 0
        self._http = httpx.Client(timeout=60, trust_env=False)
        self._open("POST", f"{server.url}/responses", json=body | {"stream": True}, **options)
        self.id = self.until("response.created")["response"]["id"]

    def _open(self, method, url, **options):
        self.reply = self._http.send(self._http.build_request(method, url, **options), stream=True)
        assert self.reply.status_code == 200, self.reply.read()
        self._lines = self.reply.iter_lines()

    def _read(self):
        for line in self._lines:
            self.comments += line.startswith(":")
            if line.startswith("data: {"):
                self.events.append(json.loads(line.removeprefix("data: ")))
                yield self.events[-1]

    def until(self, kind):
        return next(event for event in self._read() if event["type"].endswith(kind))

    def until_interrupted(self):
        """That error ends a connection, and is no event of the response."""
        assert self.until("error")["code"] == "unavailable"
        return self.events.pop()

    def resume(self, server):
        self.reply.close()
        query = {"stream": "true", "starting_after": self.events[-1]["sequence_number"]}
        self._open("GET", f"{server.url}/responses/{self.id}", params=query)
        return self

    def finish(self):
        """The ended response, once the whole stream has satisfied a strict client."""
        list(self._read())
        self._http.close()
        check_events(self.events)
        return self.events[-1]["response"]
