"""A WebSocket whose every event is checked."""

import json
from contextlib import contextmanager

from websockets.sync.client import connect

from tests.support.strict import check_events, check_socket_event

ENDINGS = ("response.completed", "response.incomplete", "response.failed")


@contextmanager
def opened(api, **options):
    headers = {k: v for k, v in api.http.headers.items() if k.startswith("x-rejoinder")}
    url = f"ws://127.0.0.1:{api.server.port}/v1/responses"
    with connect(url, additional_headers=headers, proxy=None, max_size=None, **options) as raw:
        yield Socket(raw)


class Socket:
    def __init__(self, raw):
        self.raw, self._open = raw, {}

    def send(self, kind="response.create", **fields):
        self.raw.send(json.dumps({"type": kind, **fields}))

    def steer(self, response, input):
        self.send("response.steer", previous_response_id=response["id"], input=input)
        return self.until("response.steer.accepted", "response.steer.failed")

    def until(self, *kinds):
        while True:
            event = json.loads(self.raw.recv(timeout=60))
            kind, lane = event["type"], event.get("stream_id")
            if kind == "error" or ".steer." in kind:
                check_socket_event(event)
            if "sequence_number" in event and ".steer." not in kind:
                self._open.setdefault(lane, []).append(event)
            if kind in ENDINGS:
                check_events(self._open.pop(lane))
            if kind in kinds:
                return event
            assert kind != "error" or "sequence_number" in event, event

    def begin(self, model, input, **fields):
        self.send(model=model, input=input, **fields)
        return self.until("response.created")["response"]

    def ended(self):
        return self.until(*ENDINGS)["response"]

    def create(self, model, input, after=None, **fields):
        self.send(model=model, input=input, previous_response_id=after and after["id"], **fields)
        return self.ended()

    def refusal(self):
        event = self.until("error")
        return event["status"], event["error"]["code"]
