"""The bytes of a model's response, as the JSON events in them."""

from __future__ import annotations

import json
from typing import Any

import orjson

from rejoinder.engine import clip

from . import ModelError
from .faults import Interrupted

MAX_EVENT_BYTES = 128 * 2**20
DONE: Any = object()


class Events:
    """Reads server-sent events, or the one JSON document of a server that does not stream.

    Nearly every event is one `data:` line of JSON, so each line is tried at once. Only one that
    does not parse waits for the rest of its event.
    """

    def __init__(self) -> None:
        self._line = bytearray()
        """The last line, while its end has not come."""
        self._data = bytearray()
        self._other: bytearray | None = bytearray()
        """The whole body, until a line shows that it is a stream."""
        self._is_error = False

    def read(self, chunk: bytes) -> list[Any]:
        *lines, rest = chunk.split(b"\n")
        if self._line and lines:
            lines[0], self._line = bytes(self._line) + lines[0], bytearray()
        if rest:
            _extend(self._line, rest)
        events: list[Any] = []
        unusual = self._data or self._is_error or self._other is not None
        for line in lines:
            if not unusual:
                if not line:
                    continue
                if line.startswith(b"data:"):
                    try:
                        events.append(orjson.loads(line[5:]))
                        continue
                    except orjson.JSONDecodeError:
                        pass
            self._read_line(line, events)
            unusual = self._data or self._is_error or self._other is not None
        return events

    def end(self) -> list[Any]:
        """What is left once the body has ended."""
        events = self.read(b"\n\n")
        if self._other and self._other.strip():
            events.append(_parsed(self._other))
        return events

    def _read_line(self, line: bytes, events: list[Any]) -> None:
        name, _, value = line.removeprefix(b"\xef\xbb\xbf").rstrip(b"\r").partition(b":")
        if name in (b"data", b"error"):  # llama.cpp has sent errors under a field of their own.
            self._other = None
            self._is_error |= name == b"error"
            first = not self._data
            _extend(self._data, value + b"\n")
            if first:
                self._dispatch(events, whole=False)
        elif name == b"event":
            self._is_error = value.strip() == b"error"
        elif not line.strip():
            self._dispatch(events, whole=True)
        elif name and self._other is not None:
            _extend(self._other, line + b"\n")

    def _dispatch(self, events: list[Any], *, whole: bool) -> None:
        if data := self._data.strip():
            try:
                event = DONE if data == b"[DONE]" else _parsed(data)
            except Interrupted:
                if not whole:
                    return
                if not self._is_error:
                    raise
                event = data.decode(errors="replace")
            is_bare = self._is_error and not (isinstance(event, dict) and event.get("error"))
            events.append({"error": event} if is_bare else event)
        self._data, self._is_error = bytearray(), False


def _extend(held: bytearray, more: bytes) -> None:
    held += more
    if len(held) > MAX_EVENT_BYTES:
        raise ModelError(f"one event of its stream is larger than {MAX_EVENT_BYTES:,} bytes")


def _parsed(data: bytearray) -> Any:
    try:
        return json.loads(data)  # Unlike orjson, it takes half a surrogate pair, and NaN.
    except (ValueError, RecursionError):
        text = clip(data[:200].decode(errors="replace"), 200)
        raise Interrupted(f"it sent something that is not JSON: {text}") from None
