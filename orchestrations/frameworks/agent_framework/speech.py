"""What an executor yields, as messages and notes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import agent_framework as af

from ...schemas import as_text
from ..adapter import Leg
from ..attempt import Place, Voice
from ..storage import as_json


class Speaker:
    """Speaks for one run of one executor.

    If a crash cut that run off, it runs again and yields the same. So the number of messages that
    it has ended is saved with each, and that many are passed over the next time.
    """

    def __init__(self, place: Place, executor_id: str) -> None:
        self._attempt, self._name, self._key = place.attempt, executor_id, f"said {place.key}"
        self._ended, self._ended_before = 0, self._attempt.get(self._key, 0)
        self._voice: Voice | None = None
        self._speaking: tuple[str, bool] | None = None
        self._message_id: str | None = None
        self.results: list[Any] = []
        """Its outputs that are not text, or all of them if a function makes the answer."""

    def hear(self, event: Any) -> None:
        data = event.data
        if event.type in ("output", "intermediate"):
            self._yielded(data, note=event.type == "intermediate")
        elif event.type == "magentic_orchestrator" and isinstance(data.content, af.Message):
            self._say(data.content.text, self._name, note=True)
        elif event.origin is af.WorkflowEventSource.EXECUTOR and isinstance(data, str):
            self._say(data, self._name, note=True)

    def _yielded(self, data: Any, *, note: bool) -> None:
        if self._attempt.manner.quiet and not note:
            self.results.append(data)
        elif isinstance(data, af.AgentResponseUpdate):
            if data.message_id and data.message_id != (self._message_id or data.message_id):
                self.pause()
            self._write(data.text, data.author_name or self._name, note)
            self._message_id = data.message_id or self._message_id
        elif isinstance(data, str):
            self._say(data, self._name, note=note)
        elif (messages := _replies(data)) is not None:
            for message in messages:
                self._say(message.text, message.author_name or self._name, note=note)
        elif note:
            self._say(as_text(as_json(data)), self._name, note=True)
        elif data is not None:
            self.results.append(data)

    def _say(self, text: str, author: str, *, note: bool) -> None:
        self.pause()
        self._write(text, author, note)
        self.pause()

    def _write(self, text: str, author: str, note: bool) -> None:
        if not text:
            return
        if self._speaking != (author, note):
            self.pause()
            self._speaking = author, note
            if self._ended >= self._ended_before:
                self._voice = Voice(self._attempt, author, note=note)
        if self._voice is not None:
            self._voice.write(text)

    def pause(self) -> None:
        """End the message that is open, if one is."""
        self._ended += self._speaking is not None
        if self._voice is not None:
            self._voice.end()
            self._attempt.set(self._key, self._ended)
        self._voice = self._speaking = self._message_id = None


def _replies(data: Any) -> list[Any] | None:
    """The messages to say, if it is made of messages. Of a conversation, those after the user's."""
    if isinstance(data, af.AgentExecutorResponse):
        data = data.agent_response
    if isinstance(data, af.AgentResponse):
        return [message for message in data.messages if message.role == "assistant"]
    if isinstance(data, af.Message):
        return [data]
    if not (isinstance(data, list) and data and all(isinstance(m, af.Message) for m in data)):
        return None
    asked = max((n for n, message in enumerate(data) if message.role == "user"), default=-1)
    return [message for message in data[asked + 1 :] if message.role == "assistant"]


def result_of(
    leg: Leg, results: list[Any], output: Callable[[Any], Any] | None, paused: bool
) -> Any:
    """The last of a leg's outputs that are not text. Any others are said as JSON."""
    results = list(results if output is None else map(output, results))
    last = None if paused or not results else results.pop()
    for result in results:
        leg.attempt.say_last(as_text(as_json(result)))
    return last
