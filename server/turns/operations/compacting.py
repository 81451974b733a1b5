"""A conversation as a few messages that a later request can begin with.

Only what the client has sent or been shown goes in, since the client can read the result. It has no
id of ours, so it leads to no checkpoint and answers no request.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from dataclasses import replace

from rejoinder.engine import (
    Checkpoint,
    Event,
    Message,
    Text,
    ToolCall,
    ToolResult,
    Usage,
    UsageEvent,
    Workflow,
)
from rejoinder.engine.host import Catalog, Input, Run

from ...errors import ApiError
from ...ledger.format import ids
from ...ledger.format.items import REQUEST_INFO
from ...ledger.format.records import Response, usage_row
from .. import limits, refusals
from ..admit.decide import Facts, Refuse, agent_is_unknown, the_replica_has_no_room
from ..admit.draft import choose_agent, empty_response
from ..place import Place
from ..replica import Replica, log
from ..request import AfterResponse, TurnRequest
from ..run.ending import public_text
from ..stored.listing import resolved
from ..stored.responses import find

_HEADING = "[Summary of the earlier conversation]"
_CLOSE = Message("assistant", "[The conversation was compacted here.]")
"""Ends the messages, so that none of them is taken for the next request's own input."""


async def compact(replica: Replica, request: TurnRequest) -> tuple[Response, list[Message]]:
    """The messages, with a response that is not stored and holds the id and the usage."""
    workflow = _agent(replica, request)
    replica.compactions += 1
    try:
        return await _compact(replica, request, workflow)
    finally:
        replica.compactions -= 1


async def _compact(
    replica: Replica, request: TurnRequest, workflow: Workflow
) -> tuple[Response, list[Message]]:
    response = empty_response(request, replica.store.now())
    messages = _without_requests(
        [*await _earlier(replica, request), *await _sent(replica, request)]
    )
    if not messages:
        message = "There is nothing to compact. Send 'input' or 'previous_response_id'."
        raise ApiError("invalid_request", message, param="input")
    talk = [message for message in messages if message.role != "system"]
    if talk and (summariser := _summariser(workflow)):
        summary = await _summarise(replica, request, response, summariser, talk)
        standing = [message for message in messages if message.role == "system"]
        messages = [*standing, Message("user", f"{_HEADING}\n{ids.without_refs(summary)}")]
    else:
        messages = [m for m in messages if m.role == "user" or (m.role != "tool" and m.text)]
    return response, [*messages, _CLOSE]


def _agent(replica: Replica, request: TurnRequest) -> Workflow:
    place = Place(request.cause)
    choice = choose_agent(replica, request, place)
    facts = Facts.of(replica, request, place, choice, None)
    for rule in (agent_is_unknown, the_replica_has_no_room):
        if isinstance(decision := rule(facts), Refuse):
            raise decision.error
    assert choice.workflow is not None
    return choice.workflow


async def _sent(replica: Replica, request: TurnRequest) -> list[Message]:
    items = await resolved(replica, request.caller, list(request.items))
    return [item.message for item in items if item.message is not None]


async def _earlier(replica: Replica, request: TurnRequest) -> list[Message]:
    if not isinstance(request.target, AfterResponse):
        return []
    try:
        link = await find(replica, request.caller, request.target.id)
    except ApiError as error:
        param = "previous_response_id"
        raise ApiError("previous_response_not_found", error.message, param=param) from None
    if link.response.running:
        raise refusals.in_progress(link.response, request.caller)
    base = await replica.checkpoints.base(link.response, link)
    hidden = set(base.hidden)
    return [
        Message(message.role, message.text if message.origin else message.content)
        for at, message in enumerate(base.checkpoint.transcript)
        if at not in hidden and message.content and (message.said or not message.origin)
    ]


def _without_requests(messages: Iterable[Message]) -> list[Message]:
    kept, requests = [], set()
    for message in messages:
        first = message.content[0] if message.content else None
        if isinstance(first, ToolCall) and first.name == REQUEST_INFO:
            requests.add(first.id)
        elif isinstance(first, ToolResult) and first.call_id in requests:
            kept.append(Message("user", first.output))  # a person said this
        elif first is not None:
            parts = [
                Text(ids.without_refs(part.text)) if type(part) is Text else part
                for part in message.content
            ]
            kept.append(replace(message, content=tuple(parts)))
    return kept


def _summariser(workflow: Workflow) -> Workflow | None:
    """That of the served agent, or of the first agent that the workflow is made of."""
    found = [workflow]
    for each in found:
        if make := getattr(each, "summariser", None):
            summariser: Workflow = make()
            return summariser
        found += [part for part in each.parts if part not in found]
    return None


async def _summarise(
    replica: Replica,
    request: TurnRequest,
    response: Response,
    summariser: Workflow,
    messages: list[Message],
) -> str:
    used = Usage()

    def count(event: Event) -> None:
        nonlocal used
        used += event.usage if isinstance(event, UsageEvent) else Usage()

    catalog, caller = Catalog([summariser]), request.caller
    await limits.check_budget(replica, caller.tenant)
    await limits.count_turn(replica, response)
    run = Run(summariser, Checkpoint(), catalog, caller=caller, deps=replica.deps, options={})
    run.emit = count
    try:
        async with asyncio.timeout(replica.settings.max_turn_seconds):
            await run.restore()
            run.accept({}, Input(messages))
            result = await run.finish()
    except TimeoutError:
        limit = f"{replica.settings.max_turn_seconds:g} seconds (max_turn_seconds)"
        raise ApiError("server_error", f"This compaction reached its limit of {limit}.") from None
    finally:
        await run.close()
        response.usage = usage_row(used)
        replica.metrics.tokens_spent(response.agent, used)
        await limits.release_turn(replica, response)
        await limits.count_tokens(replica, caller.tenant, used)
    if result.error is not None:
        log.error("A compaction failed.", exc_info=result.error, extra={"id": response.id.response})
        raise ApiError("server_error", public_text(result.error, response))
    return str(result.outputs[-1])
