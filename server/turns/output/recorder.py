"""What a response keeps of its run's events: its timeline, its usage and its trace."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rejoinder.engine import (
    AnswerEvent,
    CallEvent,
    DeltaEvent,
    Event,
    MessageEvent,
    NoteEvent,
    RequestEvent,
    StepEvent,
    Usage,
    UsageEvent,
    WaitEvent,
)

from ...ledger.format.annotations import annotations_of
from ...ledger.format.items import mend
from ...ledger.format.records import Response, usage_of, usage_row
from ...ledger.format.traces import of_type
from .causes import Causes
from .timeline import Encoder, Timeline

_MOST_TRACE_ROWS = 10_000


class Recorder:
    def __init__(
        self,
        response: Response,
        encoder: Encoder | None,
        clock: Callable[[], float],
        causes: Causes,
    ) -> None:
        self._response, self._clock = response, clock
        self.timeline = Timeline(encoder)
        self.causes = causes
        self.usage: Usage | None = None
        self.trace: list[list[Any]] = []
        self.truncated = False
        """A token limit cut the last thing that was said."""
        self.failure: str | None = None
        """What the client will be told, if the workflow has failed but the run is not yet over."""
        self.asked: list[str] = []
        self.settled: list[str] = []
        self.unanswered: dict[str, str] = {}
        """Of the settled requests, those that were withdrawn or timed out."""
        self.steps = 0
        self.answerer: tuple[str | None, list[str]] = response.reader, response.roles
        self._answers: list[dict[str, object]] = []
        self._saved_rows = 0
        self._saved_usage: Usage | None = None

    def record(self, event: Event) -> None:
        match event:
            case DeltaEvent():
                if event.declined and not event.quiet:
                    self.timeline.refuse(event.address, event.author)
                self.timeline.write(event.address, event.text, event.author, event.quiet)
            case CallEvent():
                self.note(
                    "call", event.path, event.address, event.phase, *self.causes.take(event.address)
                )
            case MessageEvent(message=message):
                if message is not None and not event.quiet:
                    self.truncated = message.truncated
                    if found := annotations_of(message, event.citations, self._response):
                        self.timeline.annotate(event.address, event.author, found)
                whole = message is not None and not message.truncated
                keep = not event.retried
                self.timeline.end(event.address, event.author, event.quiet, whole=whole, keep=keep)
            case StepEvent():
                self.steps += event.phase != "started"
                self.note(
                    "step",
                    event.path,
                    event.address,
                    event.phase,
                    event.name,
                    *self.causes.take(event.address),
                )
            case NoteEvent():
                agent = event.path.rpartition("/")[2]
                self.timeline.add({"type": "reasoning", "agent": agent, "text": mend(event.text)})
            case UsageEvent():
                self.usage = event.usage if self.usage is None else self.usage + event.usage
            case RequestEvent(pending=pending):
                self.asked.append(pending.id)
                self.note(
                    "request", event.path, event.address, pending.id, pending.kind, pending.to
                )
            case WaitEvent(waiting=wait):
                self.asked.append(wait.id)
                self.note("wait", event.path, event.address, wait.id, wait.type, wait.kind)
            case AnswerEvent():
                self.settled.append(event.request_id)
                if event.outcome != "answered":
                    self.unanswered[event.request_id] = event.outcome
                who = self.answerer if event.by_caller else (None, [])
                self.note(
                    "answer", event.path, event.address, event.request_id, event.outcome, *who
                )
                self._answers.append(self._audit(event, *who))

    def note_failure(self, error: BaseException) -> None:
        causes = {"error": self.causes.describe(error, in_any_case=True)}
        self.note("failure", self._response.agent, "", causes)

    def _audit(self, event: AnswerEvent, user: str | None, roles: list[str]) -> dict[str, object]:
        response = self._response
        return {
            "response_id": response.id.response,
            "tenant": response.tenant,
            "agent": response.agent,
            "call_id": event.request_id,
            "outcome": event.outcome,
            "user": user,
            "roles": roles,
        }

    def take_answers(self) -> list[dict[str, object]]:
        """For the log: who has settled which request since the last call, and never with what."""
        answers, self._answers = self._answers, []
        return answers

    def note(self, kind: str, path: str, address: str, *details: Any) -> None:
        if len(self.trace) >= _MOST_TRACE_ROWS and kind in ("call", "step"):
            if len(self.trace) > _MOST_TRACE_ROWS:
                return
            kind, details = "truncated", ()
        ms = int((self._clock() - self._response.created_at) * 10_000) / 10  # `round` is slow
        self.trace.append([kind, ms, path, address, *details])

    def progress(self) -> dict[str, Any]:
        """What is new since the last call, for a commit."""
        progress: dict[str, Any] = {}
        if (output := self.timeline.progress()) is not None:
            progress.update(output=output, truncated=self.truncated)
        if len(self.trace) > self._saved_rows:
            progress["trace"], self._saved_rows = self.trace[self._saved_rows :], len(self.trace)
        if self.usage is not None and self.usage is not self._saved_usage:
            progress["usage"], self._saved_usage = usage_row(self.usage), self.usage
        if self.failure is not None:
            progress["failure"] = self.failure
        return progress

    def recover(self, commits: list[dict[str, Any]], cursor: dict[str, Any]) -> None:
        for commit in commits:
            self.trace += commit.get("trace", ())
            self.truncated = commit.get("truncated", self.truncated)
            self.failure = commit.get("failure", self.failure)
            if "usage" in commit:
                self.usage = usage_of(commit["usage"])
        self.asked = [row["call_id"] for row in of_type(self.trace, "request", "wait")]
        self.settled = [row["call_id"] for row in of_type(self.trace, "answer")]
        self._saved_rows, self._saved_usage = len(self.trace), self.usage
        self.timeline.recover(commits, cursor)
