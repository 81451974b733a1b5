"""From a turn request to its response: read, decide, write.

Nothing is locked. A turn is planned from what was read, and its first write expects all of that
still to hold. If it does not, the turn has had no effect yet, and the request is planned again.
"""

from __future__ import annotations

import asyncio
from collections.abc import Collection
from dataclasses import dataclass, replace

from rejoinder.engine import CheckpointUnreadable, Workflow, WorkflowChanged
from rejoinder.engine.host import LaterFormat, Refusal, Run, broken_turns, open_requests

from ...errors import ApiError
from ...ledger import writes
from ...ledger.checkpoints import Base
from ...ledger.format import ids
from ...ledger.format.records import Response, Successor
from ...ledger.leases import Conflict
from ...ledger.reader import Outdated
from .. import limits, refusals
from ..output.feed import Feed
from ..place import Place
from ..replica import Replica
from ..request import BRINGS_INPUT, TurnRequest
from ..run.replay import Reading, meaning, new_run, restore
from ..run.states import Failed
from ..run.turn import Turn
from .decide import Facts, Join, Refuse, Start, decide
from .draft import Choice, choose_agent, draft_response
from .idempotency import IdempotencyKey
from .targets import locate
from .twins import find_earlier

_MOST_PLANS = 100
_BACKGROUND_SHARE = 4
"""A replica that has this many background turns offers further ones to all replicas."""


@dataclass(slots=True)
class Ticket:
    """A request's response, and its turn if this request has just begun it here."""

    response: Response
    turn: Turn | None = None


async def admit(replica: Replica, request: TurnRequest) -> Ticket:
    """Raises `ApiError`, or the engine's `Refusal`, with nothing having changed."""
    if request.alias and request.idempotency_key:
        return await _admit_under_both(replica, request, request.alias)
    planner = _Planner(replica, request)
    for _ in range(_MOST_PLANS):
        try:
            return await (planner.plan_under(planner.key) if planner.key else planner.plan())
        except (Conflict, Outdated):
            continue
    raise refusals.keeps_changing()


async def _admit_under_both(replica: Replica, request: TurnRequest, given: str) -> Ticket:
    """Admit under the `Idempotency-Key`, and then give the gateway's id to that response."""
    alias = IdempotencyKey(replica, request, given, alias=True)
    if response := await alias.response():
        return Ticket(response)
    ticket = await admit(replica, replace(request, alias=None))
    try:
        await alias.bind(ticket.response)
    except Conflict:
        await alias.response()  # raises, unless a copy of this request has taken it
    return ticket


class _Planner:
    """Plans one request, and keeps what must carry over when a lost race makes it plan again."""

    __slots__ = ("_replica", "_request", "_shown", "key")

    def __init__(self, replica: Replica, request: TurnRequest) -> None:
        self._replica, self._request = replica, request
        given, is_alias = request.alias or request.idempotency_key, bool(request.alias)
        self.key = IdempotencyKey(replica, request, given, alias=is_alias) if given else None
        self._shown: Collection[str] | None = None

    async def plan_under(self, key: IdempotencyKey) -> Ticket:
        if response := await key.response():
            return Ticket(response)
        try:
            return await self.plan()
        except Outdated:
            raise
        except (ApiError, Refusal):
            # The refusal may be due to a copy of this request, admitted since the key was read.
            if response := await key.response():
                return Ticket(response)
            await key.release()
            raise

    async def plan(self) -> Ticket:
        place = await locate(self._replica, self._request)
        # Whatever has been asked since the first plan, the sender cannot have seen.
        if self._shown is not None:
            place.shown = set(self._shown).intersection(place.shown)
        self._shown = place.shown
        try:
            return await _decide_and_act(self._replica, self._request, place, self.key)
        except WorkflowChanged:
            # The replay may have met a message that was erased after this plan began.
            if place.at is not None:
                await self._replica.ledger.insist_no_deletion_since(place.at)
            raise


async def _decide_and_act(
    replica: Replica, request: TurnRequest, place: Place, key: IdempotencyKey | None
) -> Ticket:
    choice = choose_agent(replica, request, place)
    earlier = await find_earlier(replica, request, place, choice) if choice.workflow else None
    decision = decide(Facts.of(replica, request, place, choice, earlier.found if earlier else None))
    if earlier and earlier.respelt and not isinstance(decision, Refuse):
        assert place.at is not None and place.at.successor is not None
        await writes.note_spelling(
            replica.store, place.at.response, place.at.successor, place.sent()
        )
    match decision:
        case Start(where):
            return await _start(replica, request, where, choice, key)
        case Join(response):
            if key is not None:
                await key.bind(response)
            return Ticket(response)
        case Refuse(error):
            raise error


async def _start(
    replica: Replica, request: TurnRequest, place: Place, choice: Choice, key: IdempotencyKey | None
) -> Ticket:
    assert choice.workflow is not None
    if place.cause in BRINGS_INPUT:
        await limits.check_budget(replica, request.caller.tenant)
    response = draft_response(request, place, choice, _new_id(place, key), replica.store.now())
    response.claim = key.record if key else None
    if place.input.messages:
        response.shown = sorted(place.shown)
    try:
        base = await replica.checkpoints.base(response, place.at, place.conversation)
    except CheckpointUnreadable as damage:
        if place.withdraw is None or isinstance(damage, LaterFormat | Outdated):
            raise
        return await _withdraw_unreadable(
            replica, request, place, response, choice.workflow, damage
        )
    await replica.end_stage()
    run = new_run(replica, response, choice.workflow, base, request.caller)
    try:
        turn = Turn(replica, response, run, base, request.traceparent)
        reading = await restore(replica, run, place, request.caller)
        answers = run.read(reading.given)
        held = base.parent is not None and base.parent.held
        meant = meaning(run, reading, place, request.caller) if held else None
        await replica.end_stage()
        await limits.count_turn(replica, response)
        first_turn = place.at is None and place.conversation is None
        reserved = key is not None and await key.reserve(response.id, first_turn=first_turn)
        # From here on nothing may be awaited: the run's tasks begin as soon as anything is.
        response.misfit = reading.misfit
        turn.open(request.caller, () if place.outside else place.missed)
        run.accept(answers, reading.new_turn, place.time_out)
    except BaseException:
        await run.close()
        await limits.release_turn(replica, response)
        raise
    if base.parent is not None:
        _note_turns(response, run, base, place, reading, turn.recorder.settled)
    return await _launch(request, place, turn, meant, reserved=reserved)


def _new_id(place: Place, key: IdempotencyKey | None) -> ids.Id:
    if place.at is not None:
        conversation: str | None = place.at.response.id.conversation
    else:
        named = place.conversation or place.head
        conversation = named.key.name if named else None
    return (key and key.id_in(conversation)) or ids.Id(conversation or ids.mint(), ids.mint())


def _note_turns(
    response: Response, run: Run, base: Base, place: Place, reading: Reading, settled: list[str]
) -> None:
    """Record which open turns of its checkpoint this response resumes, gives up or leaves broken.

    A later retry reads that to find where its turn can be resumed, without opening a checkpoint.
    """
    parent = base.parent
    assert parent is not None
    running = run.running_turns()
    if parent.resumable:
        broken = run.broken_turns()
        response.carries = bool(broken)
        response.gave_up = [n for n in broken_turns(base.checkpoint) if n not in broken + running]
        response.stalled = [n for n in parent.stalled_turns if n in broken + running]
    if place.outside:
        set_going = running
    else:  # The chat's own request may find a deadline lapsed, or answer for a role.
        others = [id for id in settled if id not in reading.given or _is_addressed(place, id)]
        turns = open_requests(base.checkpoint) if others else {}
        set_going = [turns[id][0] for id in others]
    response.stalled += [n for n in dict.fromkeys(set_going) if n not in response.stalled]
    if parent.held or response.stalled:
        response.turns = running


def _is_addressed(place: Place, call_id: str) -> bool:
    request = place.request(call_id)
    return request is not None and request.to is not None


async def _withdraw_unreadable(
    replica: Replica,
    request: TurnRequest,
    place: Place,
    response: Response,
    workflow: Workflow,
    damage: CheckpointUnreadable,
) -> Ticket:
    """A request that is listed can be withdrawn, even if no workflow can be told of it."""
    assert place.at is not None and place.withdraw is not None
    parent, response.lost = place.at.response, True
    base = Base(parent, deletions=place.at.deletions)
    turn = Turn(replica, response, new_run(replica, response, workflow, base, request.caller), base)
    turn.recorder.settled.append(place.withdraw)
    turn.recorder.unanswered[place.withdraw] = "withdrawn"
    others = [each for each in parent.waiting if each.id != place.withdraw]
    return await _launch(request, place, turn, None, Failed(base.checkpoint, others, damage))


async def _launch(
    request: TurnRequest,
    place: Place,
    turn: Turn,
    meant: str | None,
    verdict: Failed | None = None,
    *,
    reserved: bool = False,
) -> Ticket:
    """Start the turn, and wait until its first write has admitted it."""
    replica, response, settings = turn.replica, turn.response, turn.replica.settings
    successor = Successor(
        response.id.own,
        place.sent(),
        meant,
        request.caller.user,
        turn.recorder.settled,
        place.outside,
        turn.recorder.unanswered,
    )
    admission = writes.admission(
        response,
        place.input.items,
        successor,
        place.at,
        place.conversation,
        sole=place.resumes,
        retention=settings.retention_seconds,
        reserved=reserved,
    )
    if place.head is not None:
        admission.expect = {**place.head.guards(), **admission.expect}
    if request.stream and response.logged:
        turn.feed = Feed(bounded=response.store)
    share = _BACKGROUND_SHARE if replica.store.shared else settings.max_background_turns
    busy = replica.background_turns >= min(share, settings.max_background_turns)
    fence = replica.leases.for_new_turn(response, admission)
    turn.start(fence, queue=response.background and busy, verdict=verdict)
    if obstacle := await asyncio.shield(turn.admitted):
        await limits.release_turn(replica, response)
        raise obstacle
    return Ticket(response, turn)
