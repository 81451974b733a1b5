"""Stands between the clients and the server, and passes every reply through the validator."""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.strict import checked_http, parse_sse

_OF_ONE_HOP = {"connection", "content-length", "host", "transfer-encoding", "accept-encoding"}


@dataclass
class Exchange:
    request: dict
    status: int
    body: bytes = b""

    @property
    def streamed(self):
        return self.body.startswith((b"event:", b":"))

    @property
    def reply(self):
        """The response as it ended, or the error body."""
        return parse_sse(self.body)[-1]["response"] if self.streamed else json.loads(self.body)


class CheckingProxy(ThreadingHTTPServer):
    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream = checked_http(upstream)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.exchanges: list[Exchange] = []
        self.faults: list[BaseException] = []
        self.busy = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        self.upstream.close()

    def settle(self):
        """Wait for the end of a stream that its client has stopped reading, and raise any fault."""
        with self.busy:
            faults, self.faults = self.faults, []
        if faults:
            raise faults[0]


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def _forward(self):
        with self.server.busy:
            try:
                self._relay()
            except (Exception, pytest.fail.Exception) as fault:
                self.server.faults.append(fault)

    do_GET = do_POST = do_DELETE = _forward

    def _relay(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {k: v for k, v in self.headers.items() if k.lower() not in _OF_ONE_HOP}
        upstream = self.server.upstream
        with upstream.stream(self.command, self.path, headers=headers, content=body) as reply:
            exchange = Exchange(json.loads(body or "{}"), reply.status_code)
            self.server.exchanges.append(exchange)
            self.send_response_only(reply.status_code)
            for name, value in reply.headers.items():
                if name not in _OF_ONE_HOP:
                    self.send_header(name, value)
            self.end_headers()
            for chunk in reply.iter_raw():
                exchange.body += chunk
                with suppress(ConnectionError):
                    self.wfile.write(chunk)
