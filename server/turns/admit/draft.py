"""The response that a request would make, as it is before its turn runs."""

from __future__ import annotations

from dataclasses import dataclass

from rejoinder.engine import Workflow

from ...ledger.checkpoints import place_after
from ...ledger.format import fields
from ...ledger.format.ids import Id, mint
from ...ledger.format.records import APPROVERS_REASON, CHAT, Response
from ..place import Place
from ..replica import Replica
from ..request import UNATTENDED, Cause, TurnRequest


@dataclass(slots=True)
class Choice:
    """The agent that a request is for."""

    model: str | None
    """None if the request must name one, and does not."""
    workflow: Workflow | None
    """Its highest version. None if it is not served to this caller."""

    @property
    def name(self) -> str:
        return (self.model or "").removesuffix(CHAT)


def choose_agent(replica: Replica, request: TurnRequest, place: Place) -> Choice:
    choice, parent = Choice(request.model, None), place.parent
    if parent is not None and (choice.model is None or place.outside):
        choice.model = parent.model
    elif choice.model is None and len(served := replica.served_to(request.caller)) == 1:
        choice.model = served[0].name
    if replica.access.may_use(request.caller, name := choice.name):
        choice.workflow = replica.catalog.latest(name)
        if choice.workflow is None and place.cause is Cause.WITHDRAWAL:
            choice.workflow = replica.stand_in
    return choice


def draft_response(
    request: TurnRequest, place: Place, choice: Choice, id: Id, now: float
) -> Response:
    assert choice.model is not None and choice.workflow is not None
    caller, link, parent = request.caller, place.at, place.parent
    kept = request.store or place.outside
    first = link is None or (link.successor is None and (kept or link.response.held))
    response = Response(
        caller.tenant,
        id,
        choice.model,
        choice.workflow.version,
        int(now),
        "queued" if request.background else "in_progress",
        *place_after(parent, id.own, first=first),
        first_child=first,
        in_conversation=place.joins_conversation,
        owner=place.conversation.value.owner if place.conversation else caller.user,
        reader=caller.user,
        roles=sorted(caller.roles),
        options=request.options,
        background=request.background,
        store=request.store,
        logged=request.stream or request.background,
        wire=request.wire,
        since=now,
        manner=request.manner,
        echo=request.echo,
        history=place.history,
    )
    if parent is None:
        return response
    response.parent, response.owner = parent.id.own, parent.owner
    response.previous = None if place.conversation else (place.seen or parent).id.own
    if place.resumes and parent.broken and parent.branch and not place.outside:
        response.branch = parent.branch  # its reply stands for that of the broken one
    elif not first:
        response.branch = fields.branch(parent.id.own, place.sent())
    if place.outside:  # it is the chat's response, made on the chat's terms
        response.by = [] if place.cause in UNATTENDED else [caller.user]
        response.resumed = place.cause is Cause.OPERATOR
        response.reader, response.roles = parent.reader, parent.roles
        response.manner = parent.manner
        response.store, response.previous = True, parent.id.own
        response.options = {
            name: each for name, each in parent.options.items() if name != APPROVERS_REASON
        }
        if reason := request.options.get("metadata", {}).get("reason"):
            response.options[APPROVERS_REASON] = reason
        response.logged &= response.visible_to(caller)
    return response


def reason_given(response: Response) -> str | None:
    """The `metadata.reason` that its own request sent, and not what it took over from the chat."""
    if response.from_outside:
        return response.options.get(APPROVERS_REASON)
    reason: str | None = response.options.get("metadata", {}).get("reason")
    return reason


def empty_response(request: TurnRequest, now: float) -> Response:
    """The reply to a request that is to run nothing. It is not stored."""
    return Response(
        request.caller.tenant,
        Id(mint(), mint()),
        request.model or "",
        0,
        int(now),
        "completed",
        [],
        owner=request.caller.user,
        options=request.options,
        store=False,
        echo=request.echo,
        completed_at=int(now),
    )
