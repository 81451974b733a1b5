"""What is refused before any of a workflow's code runs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from rejoinder.engine import Caller, Workflow
from rejoinder.engine.host import dump_message, dumps

from ..ledger.checkpoints import checkpoint_bytes
from ..ledger.records import Response
from ..protocol.errors import ApiError, quote
from ..protocol.history import unknown_call
from ..protocol.parse import Create
from ..protocol.pauses import CHAT
from .ending import too_large
from .locate import Place, not_allowed
from .replica import Replica


def served_to(replica: Replica, caller: Caller) -> list[Workflow]:
    return [agent for agent in replica.catalog if replica.auth.may_use(caller, agent.name)]


def choose_agent(
    replica: Replica, caller: Caller, create: Create, place: Place
) -> tuple[str, Workflow]:
    """The response's `model`, and the highest version of the agent that it names."""
    parent, model = place.at.response if place.at else None, create.model
    if parent is not None and (model is None or place.outside):
        model = parent.model
    elif model is None and len(served := served_to(replica, caller)) == 1:
        model = served[0].name
    name = (model or "").removesuffix(CHAT)
    workflow = replica.catalog.latest(name) if replica.auth.may_use(caller, name) else None
    if model is None or workflow is None:
        names = ", ".join(agent.name for agent in served_to(replica, caller)[:50])
        problem = (
            "Name an agent in 'model'" if model is None else f"There is no agent {quote(model)}"
        )
        raise ApiError("model_not_found", f"{problem}. This server has: {names}.", param="model")
    if parent is not None and parent.agent != name and (parent.waiting or parent.broken):
        message = f"This conversation is in the middle of a turn of {parent.agent}, not of {name}."
        raise ApiError("invalid_request", message, param="model")
    return model, workflow


def check_request(
    replica: Replica, caller: Caller, create: Create, place: Place, workflow: Workflow
) -> None:
    news, parent = place.news, place.at.response if place.at else None
    for call_id in news.answers:
        request = place.request(call_id)
        if parent is None or request is None or not (request.to or parent.visible_to(caller)):
            raise unknown_call(call_id)
        if not request.answerable_by(replica.answerer(caller)):
            raise not_allowed(request)
    speaks = bool(news.messages or news.history)
    if parent is not None and speaks and not parent.visible_to(caller):
        message = "An approver sends only answers, and no messages, into another's conversation."
        raise ApiError("not_allowed", message, param="input")
    moved_on = parent is not None and (parent.broken or parent.carries or parent is not place.seen)
    if not (speaks or news.answers or place.withdraw or moved_on):
        message = "'input' has nothing new. Send a message, or the output of a pending call."
        raise ApiError("invalid_request", message, param="input")
    joins = parent is not None and parent.held and parent.in_conversation and not place.outside
    if (place.conversation is not None or joins) and not create.store:
        message = "A response in a conversation must be stored. Leave out 'store': false."
        raise ApiError("invalid_request", message, param="store")
    if parent is not None:
        _check_left_waiting(create, place, parent)
    for tool in create.options.get("tools", ()):
        if tool["name"] in _tool_names(workflow):
            message = f"The agent has a tool named {quote(tool['name'])}. Give yours another name."
            raise ApiError("invalid_request", message, param="tools")


def _check_left_waiting(create: Create, place: Place, parent: Response) -> None:
    left = [request for request in parent.waiting if request.id not in place.news.answers]
    if place.news.messages and (call := next((r for r in left if r.is_client_tool), None)):
        message = f"No tool output found for function call {call.id}. Send it before a message."
        raise ApiError("invalid_request", message, param="input")
    takes_message = place.news.messages and len(left) == 1 and left[0].takes_text and not left[0].to
    if parent.held and left and not (create.store or place.outside or takes_message):
        raise ApiError(
            "invalid_request",
            "With 'store': false, the requests that stay pending could never be answered. "
            "Answer them all, or leave it out.",
            param="store",
        )


@cache
def _tool_names(workflow: Workflow) -> frozenset[str]:
    found = [workflow]
    for each in found:
        found += [part for part in each.parts if part not in found]
    return frozenset(name for each in found for name in getattr(each, "tool_names", ()))


def check_size(replica: Replica, place: Place) -> None:
    """A turn that could only fail for its size must not take a held response's one successor."""
    added = [dump_message(item.message) for item in place.news.items if item.message is not None]
    size = len(dumps(added)) + (checkpoint_bytes(place.at.response) if place.at else 0)
    if size > (limit := replica.settings.max_checkpoint_bytes):
        raise ApiError("request_too_large", too_large(limit), param="input")


def check_room(replica: Replica) -> None:
    if replica.draining:
        raise ApiError("unavailable", "This replica is shutting down. Try again.")
    if len(replica.turns) >= (limit := replica.settings.max_turns):
        message = f"This replica is running its limit of {limit:,} turns (max_turns). Try again."
        raise ApiError("rate_limit_exceeded", message)


@contextmanager
def stream_slot(replica: Replica) -> Iterator[None]:
    """Counts a stream as open while it is being prepared, so that a burst cannot pass the limit."""
    if replica.streams >= (limit := replica.settings.max_streams):
        message = f"This replica has its limit of {limit:,} open streams (max_streams). Try again."
        raise ApiError("rate_limit_exceeded", message)
    replica.streams += 1
    try:
        yield
    finally:
        replica.streams -= 1
