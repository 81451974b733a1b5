"""A timeline as AG-UI's events."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, datetime

from orjson import dumps

from ...errors import ApiError
from ...ledger.format.items import Item, Json, OutputItem
from ...ledger.format.pending import PendingRequest
from ...ledger.format.records import Response
from ...turns.output.pauses import plain_calls
from ...turns.output.timeline import Timeline
from .. import sse
from ..responses.render import failure, pending

END = b": end\n\n"
"""Marks the end of a log. It is a comment, which clients skip: a run may end in `RUN_FINISHED` or
in `RUN_ERROR`, so neither event can be the mark."""

_FINISHED = b'data: {"type":"RUN_FINISHED"'


class AguiEncoder(sse.Frames):
    __slots__ = ("_id",)

    def __init__(self, response: Response) -> None:
        super().__init__()
        self._id = response.id

    def created(self, response: Response) -> None:
        """Log a comment, so that there is a first batch in front of which `Envelope` can put
        `RUN_STARTED`, and the client gets that before the run has said anything."""
        self.frames.append(b": %b\n\n" % self._id.response.encode())
        self.position += 1

    def begun(self, response: Response) -> None:
        pass

    def opened(self, index: int, item: OutputItem) -> None:
        message = {"messageId": self._id.item(item["type"], index)}
        if item["type"] == "message":
            speaker = {"role": "assistant", "name": item["agent"]}
            self._event({"type": "TEXT_MESSAGE_START", **message, **speaker})
            self._deltas_like({"type": "TEXT_MESSAGE_CONTENT", **message, "delta": None})
        elif item["type"] == "reasoning":
            self._event({"type": "REASONING_START", **message})
            self._event({"type": "REASONING_MESSAGE_START", **message, "role": "reasoning"})
            self._deltas_like({"type": "REASONING_MESSAGE_CONTENT", **message, "delta": None})

    def closed(self, index: int, item: OutputItem) -> None:
        message = {"messageId": self._id.item(item["type"], index)}
        if item["type"] == "message":
            about = {name: item[name] for name in ("refusal", "annotations") if name in item}
            extra = {"metadata": about} if about else {}
            self._event({"type": "TEXT_MESSAGE_END", **message, **extra})
        elif item["type"] == "reasoning":
            self._event({"type": "REASONING_MESSAGE_END", **message})
            self._event({"type": "REASONING_END", **message})

    def ended(self, response: Response) -> None:
        calls = plain_calls(response)
        if response.waiting and not response.output:
            # A run that sleeps says nothing. The client still needs a message with this response's
            # id to send back, or its next run would branch off before the sleep.
            self.opened(0, nothing := {"type": "message", "agent": response.agent})
            self.closed(0, nothing)
        for call in calls:
            which = {"toolCallId": call["call_id"]}
            self._event({"type": "TOOL_CALL_START", **which, "toolCallName": call["name"]})
            self._event({"type": "TOOL_CALL_ARGS", **which, "delta": call["arguments"]})
            self._event({"type": "TOOL_CALL_END", **which})
        about = {"metadata": _metadata(response)} | _usage(response)
        if response.status == "failed":
            error = failure(response)
            why = {"message": error["message"], "code": error["code"]}
            self._event({"type": "RUN_ERROR", **why, **about})
        else:
            outcome = _outcome(response, {call["call_id"] for call in calls})
            self._event({"type": "RUN_FINISHED", "outcome": outcome, **about})
        self.frames.append(END)


def _metadata(response: Response) -> Json:
    return {"response_id": response.id.response, "pending": pending(response)}


def _usage(response: Response) -> Json:
    if (used := response.total_usage()) is None:
        return {}
    tokens = {"inputTokens": used.input_tokens, "outputTokens": used.output_tokens}
    return {"usage": [tokens | {"totalTokens": used.input_tokens + used.output_tokens}]}


def _outcome(response: Response, called: set[str]) -> Json:
    if response.status == "cancelled":
        return {"type": "cancelled"}
    shown = [request for request in response.waiting if request.id in called]
    if interrupts := [_interrupt(r) for r in shown if not r.is_client_tool and r.to is None]:
        return {"type": "interrupt", "interrupts": interrupts}
    tools = [request.id for request in shown if request.is_client_tool]
    return {"type": "success", "pendingToolCallIds": tools} if tools else {"type": "success"}


def _interrupt(request: PendingRequest) -> Json:
    reason = "confirmation" if request.answer_schema.get("type") == "boolean" else "input_required"
    interrupt = {
        "id": request.id,
        "reason": "tool_call" if request.kind == "tool_approval" else reason,
        "message": request.prompt,
        "toolCallId": request.id,
        "responseSchema": request.answer_schema,
        "metadata": {"kind": request.kind, "request": request.request, "path": request.path},
    }
    if request.deadline is not None:
        interrupt["expiresAt"] = datetime.fromtimestamp(request.deadline, UTC).isoformat()
    return interrupt


def run_error(error: ApiError) -> bytes:
    return sse.escape(sse.data({"type": "RUN_ERROR", "message": error.message, "code": error.code}))


def as_one_run(responses: Sequence[Response]) -> bytes:
    """All that these ended responses said, and how the last of them left the chat."""
    events = b""
    for response in responses:
        timeline, is_last = Timeline(AguiEncoder(response)), response is responses[-1]
        for item in response.output[: None if is_last else len(response.output) - response.closing]:
            timeline.add(item)
        if is_last:
            timeline.finish(response)
        events += bytes(timeline.take())
    return events


class Envelope:
    """Adds `RUN_STARTED`, the results of answers, and the run's ids to the logged events.

    These cannot be in the log: a retry reads the same log, but has a `runId` of its own.
    """

    def __init__(self, thread: str, run: str, answers: Sequence[Item] = ()) -> None:
        names = {"threadId": thread, "runId": run}
        opening = [{"type": "RUN_STARTED", **names}, *map(_result, answers)]
        self._opening = sse.escape(b"".join(map(sse.data, opening)))
        self._finished = sse.escape(b"%b,%b" % (_FINISHED, dumps(names)[1:-1]))

    def around(self, batch: bytes) -> bytes:
        if self._opening:
            batch, self._opening = self._opening + batch, b""
        return batch.replace(_FINISHED, self._finished) if batch.endswith(END) else batch

    def dress(self, response: Response, batch: bytes) -> bytes:
        return self.around(batch)


def _result(answer: Item) -> Json:
    return {
        "type": "TOOL_CALL_RESULT",
        "messageId": f"result_{answer.call_id}",
        "toolCallId": answer.call_id,
        "content": answer.listed["output"],
        "role": "tool",
    }


WIRE = sse.EventWire("ag-ui", END, AguiEncoder, lambda error, position: run_error(error))
