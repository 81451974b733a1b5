"""A receiver of webhooks, which checks each with the `openai` SDK."""

import base64
import threading
import time
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from openai import OpenAI

SECRET = "whsec_" + base64.b64encode(b"0123456789abcdef0123456789abcdef").decode()


class Receiver:
    def __init__(self):
        self.got = defaultdict(list)
        """By tenant: the time, the path, the SDK's event and the body of each attempt."""
        self.replies = {}
        """By tenant, a function from the event to the status of its reply."""
        receiver, sdk = self, OpenAI(api_key="unused", base_url="http://127.0.0.1:9")

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                event = sdk.webhooks.unwrap(body, dict(self.headers), secret=SECRET)
                tenant = event.data.tenant
                receiver.got[tenant].append((time.monotonic(), self.path, event, body))
                self.send_response(receiver.replies.get(tenant, lambda _: 200)(event))
                self.send_header("location", "/elsewhere")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/hooks"

    def events(self, tenant):
        return [event for _, _, event, _ in self.got[tenant]]

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
