"""Whether a request has been here before.

A held response has one successor, and a broken one is resumed once. A later request to either is a
*twin* of the one that got there first, if it says the same, or else its *rival*. A twin gets the
same response. If that response broke, the twin is a retry, and resumes it:

    paused ── failed ── (other turns) ── end of the line
      ▲          ▲                           ▲
    located    its twin            where the retry resumes it

This module only reads. decide.py says what follows from what it finds.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from rejoinder.engine import InvalidAnswer, WorkflowChanged
from rejoinder.engine.host import VersionMissing

from ...ledger.failures import broken_calls
from ...ledger.format.items import OutputItem
from ...ledger.format.records import Response, Successor
from ...ledger.reader import Ledger, Link
from ..history.rounds import NOTHING, NewInput
from ..place import Place
from ..replica import Replica
from ..request import BRINGS_INPUT, Cause, TurnRequest
from ..run.replay import meaning, new_run, restore
from .draft import Choice, draft_response


@dataclass(slots=True)
class Same:
    """The same request made this response before."""

    response: Response


@dataclass(slots=True)
class Rival:
    """The one successor was made by another request, or can no longer be given."""

    link: Link


@dataclass(slots=True)
class Retry:
    """The same request made a response that broke, which can be resumed at this place."""

    place: Place


@dataclass(slots=True)
class Busy:
    """The same request made a response that broke, but another turn is running on its line."""

    running: Response


Found = Same | Rival | Retry | Busy


@dataclass(slots=True)
class Earlier:
    found: Found
    respelt: bool = False
    """The twin gave the same answers in another order or spelling, such as "yes" for true."""


async def find_earlier(
    replica: Replica, request: TurnRequest, place: Place, choice: Choice
) -> Earlier | None:
    link = place.at
    if link is None or link.successor is None or not (link.response.held or place.resumes):
        return None
    if place.cause not in BRINGS_INPUT:
        return Earlier(Rival(link))
    ledger = replica.ledger
    if twin := await _sent_before(ledger, place, request.caller.user):
        return Earlier(await _what_came_of(ledger, place, twin))
    if not link.spent:
        return None
    if place.resumes and link.response.broken and link.response.stalled_turns:
        # The chat has gone on past this failure, and will hear the outcome as an approver's.
        return Earlier(await _retry(ledger, replace(place, cause=Cause.OPERATOR), link))
    if link.successor.meant != await _meant(replica, request, place, choice):
        return Earlier(Rival(link))
    respelt = link.successor.sent != place.sent()
    return Earlier(await _what_came_of(ledger, place, link.successor), respelt)


async def _sent_before(ledger: Ledger, place: Place, user: str | None) -> Successor | None:
    """The successor that the very same input made."""
    assert place.at is not None
    first, parent, sent = place.at.successor, place.at.response, place.sent()
    if first is None:
        return None
    if place.resumes:  # anybody's resuming is the same as anybody else's
        if first.sent == NOTHING:
            return first
        return None if parent.held else await ledger.later_child(parent, NOTHING)
    return first if first.sent == sent != NOTHING and first.user == user else None


async def _meant(
    replica: Replica, request: TurnRequest, place: Place, choice: Choice
) -> str | None:
    """The digest of what the request means. None if its answers do not fit: it is then no twin."""
    assert place.at is not None and choice.workflow is not None
    response = draft_response(request, place, choice, place.at.response.id, 0)
    base = await replica.checkpoints.base(response, place.at, place.conversation)
    run = new_run(replica, response, choice.workflow, base, request.caller)
    try:
        reading = await restore(replica, run, place, request.caller)
        run.read(reading.given)
        return meaning(run, reading, place, request.caller)
    except VersionMissing:
        raise
    except (InvalidAnswer, WorkflowChanged):
        return None
    finally:
        await run.close()


async def _what_came_of(ledger: Ledger, place: Place, twin: Successor) -> Found:
    made = await _made_by(ledger, place, twin)
    return await _retry(ledger, place, made) if isinstance(made, Link) else made


async def _made_by(ledger: Ledger, place: Place, twin: Successor) -> Same | Rival | Link:
    """What the twin led to. If its response broke, this is the `Link` from which to resume it."""
    assert place.at is not None
    link = await ledger.next(place.at, twin)
    if link is None or link.response.deleted or not link.response.store:
        return Rival(replace(place.at, successor=twin))
    return link if link.response.broken else Same(link.response)


async def _retry(ledger: Ledger, place: Place, broken: Link) -> Found:
    """Follow a broken response through every earlier retry, to a result or to where it resumes."""
    while isinstance(there := await _where_to_resume(ledger, place, broken), Place):
        assert there.at is not None
        if (resumed := await _sent_before(ledger, there, None)) is None:
            # Where a line cannot fork, the chat has moved on, and so has ended the broken turn.
            return Same(broken.response) if there.at.spent else Retry(there)
        if not isinstance(made := await _made_by(ledger, there, resumed), Link):
            return made
        broken = made
    return there


async def _where_to_resume(ledger: Ledger, place: Place, link: Link) -> Place | Same | Busy:
    """Pass the responses that came after a broken one and left its turn as it was."""
    broken, calls = link.response, broken_calls(link.response)
    missed: list[OutputItem] = []
    while (successor := link.successor) and (following := await ledger.next(link)):
        later = following.response
        if link.response.held and not set(later.gave_up).isdisjoint(calls):
            return Same(broken)
        if not later.carries or not set(later.turns).isdisjoint(calls):
            break
        if later.running:
            return Busy(later)
        link = following
        missed += following.said() if successor.outside else ()
    if not link.response.can_go_on:
        return Same(broken)
    # An approver does not revive a turn that the chat has cancelled.
    only = calls if place.outside else ()
    return Place(
        place.cause,
        NewInput(),
        link,
        place.conversation,
        place.head,
        place.history,
        broken,
        missed,
        resume_only=only,
    )
