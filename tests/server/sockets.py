"""Serves a small ASGI app on a real socket, from a thread of the test's own process."""

import socket
import threading
from contextlib import contextmanager

import uvicorn


@contextmanager
def listening(app):
    config = uvicorn.Config(app, log_config=None, lifespan="off", proxy_headers=False)
    server = uvicorn.Server(config)
    # The socket listens already, so a client need not wait for the thread.
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()
