"""Which checkpoint a request continues. Nothing is chosen by time or by guess.

Locating only reads. It finds the response that the request names, and then follows what approvers
and deadlines have made of that since, so that a chat never forks from them by accident.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from rejoinder.engine import Caller

from ...errors import ApiError, quote, unknown_call
from ...ledger.format import ids
from ...ledger.format.items import Item, OutputItem, from_listed
from ...ledger.format.records import Response, Successor
from ...ledger.reader import Link, StoredConversation
from .. import refusals
from ..history.resent import shows
from ..history.rounds import NewInput, Round, calls_in, clues, flat, read_input, rest, rounds
from ..output.pauses import requests_shown
from ..place import Place
from ..replica import Replica
from ..request import Cause
from ..run.follow import ended
from ..stored.listing import Listing, find_conversation, resolved

_PATIENCE = 60
"""How long a request waits for a turn that is ahead of it on the same line."""


class Locator:
    def __init__(self, replica: Replica, caller: Caller) -> None:
        self._replica, self._ledger, self._caller = replica, replica.ledger, caller
        self._tenant = caller.tenant
        self._has_waited = False
        """For a running turn. All that ends from then on is later than the request."""

    # The ways in which a client names a place.

    async def by_conversation(self, given: str, history: list[Round]) -> Place:
        conversation = await find_conversation(self._replica, self._caller, given)
        listing = Listing(self._replica, conversation)
        head = await listing.head()
        if head is not None and head.response.running:
            raise refusals.locked(head.response)
        new = await self._unheard(history, head) if head else history
        if added := _added(conversation):
            # An answer that was added may have been given otherwise, or withdrawn, since.
            calls = await listing.open_calls(added)
            added = [item for item in added if item.kind != "output" or item.call_id in calls]
            new = rounds(added + flat(new))
        place = Place(Cause.CHAT, await self._read(new, head), conversation=conversation)
        if head is None:
            return place
        at = await self._arrive(place, head, through_held=True)
        # A repeatable request that others have settled takes a branch, and a conversation has none.
        if (successor := at.successor) and successor.outside and not at.spent:
            for call_id in place.input.answers:
                if call_id in successor.settles:
                    raise unknown_call(call_id)
        return await self._or_retried(place)

    async def by_previous(self, given: str, history: list[Round]) -> Place:
        id = ids.of_response(given)
        link = await self._ledger.link(self._tenant, id) if id else None
        if link is not None and self._sees(link) and not link.response.deleted:
            self._insist_ended(link.response)
            place = Place(Cause.CHAT, await self._read(await self._unheard(history, link), link))
            await self._arrive(place, link)
            return place
        if link is not None and not self._sees(link):
            # An approver may name the customer's response, or a receipt, beside the answer.
            addressed = [link.response.request(str(item.call_id)) for item in history[-1].sent]
            if addressed and all(request and request.to for request in addressed):
                return await self.by_call(read_input(history[-1:]))
        message = f"Previous response {quote(given)} was not found. It may have expired."
        raise ApiError("previous_response_not_found", message, param="previous_response_id")

    async def by_ids(self, history: list[Round]) -> Place | None:
        for clue, start in clues(history):
            if place := await self._by_clue(history, clue, start):
                return place
        return None

    async def after(self, id: ids.Id | None, last: Round) -> Place | None:
        """After a response that the sender did not name, and so may not have seen."""
        link = await self._ledger.link(self._tenant, id) if id else None
        if link is None or link.response.deleted or not self._sees(link):
            return None
        if link.response.running:
            link = await self._ended(link.response)
        link, last = await self._replica.resent.past_silence(link, last)
        place = Place(Cause.CHAT, await self._read([last], link))
        await self._arrive(place, link, through_held=bool(place.input.answers))
        place.shown = ()
        return await self._or_retried(place)

    async def anew(self, history: list[Round]) -> Place:
        """A new run, unless the history ends in answers, whose call ids lead somewhere."""
        new = await self._read(history, None)
        if not new.answers:
            return Place(Cause.CHAT, new)
        place = await self.by_call(new)
        stray = next((id for id in new.answers if place.request(id) is None), None)
        return await self.by_call(new, stray) if stray else place

    async def _by_clue(self, history: list[Round], clue: ids.Id | str, start: int) -> Place | None:
        """Where a history leads from an id in the reply before round `start`, if anywhere."""
        resent, by_call_id = self._replica.resent, isinstance(clue, str)
        if (link := await self._named_by(clue)) is None:
            return None
        if link.response.running and by_call_id:
            link = await self._ended(link.response)
        self._insist_ended(link.response)
        if by_call_id and start == len(history) - 1:
            link = await resent.before_retry(link, history[-2], history[-1])
        new = rest(history, start, _pending(link))
        if by_call_id:
            reached = await resent.follow_from_call(link, history[start - 1], new)
        else:
            reached = await resent.follow(link, new)
        if reached is None:
            return None
        link, new = reached
        place = Place(Cause.CHAT, await self._read(new, link))
        await self._arrive(place, link, through_held=bool(place.input.answers))
        last = history[-2]
        if place.shown and place.seen and not shows(place.seen, last):
            # The history ends with another reply than that: it was edited, or a reply was lost.
            place.shown = set(place.shown).intersection(calls_in(last.reply))
        return await self._or_retried(place, {item.call_id for item in last.reply})

    async def by_call(self, new: NewInput, call_id: str | None = None) -> Place:
        """The last response on its line in which a call (or the first answer's) is pending."""
        call_id = call_id or next(iter(new.answers))
        link = await self._ledger.of_call(self._tenant, call_id)
        if link is not None and link.response.running:
            link = await self._ended(link.response)
        request = link.response.request(call_id) if link else None
        if link is None or request is None or not (self._sees(link) or request.to):
            raise unknown_call(call_id)
        if not (self._sees(link) or request.answerable_by(self._caller)):
            raise refusals.not_allowed(request)
        approves = request.to is not None and not (new.messages and self._sees(link))
        place = Place(Cause.APPROVER if approves else Cause.CHAT, new)
        at = await self._arrive(place, link, through_held=True, calls={call_id, *new.answers})
        # Of a deleted response, all that is left is to say which successor took its one place.
        if not (at.response.can_go_on or at.spent):
            raise unknown_call(call_id)
        if not approves and place.seen is link.response:
            place.missed[:0] = await self._said_since_shown(link, call_id)
        return place

    async def _said_since_shown(self, link: Link, call_id: str) -> list[OutputItem]:
        """What others' turns said, up to `link`, after the chat's own response showed this call.

        A call id normally leads to that response. But a failed turn that an approver resumes lists
        its other requests anew, and their ids then lead past what the chat has seen.
        """
        said: list[OutputItem] = []
        while link.response.from_outside:
            said[:0] = link.said()
            if (parent := await self._ledger.parent(link.response)) is None:
                return []
            link = parent
        return said if link.response.request(call_id) else []

    # From the named response to the one that is continued.

    async def _arrive(
        self, place: Place, link: Link, *, through_held: bool = False, calls: set[str] | None = None
    ) -> Link:
        """Follow what approvers and deadlines have made of a response, up to the last.

        With `through_held`, follow any sole successor. Never pass the one that settled the very
        `calls` that are now answered: it is this request's twin, or its rival.
        """
        seen = last_shown = link.response
        calls = calls or set(place.input.answers)
        while (successor := link.successor) and calls.isdisjoint(successor.settles):
            if not (successor.outside or (through_held and link.response.held)):
                break
            following = await self.next_ended(link)
            if following is None or not (following.response.can_go_on or following.successor):
                break
            if unanswered := await self._ended_unanswered(calls, link, following):
                link = replace(link, successor=_having_settled(successor, unanswered))
                break
            link = following
            if successor.outside:
                place.missed += link.said()
            else:
                seen, place.missed = link.response, []
                # Only a conversation stands for its latest reply. An id or a history names its own.
                if place.conversation is not None and not (seen.broken or self._has_waited):
                    last_shown = seen
        place.at, place.seen = link, seen
        if place.input.messages and link.response.waiting:
            place.shown = await self._shown(last_shown)
        if link.response.resumable:
            await self._find_dormant(place, link.response)
        return link

    async def _ended_unanswered(
        self, calls: set[str], link: Link, following: Link
    ) -> dict[str, str]:
        """The outcomes of those calls that lost a race or timed out while `following` ran.

        A successor's record has only what was settled as it began. Its trace has the rest.
        """
        gone = (_pending(link) - _pending(following)) & calls if calls and link.spent else None
        if not gone:
            return {}
        rows = await self._ledger.trace(following.response)
        return {row[4]: row[5] for row in rows if row[0] == "answer" and row[4] in gone}

    async def _shown(self, seen: Response) -> list[str]:
        """The requests that a chat which has seen this response was last shown."""
        # A broken response shows none, so the chat still looks at its own one before that.
        skip = seen.broken
        while skip:
            if (parent := await self._ledger.parent(seen)) is None:
                return []
            named, seen = seen.previous == seen.parent and not seen.from_outside, parent.response
            skip = seen.broken or (seen.from_outside and not named)
        return requests_shown(seen, self._replica.answerer(seen.audience))

    async def _find_dormant(self, place: Place, broken: Response) -> None:
        for call_id in place.input.answers:
            if broken.request(call_id) is not None:
                continue
            link = await self._ledger.of_call(self._tenant, call_id)
            request = link.response.request(call_id) if link else None
            if link is None or request is None or link.response.key != broken.key:
                return
            spent = link.successor is not None and call_id in link.successor.settles
            if not spent and await self._ledger.descends(broken, link.response):
                place.dormant[call_id] = request

    async def _or_retried(self, place: Place, last_reply: Collection[str | None] = ()) -> Place:
        """Answers that are not pending here may be a retry of those that led here.

        If their calls are in the `last_reply` that was resent, they may begin a branch, too.
        """
        answers = place.input.answers
        stray = [call_id for call_id in answers if place.request(call_id) is None]
        if not stray or (len(stray) < len(answers) and stray[0] not in last_reply):
            return place
        retried = await self.by_call(place.input, stray[0])
        assert place.at is not None and retried.at is not None
        may_repeat = retried.at.spent or stray[0] in last_reply
        if retried.at.response.key != place.at.response.key or not may_repeat:
            raise unknown_call(stray[0])
        if retried.outside or place.conversation is None:
            return retried
        # A call of some other branch must not move the conversation there, away from its turns.
        if not await self._ledger.descends(place.at.response, retried.at.response):
            raise unknown_call(stray[0])
        return replace(retried, conversation=place.conversation)

    # Reading the request's items.

    async def _named_by(self, clue: ids.Id | str) -> Link | None:
        if isinstance(clue, str):
            link = await self._ledger.of_call(self._tenant, clue)
        else:
            link = await self._ledger.link(self._tenant, clue)
        return link if link is not None and self._sees(link) else None

    async def _unheard(self, history: list[Round], link: Link) -> list[Round]:
        """Some clients name a response and resend its history too, which its transcript has."""
        here, pending = link.response, _pending(link)
        for clue, start in clues(history):
            if clue != here.id and clue not in pending:
                made = await self._named_by(clue)
                if made is None or made.response.key != here.key:
                    continue
                earlier = made.response
                if not (earlier.from_outside or await self._ledger.descends(here, earlier)):
                    continue
            return rest(history, start, pending)
        return history

    async def _read(self, new: list[Round], link: Link | None) -> NewInput:
        if any(item.kind == "reference" for each in new for item in each.reply):
            new = rounds(await resolved(self._replica, self._caller, flat(new)))
        return read_input(new, _pending(link))

    # Turns that still run.

    async def next_ended(self, link: Link) -> Link | None:
        """A response's first successor, once that has ended."""
        following = await self._ledger.next(link)
        if following is not None and following.response.running:
            self._has_waited = True
            following = await ended(self._replica, self._tenant, following.response.id, _PATIENCE)
            if following is not None:
                self._insist_ended(following.response)
        return following

    async def _ended(self, response: Response) -> Link:
        link = await ended(self._replica, self._tenant, response.id, _PATIENCE)
        if link is None or link.response.running:
            raise refusals.in_progress(response, self._caller)
        return link

    def _insist_ended(self, response: Response) -> None:
        if response.running:
            raise refusals.in_progress(response, self._caller)

    def _sees(self, link: Link) -> bool:
        return link.response.visible_to(self._caller)


def _added(conversation: StoredConversation) -> list[Item]:
    """The items that wait for a turn. Their ids are only for listing: they name no reply."""
    removed = set(conversation.value.removed)
    items = [from_listed(item) for item in conversation.value.added if item["id"] not in removed]
    for item in items:
        item.listed["id"], item.id = item.id, None
    return items


def _having_settled(successor: Successor, unanswered: dict[str, str]) -> Successor:
    settles = [*successor.settles, *unanswered]
    return replace(successor, settles=settles, unanswered=successor.unanswered | unanswered)


def _pending(link: Link | None) -> set[str]:
    return {request.id for request in link.response.waiting} if link else set()
