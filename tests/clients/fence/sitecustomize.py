"""Ends a Python client that turns to any address but FENCE_PORT on loopback.

An exception would not do: code that sends telemetry swallows them.
"""

import os
import sys

ALLOWED = ("127.0.0.1", int(os.environ["FENCE_PORT"]))


def watch(event, arguments):
    if event in ("socket.connect", "socket.sendto"):
        address = arguments[1]
    elif event == "socket.getaddrinfo":
        host, port = arguments[:2]
        address = (host.decode() if isinstance(host, bytes) else host, port)
    else:
        return
    if address != ALLOWED:
        print(f"Fenced: {address}", file=sys.stderr, flush=True)
        os._exit(1)


sys.addaudithook(watch)
