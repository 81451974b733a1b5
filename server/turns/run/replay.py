"""Restoring a checkpoint for a request, and reading the request against it.

Only a restored run knows the types of its pending requests. So only here can the input be sorted
into answers and a new turn, and checked. None of this has any effect.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from rejoinder.engine import Caller, Checkpoint, InvalidAnswer, Workflow
from rejoinder.engine.host import Input, Run, Typed, as_answer, dump_message

from ...errors import ApiError
from ...ledger.checkpoints import Base
from ...ledger.format.items import REQUEST_INFO
from ...ledger.format.records import Response
from ...ledger.format.sealing import digest
from ...telemetry.logs import bind
from ..history.rounds import attachments
from ..output.pauses import answered_by_message, question_in_words
from ..place import Place
from ..replica import Replica
from ..request import UNATTENDED


def new_run(
    replica: Replica,
    response: Response,
    workflow: Workflow,
    base: Base,
    caller: Caller,
    checkpoint: Checkpoint | None = None,
) -> Run:
    """The engine's run for a response, from `checkpoint` if that is later than its base."""
    # The turn's task and the workflow's copy this context, so that their logs carry these too.
    bind(response_id=response.id.response, tenant=response.tenant, agent=response.agent)
    options = response.options
    if "tools" in options:  # a client declares request_info only so as to receive our pauses
        tools = [tool for tool in options["tools"] if tool["name"] != REQUEST_INFO]
        options = options | {"tools": tools}
    run = Run(
        workflow,
        checkpoint or base.checkpoint,
        replica.catalog,
        caller=caller,
        deps=replica.deps,
        options=options,
        id_prefix=f"call_{response.id.conversation}",
        clock=replica.store.now,
        max_steps=replica.settings.max_steps,
        hidden=base.hidden,
    )
    run.route = partial(answered_by_message, caller=replica.answerer(caller), shown=response.shown)
    return run


@dataclass(slots=True)
class Reading:
    """What a request's input is to the restored run."""

    given: dict[str, Any] = field(default_factory=dict)
    """Answers by request id, not yet checked."""
    new_turn: Input | None = None
    misfit: str | None = None
    """Why a message was not taken as the answer to a question in words, which is then repeated."""


async def restore(replica: Replica, run: Run, place: Place, caller: Caller) -> Reading:
    new = place.input
    given = {id: Typed(output) for id, output in new.answers.items()}
    # Some clients send their system message again with each output. That begins no turn.
    begins = bool(new.messages or (new.history and not given))
    reading = Reading(given, Input(new.messages, new.history) if begins else None)
    if (parent := place.parent) is None:
        await run.restore()
        return reading
    await replay_within_limit(
        replica,
        run.restore(
            new_turn=begins,
            keep=parent.stalled_turns,
            give_up=place.give_up,
            resume=place.resumes,
            only=place.resume_only,
            answering=new.answers,
            withdraw=[place.withdraw] if place.withdraw else (),
        ),
    )
    if given and not place.outside:
        run.tell([*(() if begins else new.history), *attachments(new)])
    if new.messages and not given:
        return _as_answer(run, place, replica.answerer(caller)) or reading
    return reading


async def replay_within_limit(replica: Replica, restoring: Awaitable[None]) -> None:
    try:
        async with asyncio.timeout(replica.settings.max_turn_seconds):
            await restoring
    except TimeoutError:
        raise ApiError("unavailable", "Replaying the checkpoint took too long.") from None


def _as_answer(run: Run, place: Place, reader: Caller | None) -> Reading | None:
    """The request's messages as the answer to a pending request, if they are one."""
    pending, new = run.pending, place.input
    question = place.seen and question_in_words(place.seen, reader)
    if question and (question.repeatable or question.id in place.shown):
        asked = next((each for each in pending if each.id == question.id), None)
    else:
        asked = None
    if (target := asked or answered_by_message(pending, reader, place.shown)) is None:
        return None
    given = {target.id: as_answer(new.messages, target)}
    if asked is not None:
        try:
            run.read(given)
        except InvalidAnswer as error:
            return Reading(misfit=f"That did not fit: {error.reason or error}")
    run.tell(new.history)
    return Reading(given)


def meaning(run: Run, reading: Reading, place: Place, caller: Caller) -> str:
    """A digest that two requests share if they say the same, whatever their order and spelling."""
    is_answer = reading.new_turn is None and reading.given
    said = [] if is_answer else [dump_message(message) for message in place.input.messages]
    who = None if place.resumes or place.cause in UNATTENDED else caller.user
    return digest(who, run.meaning(reading.given), said, place.withdraw)
