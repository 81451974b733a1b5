"""From a located request to a running turn, or to the turn that the same request began before.

Nothing is locked. A turn is planned from what was read, and its first write expects all of that
still to hold; if it does not, the turn has had no effect, and is planned again.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

from rejoinder.engine import Caller, InvalidAnswer, Message, Workflow
from rejoinder.engine.host import Input, Run, Typed, as_answer, dump_message, seal

from ..ledger import fields
from ..ledger.checkpoints import place_after
from ..ledger.reader import Link
from ..ledger.records import Response, Successor, dump
from ..protocol import ids
from ..protocol.errors import ApiError
from ..protocol.history import News, attachments, digest, sent_digest
from ..protocol.parse import Create
from ..protocol.pauses import CHAT, chat_question
from ..stores import Expect, Write
from . import quotas, rules
from .feed import Feed
from .lease import Conflict, Fence
from .locate import Place
from .replica import Replica
from .resent import NOTHING, branch_field, later_child, note_spelling
from .runs import new_run, text_request
from .turn import Turn

_MOST_PLANS = 100
_BACKGROUND_SHARE = 4
"""A replica that has this many background turns offers further ones to all replicas."""


@dataclass(slots=True)
class Ticket:
    """A request's response, and its turn if this request has just begun it here."""

    response: Response
    turn: Turn | None = None


@dataclass(slots=True)
class Application:
    caller: Caller | None
    """None for a deadline."""
    create: Create
    traceparent: str | None = None
    reserve: Callable[[ids.Id, bool], Awaitable[ids.Id]] | None = None
    """Told the response's id, and whether its conversation is new; it may give an earlier id."""
    claim: str | None = None
    """The record in which `reserve` keeps that id."""


async def admit(
    replica: Replica, application: Application, locate: Callable[[], Awaitable[Place]]
) -> Ticket:
    for _ in range(_MOST_PLANS):
        try:
            return await _Admission(replica, application).admit(await locate())
        except Conflict:
            continue
    raise ApiError("unavailable", "Other requests keep changing this conversation. Try again.")


class _Admission:
    def __init__(self, replica: Replica, application: Application) -> None:
        self.replica, self.application, self.create = replica, application, application.create
        self.only: list[str] = []

    async def admit(self, place: Place) -> Ticket:
        replica, news, link = self.replica, place.news, place.at
        parent = link.response if link else None
        assert self.application.caller is not None or parent is not None
        caller = self.caller = self.application.caller or parent.audience  # type: ignore[union-attr]
        model, workflow = rules.choose_agent(replica, caller, self.create, place)
        if self.application.caller is not None:
            rules.check_request(replica, caller, self.create, place, workflow)
        sent = sent_digest(news.items)
        resumable = parent is not None and (parent.broken or parent.carries)
        self.resume = resumable and not news.items and not self._unattended(place)
        if link and (twin := await self._twin(link, sent)):
            return await self._join(place, link.response, twin)

        rules.check_size(replica, place)
        base = await replica.checkpoints.load(parent, await self._hidden(place))
        name = parent.id.conversation if parent else place.conversation and place.conversation[0]
        id = ids.Id(name or ids.mint(), ids.mint())
        if self.application.reserve is not None:
            id = await self.application.reserve(id, not name)
        response = self._response(place, id, model, workflow)
        run = new_run(replica, response, workflow, base, caller)
        try:
            turn = Turn(replica, response, run, parent, base, self.application.traceparent)
            given, new = await self._restore(run, place, response)
            response.carries = resumable and bool(run.broken_turns())
            answers = _read(run, given, link)
            meant = self._meaning(run, given, new, place) if parent and parent.held else None
            if link and link.successor and link.response.held:
                await run.close()
                if link.successor.meant != meant:
                    raise _already_continued(link)
                if sent != link.successor.sent:
                    await note_spelling(replica.store, link.response, link.successor, sent)
                return await self._join(place, link.response, link.successor)
            rules.check_room(replica)
            await quotas.reserve_turn(replica, response)
            self._accept(turn, answers, new, place)
            response.turns = run.running_turns() if parent and parent.held else []
            marker = Successor(response.id.own, sent, meant, caller.user, turn.recorder.settled)
            marker.outside = place.outside
            fence = Fence(replica, response, admission=self._admission(place, response, marker))
        except BaseException:
            await run.close()
            await quotas.release_turn(replica, response)
            raise
        return await self._start(turn, fence)

    def _unattended(self, place: Place) -> bool:
        return self.application.caller is None or place.withdraw is not None

    async def _hidden(self, place: Place) -> list[int]:
        """What was deleted from a conversation stays unheard in an approver's turn too."""
        if place.conversation is not None:
            return place.conversation[1].hidden
        if place.outside and place.at and (parent := place.at.response).in_conversation:
            found = await self.replica.ledger.conversation(parent.tenant, parent.id.conversation)
            return found[0].hidden if found else []
        return []

    async def _twin(self, link: Link, sent: str) -> Successor | None:
        """The successor that this very request made before, where there may be only one."""
        first, response = link.successor, link.response
        if first is None or not (response.held or self.resume):
            return None
        if first.sent == sent and (
            self.resume or (sent != NOTHING and first.user == self.caller.user)
        ):
            return first
        if self.resume and not response.held:
            return await later_child(self.replica.ledger, response, sent)
        return None

    async def _join(self, place: Place, parent: Response, successor: Successor) -> Ticket:
        """The same request again gets the same response or, if that broke, resumes it."""
        link = await self.replica.ledger.link(parent.tenant, parent.id.sibling(successor.id))
        if link is None or link.response.deleted or not link.response.store:
            raise _already_continued(Link(parent, successor))
        if not link.response.broken:
            return Ticket(link.response)
        broken = link.response
        again = replace(place, news=News({}, [], [], []), seen=broken, withdraw=None, missed=[])
        while (later := link.successor) is not None:  # other requests may have been settled since
            past = await self.replica.ledger.link(parent.tenant, parent.id.sibling(later.id))
            if past is None or not past.response.carries:
                break
            if not set(past.response.turns).isdisjoint(broken.turns):  # it is the one that resumed
                break
            if past.response.running:
                raise ApiError("response_in_progress", "Another turn is still running. Try again.")
            link = past
            again.missed += past.response.said() if later.outside else ()
        if link.successor is not None and link.successor.sent != NOTHING and link.response.held:
            return Ticket(broken)  # the chat has moved on, and ended the broken turn
        if place.outside:  # an approver does not revive a turn that the chat has cancelled
            self.only = broken.turns
        return await self.admit(replace(again, at=link))

    def _response(self, place: Place, id: ids.Id, model: str, workflow: Workflow) -> Response:
        create, link = self.create, place.at
        parent = link.response if link else None
        kept = create.store or place.outside
        first = link is None or (link.successor is None and (kept or link.response.held))
        lines, depth = place_after(parent, id.own, first=first)
        response = Response(
            self.caller.tenant,
            id,
            model,
            workflow.version,
            int(self.replica.store.now()),
            "queued" if create.background else "in_progress",
            lines,
            depth,
            owner=place.conversation[1].owner if place.conversation else self.caller.user,
            reader=self.caller.user,
            roles=sorted(self.caller.roles),
            options=create.options,
            background=create.background,
            logged=create.stream or create.background,
            store=create.store,
            in_conversation=place.conversation is not None,
            first_child=first,
            claim=self.application.claim,
        )
        if parent is not None:
            response.parent, response.owner = parent.id.own, parent.owner
            response.previous = None if place.conversation else (place.seen or parent).id.own
            # A conversation goes on through the one successor of a hold, however that was made.
            response.in_conversation |= parent.held and parent.in_conversation
            if place.outside:  # it is the chat's response, made on the chat's terms
                response.by = [self.caller.user] if self.application.caller else []
                response.reader, response.roles = parent.reader, parent.roles
                response.options, response.in_conversation = parent.options, parent.in_conversation
                response.store, response.previous = True, parent.id.own
                response.logged &= response.visible_to(self.caller)
        return response

    async def _restore(
        self, run: Run, place: Place, response: Response
    ) -> tuple[dict[str, Any], Input | None]:
        """Replay the checkpoint, and decide what of the request is answers and what a new turn."""
        news = place.news
        given: dict[str, Any] = {id: Typed(output) for id, output in news.answers.items()}
        # Some clients send their system message again with each output. That begins no turn.
        begins = news.messages or (news.history and not given)
        new = Input(news.messages, news.history) if begins else None
        if place.at is None:
            await run.restore()
            return given, new
        try:
            async with asyncio.timeout(self.replica.settings.max_turn_seconds):
                await run.restore(
                    new_turn=new is not None,
                    resume=self.resume,
                    only=self.only,
                    answering=news.answers,
                    withdraw=[place.withdraw] if place.withdraw else (),
                )
        except TimeoutError:
            raise ApiError("unavailable", "Replaying the checkpoint took too long.") from None
        if given and not place.outside:
            _tell(run, [*(() if begins else news.history), *attachments(news)])
        if given or not news.messages:
            return given, new
        pending = run.pending
        reader = self.replica.answerer(self.caller)
        seen = place.seen if place.seen and place.seen.model.endswith(CHAT) else None
        question = chat_question(seen.waiting, reader) if seen else None
        asked = next((each for each in pending if question and each.id == question.id), None)
        if (target := asked or text_request(pending, reader)) is None:
            return given, new
        given[target.id] = as_answer(news.messages, target)
        if asked is not None:
            try:
                run.read(given)
            except InvalidAnswer as error:
                response.misfit = f"That did not fit: {str(error).partition('does not fit: ')[2]}"
                return {}, None
        _tell(run, news.history)
        return given, None

    def _meaning(self, run: Run, given: dict[str, Any], new: Input | None, place: Place) -> str:
        """What makes two requests the same, whatever their order and spelling."""
        answers = run.meaning(given)
        said = [] if new is None and given else place.news.messages
        who = None if self.resume else self.application.caller and self.caller.user
        return digest(who, answers, [dump_message(message) for message in said], place.withdraw)

    def _accept(self, turn: Turn, answers: dict[str, Any], new: Input | None, place: Place) -> None:
        response, recorder = turn.response, turn.recorder
        recorder.answerer = self.caller.user, sorted(self.caller.roles)
        if response.logged:
            recorder.output.create(response.render())
        if not response.background or place.missed:
            recorder.output.begin(response.render() if response.logged else {})
        if not place.outside:
            response.repeated = len(place.missed)
            for item in place.missed:
                recorder.output.add(item)
        turn.run.accept(answers, new)

    def _admission(self, place: Place, response: Response, marker: Successor) -> Write:
        own = response.id.own
        expect: dict[str, bytes | Expect] = {fields.RESPONSE + own: Expect.ABSENT}
        put: dict[str, bytes] = {}
        if response.store and place.news.items:
            put[fields.INPUT + own] = seal([item.wire for item in place.news.items])
        if place.at is not None:
            parent = place.at.response.id.own
            expect[fields.RESPONSE + parent] = Expect.PRESENT
            if not place.at.response.deleted:  # a conversation goes on past a deleted head
                expect[fields.DELETED + parent] = Expect.ABSENT
            if response.first_child:
                expect[fields.SUCCESSOR + parent] = Expect.ABSENT
                put[fields.SUCCESSOR + parent] = dump(marker)
            elif response.store:
                branch = branch_field(parent, marker.sent)
                put[branch] = dump(marker)
                if self.resume:
                    expect[branch] = Expect.ABSENT
        if place.conversation is not None:
            _, conversation, stored = place.conversation
            expect[fields.CONVERSATION] = stored
            put[fields.CONVERSATION] = dump(replace(conversation, head=own, added=[]))
        return Write(expect, put)

    async def _start(self, turn: Turn, fence: Fence) -> Ticket:
        replica, response = self.replica, turn.response
        if self.create.stream and response.logged:
            turn.feed = Feed(bounded=response.store)
        share = _BACKGROUND_SHARE if replica.store.shared else replica.settings.max_background_turns
        busy = replica.background_turns >= min(share, replica.settings.max_background_turns)
        turn.start(fence, queue=response.background and busy)
        obstacle = await asyncio.shield(turn.admitted)
        if obstacle is not None:
            await quotas.release_turn(replica, response)
            raise obstacle
        return Ticket(response, turn)


def _tell(run: Run, messages: list[Message]) -> None:
    for message in messages:
        run.transcript.add(message, None, message.role == "assistant", "")


def _read(run: Run, given: dict[str, Any], link: Link | None) -> dict[str, Any]:
    try:
        return run.read(given)
    except InvalidAnswer:
        if link and link.successor and link.response.held:  # a better answer would not help
            raise _already_continued(link) from None
        raise


def _already_continued(link: Link) -> ApiError:
    assert link.successor is not None
    successor = link.response.id.sibling(link.successor.id).response
    return ApiError(
        "already_continued",
        "This pause holds a request that is answered only once, and has already been continued "
        f"by {successor}. Continue from there.",
        response_id=successor,
    )
