"""A timeline as the chunks of a streamed chat completion."""

from __future__ import annotations

from ...errors import ApiError
from ...ledger.format.items import Json, OutputItem
from ...ledger.format.records import Response
from .. import sse
from ..responses.render import pending
from .render import (
    FIELDS,
    GAP,
    Failure,
    attached,
    field_of,
    finish_reason,
    heading,
    render_calls,
    usage,
)

_USAGE = b'data: {"usage":'


class ChatEncoder(sse.Frames):
    __slots__ = ("_begun", "_heading", "_needs_gap")

    def __init__(self, response: Response) -> None:
        super().__init__()
        self._heading = heading(response, "chat.completion.chunk")
        self._begun: set[str | None] = set(FIELDS)
        """The fields that have had text. After a takeover, any of them may have."""
        self._needs_gap = False

    def created(self, response: Response) -> None:
        self._begun = set()
        self._event(self._chunk({"role": "assistant", "content": ""}))

    def begun(self, response: Response) -> None:
        pass

    def opened(self, index: int, item: OutputItem) -> None:
        if field := field_of(item):
            self._deltas_like(self._chunk({field: None}))
            self._needs_gap = field in self._begun

    def delta(self, text: str) -> None:
        if self._needs_gap:
            self._needs_gap, text = False, GAP + text.removeprefix(GAP)
        sse.Frames.delta(self, text)

    def closed(self, index: int, item: OutputItem) -> None:
        if item.get("text") != "":
            self._begun.add(field_of(item))

    def ended(self, response: Response) -> None:
        if response.broken:
            self.frames.append(_error(Failure(response)))
            self.position += 1
        else:
            if extras := attached(response):
                self._event(self._chunk(extras))
            for index, call in enumerate(render_calls(response)):
                self._event(self._chunk({"tool_calls": [{"index": index, **call}]}))
            self._event(self._chunk({}, finish_reason(response)) | {"pending": pending(response)})
            self._event({"usage": usage(response), **self._heading, "choices": []})
        self.frames.append(sse.DONE)

    def _chunk(self, delta: Json, reason: str | None = None) -> Json:
        return self._heading | {"choices": [{"index": 0, "finish_reason": reason, "delta": delta}]}


def _error(error: ApiError) -> bytes:
    return b"data: %b\n\n" % error.body()


def without_usage(response: Response, batch: bytes) -> bytes:
    """A log always has the usage. A client that did not ask would trip over its empty choices."""
    if batch.endswith(sse.DONE) and (at := batch.rfind(_USAGE)) >= 0:
        return batch[:at] + sse.DONE
    return batch


WIRE = sse.EventWire("chat", sse.DONE, ChatEncoder, lambda error, position: _error(error))
