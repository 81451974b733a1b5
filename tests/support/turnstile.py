"""A TCP proxy that stops its client at a chosen request, so that a test can stage a race."""

from __future__ import annotations

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Self


class Turnstile:
    def __init__(self, upstream_port: int) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._upstream_port = upstream_port
        self._lock = threading.Lock()
        self._marker: bytes | None = None
        self._to_pass = 0.0
        self._stopped, self._opened = threading.Event(), threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    @contextmanager
    def closed(self, marker: bytes, *, after: float) -> Iterator[threading.Event]:
        """Lets `after` packets that hold `marker` pass, and keeps the next until the block ends.

        The event is set once that packet has come.
        """
        with self._lock:
            self._stopped, self._opened = threading.Event(), threading.Event()
            self._marker, self._to_pass = marker, after
        try:
            yield self._stopped
        finally:
            with self._lock:
                self._marker = None
                self._opened.set()

    def _admit(self, packet: bytes) -> None:
        with self._lock:
            if self._marker is None or self._marker not in packet:
                return
            self._to_pass -= 1
            if self._to_pass >= 0:
                return
            self._stopped.set()
            opened = self._opened
        opened.wait()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                upstream = socket.create_connection(("127.0.0.1", self._upstream_port))
                for ends in ((client, upstream, True), (upstream, client, False)):
                    threading.Thread(target=self._relay, args=ends, daemon=True).start()

    def _relay(self, source: socket.socket, sink: socket.socket, is_request: bool) -> None:
        with source, suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            while packet := source.recv(65536):
                if is_request:
                    self._admit(packet)
                sink.sendall(packet)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
