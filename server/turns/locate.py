"""Which checkpoint a request continues. Nothing is chosen by time or by guess."""

from __future__ import annotations

import sys
from collections.abc import Collection
from dataclasses import dataclass, field

from rejoinder.engine import Caller

from ..ledger.reader import Link
from ..ledger.records import Conversation, Response
from ..protocol import ids
from ..protocol.errors import ApiError, quote
from ..protocol.history import News, Round, clues, read_news, rest, rounds, unknown_call
from ..protocol.output import Stored
from ..protocol.parse import Create, Item, parse_items
from ..protocol.pauses import Waiting
from .follow import ended
from .listing import Listing, head_of, resolved
from .replica import Replica
from .resent import before_retry, past_silence, walk

_PATIENCE = 60
"""How long a request waits for a turn that is ahead of it on the same line."""


@dataclass(slots=True)
class Place:
    """Where a request goes, and what it brings there."""

    news: News
    at: Link | None = None
    """The response whose checkpoint it continues; None for a new run."""
    seen: Response | None = None
    """The last one that the chat has seen. It differs if others have continued it since."""
    missed: list[Stored] = field(default_factory=list)
    """What was said meanwhile."""
    conversation: tuple[str, Conversation, bytes] | None = None
    outside: bool = False
    """It does not come from the chat, but from an approver, a withdrawal or a deadline."""
    withdraw: str | None = None
    dormant: dict[str, Waiting] = field(default_factory=dict)
    """Requests of a turn that broke, which it no longer lists. Answering one resumes that turn."""

    def request(self, call_id: str) -> Waiting | None:
        return (self.at.response.request(call_id) if self.at else None) or self.dormant.get(call_id)


def not_allowed(request: Waiting) -> ApiError:
    message = (
        f"This request must be answered by someone with the role {quote(str(request.to))}, "
        "other than the user who began the turn."
    )
    return ApiError("not_allowed", message, param="input")


def locked(running: Response) -> ApiError:
    id = running.id.response
    message = f"The conversation is busy with {id}. Wait for it to end."
    return ApiError("conversation_locked", message, param="conversation", response_id=id)


async def find_conversation(
    replica: Replica, caller: Caller, given: str
) -> tuple[str, Conversation, bytes]:
    """Its name, itself and its stored form. Another user's is one that does not exist."""
    name = ids.of_conversation(given)
    found = await replica.ledger.conversation(caller.tenant, name) if name else None
    if not name or not found or caller.user not in (None, found[0].owner):
        message = f"Conversation {quote(given)} was not found. It may have expired."
        raise ApiError("not_found", message, param="conversation")
    return name, *found


def _added(conversation: Conversation) -> list[Item]:
    """The items that wait for a turn. Their ids are only for listing: they name no reply."""
    removed = set(conversation.removed)
    listed = [item for item in conversation.added if item["id"] not in removed]
    items = parse_items(listed, param="items", max_items=sys.maxsize)
    for item in items:
        item.wire["id"], item.id = item.id, None
    return items


def _pending(link: Link | None) -> set[str]:
    return {request.id for request in link.response.waiting} if link else set()


class Locator:
    def __init__(self, replica: Replica, caller: Caller) -> None:
        self._replica, self._ledger, self._caller = replica, replica.ledger, caller
        self._tenant = caller.tenant

    async def locate(self, create: Create) -> Place:
        history = rounds(create.items)
        if create.conversation is not None:
            return await self._by_conversation(create.conversation, history)
        if create.previous_response_id is not None:
            return await self._by_previous(create.previous_response_id, history)
        return await self._by_history(history)

    def _sees(self, link: Link) -> bool:
        return link.response.visible_to(self._caller)

    def _in_progress(self, response: Response) -> ApiError:
        if not response.visible_to(self._caller):
            return ApiError("response_in_progress", "Another turn is still running. Try again.")
        id = response.id.response
        message = f"Response {id} is still running. Wait for it to end, or cancel it."
        return ApiError("response_in_progress", message, response_id=id)

    async def _by_conversation(self, given: str, history: list[Round]) -> Place:
        name, conversation, _ = found = await find_conversation(self._replica, self._caller, given)
        head = await head_of(self._ledger, self._tenant, name, conversation)
        if head is not None and head.response.running:
            raise locked(head.response)
        new = await self._unheard(history, head) if head else history
        if added := _added(conversation):
            # An answer that was added may have been given otherwise, or withdrawn, since.
            last = await Listing(self._replica, self._tenant, name, conversation).last()
            calls = {item.call_id for item in added if item.kind == "call"}
            calls |= {request.id for request in last.waiting} if last else set()
            added = [item for item in added if item.kind != "output" or item.call_id in calls]
            new = rounds(added + _flat(new))
        place = Place(await self._read(new, head), conversation=found)
        if head is None:
            return place
        await self._arrive(place, head, through_held=True)
        return await self._or_retried(place)

    async def _by_previous(self, given: str, history: list[Round]) -> Place:
        id = ids.of_response(given)
        link = await self._ledger.link(self._tenant, id) if id else None
        if link is not None and self._sees(link) and not link.response.deleted:
            if link.response.running:
                raise self._in_progress(link.response)
            place = Place(await self._read(await self._unheard(history, link), link))
            await self._arrive(place, link)
            return place
        if link is not None and not self._sees(link):
            # An approver may name the customer's response, or a receipt, beside the answer.
            addressed = [link.response.request(str(item.call_id)) for item in history[-1].sent]
            if addressed and all(request and request.to for request in addressed):
                return await self.by_call(read_news(history[-1:]))
        message = f"Previous response {quote(given)} was not found. It may have expired."
        raise ApiError("previous_response_not_found", message, param="previous_response_id")

    async def _by_history(self, history: list[Round]) -> Place:
        for clue, start in clues(history):
            link = await self._named_by(clue)
            if link is not None and link.response.running and isinstance(clue, str):
                link = await self._ended(link.response)
            if link is None:
                continue
            if link.response.running:
                raise self._in_progress(link.response)
            if isinstance(clue, str) and start == len(history) - 1:
                link = await before_retry(self._ledger, link, history[-2], history[-1])
            new = rest(history, start, _pending(link))
            if (reached := await walk(self._ledger, link, new[:-1])) is None:
                continue
            link, passed = reached
            link, new[passed] = await past_silence(self._ledger, link, new[passed])
            place = Place(await self._read(new[passed:], link))
            await self._arrive(place, link, through_held=bool(place.news.answers))
            shown = {item.call_id for item in history[-2].reply}
            return await self._or_retried(place, shown)
        news = await self._read(history, None)
        if not news.answers:
            return Place(news)
        place = await self.by_call(news)
        stray = next((id for id in news.answers if place.request(id) is None), None)
        return await self.by_call(news, stray) if stray else place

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
                if made.response.by is None and not await self._ledger.descends(
                    here, made.response
                ):
                    continue
            return rest(history, start, pending)
        return history

    async def _read(self, new: list[Round], link: Link | None) -> News:
        if any(item.kind == "reference" for each in new for item in each.reply):
            new = rounds(await resolved(self._replica, self._caller, _flat(new)))
        return read_news(new, _pending(link))

    async def _or_retried(self, place: Place, shown: Collection[str | None] = ()) -> Place:
        """Answers that are not pending here may be a retry of those that led here.

        If their calls are `shown` in the last resent reply, they may begin a branch, too.
        """
        answers = place.news.answers
        stray = [call_id for call_id in answers if place.request(call_id) is None]
        if not stray or (len(stray) < len(answers) and stray[0] not in shown):
            return place
        retried = await self.by_call(place.news, stray[0])
        assert place.at is not None and retried.at is not None
        asked = retried.at.response
        may_repeat = (asked.held and retried.at.successor) or stray[0] in shown
        if asked.key != place.at.response.key or not may_repeat:
            raise unknown_call(stray[0])
        if not retried.outside:
            retried.conversation = place.conversation
        return retried

    async def by_call(self, news: News, call_id: str | None = None) -> Place:
        """The last response on its line in which a call (or the first answer's) is pending."""
        call_id = call_id or next(iter(news.answers))
        link = await self._ledger.of_call(self._tenant, call_id)
        if link is not None and link.response.running:
            link = await self._ended(link.response)
        request = link.response.request(call_id) if link else None
        if link is None or request is None or not (self._sees(link) or request.to):
            raise unknown_call(call_id)
        if not (self._sees(link) or request.answerable_by(self._caller)):
            raise not_allowed(request)
        place = Place(
            news, outside=request.to is not None and not (news.messages and self._sees(link))
        )
        await self._arrive(place, link, through_held=True, calls={call_id, *news.answers})
        assert place.at is not None
        # Of a deleted response, all that is left is to say which successor took its one place.
        at = place.at.response
        goes_on = at.in_conversation and request.to is not None  # as its conversation does
        if at.deleted and not (goes_on or (at.held and place.at.successor)):
            raise unknown_call(call_id)
        return place

    async def _arrive(
        self, place: Place, link: Link, *, through_held: bool = False, calls: set[str] | None = None
    ) -> None:
        """Follow what approvers and deadlines have made of a response, up to the last.

        With `through_held`, follow any sole successor. Never pass the one that settled the very
        `calls` that are now answered: it is this request's twin, or its rival.
        """
        place.seen, calls = link.response, calls or set(place.news.answers)
        while (successor := link.successor) and calls.isdisjoint(successor.settles):
            if not (successor.outside or (through_held and link.response.held)):
                break
            id = link.response.id.sibling(successor.id)
            following = await ended(self._replica, self._tenant, id, _PATIENCE)
            if following is None or (
                following.response.deleted
                and not following.successor
                and not following.response.in_conversation
            ):
                break
            if following.response.running:
                raise self._in_progress(following.response)
            link = following
            if successor.outside:
                place.missed += link.response.said()
            else:
                place.seen, place.missed = link.response, []
        place.at = link
        if link.response.broken:
            await self._find_dormant(place, link.response)

    async def _find_dormant(self, place: Place, broken: Response) -> None:
        for call_id in place.news.answers:
            link = await self._ledger.of_call(self._tenant, call_id)
            request = link.response.request(call_id) if link else None
            if link is None or request is None or link.response.key != broken.key:
                return
            spent = link.successor is not None and call_id in link.successor.settles
            if not spent and await self._ledger.descends(broken, link.response):
                place.dormant[call_id] = request

    async def _ended(self, response: Response) -> Link:
        link = await ended(self._replica, self._tenant, response.id, _PATIENCE)
        if link is None or link.response.running:
            raise self._in_progress(response)
        return link


def _flat(history: list[Round]) -> list[Item]:
    return [item for each in history for item in each.sent + each.reply]
