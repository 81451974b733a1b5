"""Agent Framework's `@workflow` functions.

Such a function runs again from its top at each resume, and its `@step`s are cached in a checkpoint
that the framework writes after each. Here that checkpoint is the leg's progress.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, get_type_hints

import agent_framework as af

from ..adapter import Adapter, Leg, Outcome, node_name
from ..attempt import Attempt, here
from . import values
from .speech import Speaker, result_of

_CHECKPOINT = "checkpoint"


def install() -> None:
    original = af.StepWrapper.__call__

    @wraps(original)
    async def call(self: Any, *arguments: Any, **named: Any) -> Any:
        if (place := here()) is None:
            return await original(self, *arguments, **named)
        with place.node(node_name(self.name), place.next_key("step", self.name)):
            return await original(self, *arguments, **named)

    af.StepWrapper.__call__ = call


class FunctionalAdapter(Adapter):
    def __init__(self, definition: Any, output: Callable[[Any], Any] | None) -> None:
        super().__init__(output)
        self._function = function = definition.__wrapped__
        self.name, self.description = definition.name, definition.description
        self.forms, self.classes, self.code = values.forms(), list(values.classes()), [function]
        hints = get_type_hints(function)
        self._takes = [
            hints.get(name, str)
            for name in inspect.signature(function).parameters
            if name != "ctx" and hints.get(name) is not af.RunContext
        ]

    async def run(self, leg: Leg) -> Outcome:
        attempt, place = leg.attempt, here()
        assert place is not None
        state: Any = leg.state if leg.answers else (None, {})
        paused, responses = state
        for id, answer in leg.answers.items():
            responses[id] = values.to_response(paused.pending_request_info_events[id], answer)
        saver = _Saver(attempt, attempt.get(_CHECKPOINT, paused))
        workflow = af.FunctionalWorkflow(self._function, name=self.name, checkpoint_storage=saver)
        if saver.latest is not None:
            events = await workflow.run(checkpoint_id=_CHECKPOINT, responses=responses or None)
        else:
            events = await workflow.run(values.to_input(leg, self._takes, with_tools=False))
        asked = [values.to_asked(event) for event in events.get_request_info_events()]
        speaker = Speaker(place, self.name or "")
        for event in events:
            if event.type == "output":
                speaker.hear(event)
        result = result_of(leg, speaker.results, self.output, bool(asked))
        return Outcome((saver.latest, responses) if asked else None, asked, result)


class _Saver:
    """As much of a `CheckpointStorage` as a run uses."""

    def __init__(self, attempt: Attempt, latest: Any) -> None:
        self._attempt, self.latest = attempt, latest

    async def load(self, checkpoint_id: str) -> Any:
        return self.latest

    async def save(self, checkpoint: Any) -> str:
        self.latest = checkpoint
        self._attempt.set(_CHECKPOINT, checkpoint)
        await self._attempt.commit()
        return _CHECKPOINT
