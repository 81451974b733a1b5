"""Which checkpoint a request continues. Nothing is chosen by time or by guess."""

from __future__ import annotations

from dataclasses import dataclass, field

from rejoinder.engine import Caller

from ..ledger import fields
from ..ledger.reader import Link
from ..ledger.records import Conversation, Response, Successor, load
from ..protocol import ids
from ..protocol.errors import ApiError, quote
from ..protocol.history import News, Round, clues, read_news, rounds, sent_digest, unknown_call
from ..protocol.output import Stored
from ..protocol.parse import Create, parse_items
from .follow import ended
from .replica import Replica

_PATIENCE = 60
"""How long a request waits for a turn that is ahead of it on the same line."""
_MOST_CLUES = 16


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


def in_progress(response: Response) -> ApiError:
    id = response.id.response
    message = f"Response {id} is still running. Wait for it to end, or cancel it."
    return ApiError("response_in_progress", message, response_id=id)


class Locator:
    def __init__(self, replica: Replica, caller: Caller) -> None:
        self._replica, self._ledger, self._caller = replica, replica.ledger, caller
        self._tenant = caller.tenant

    async def locate(self, create: Create) -> Place:
        if create.conversation is not None:
            return await self._by_conversation(create, create.conversation)
        history = rounds(create.items)
        if create.previous_response_id is not None:
            return await self._by_previous(create.previous_response_id, history)
        return await self._by_history(history)

    def _sees(self, link: Link | None) -> bool:
        return link is not None and link.response.visible_to(self._caller)

    async def _by_conversation(self, create: Create, given: str) -> Place:
        name = ids.of_conversation(given)
        found = await self._ledger.conversation(self._tenant, name) if name else None
        if not name or not found or self._caller.user not in (None, found[0].owner):
            message = f"Conversation {quote(given)} was not found."
            raise ApiError("not_found", message, param="conversation")
        conversation = found[0]
        added = parse_items(conversation.added, param="items", max_items=len(conversation.added))
        place = Place(read_news(rounds(added + create.items), name))
        place.conversation = name, *found
        head = conversation.head and await self._ledger.link(
            self._tenant, ids.Id(name, conversation.head)
        )
        if head and head.response.running:
            raise ApiError(
                "conversation_locked",
                f"The conversation is busy with {head.response.id.response}. Wait for it to end.",
                param="conversation",
                response_id=head.response.id.response,
            )
        if head:
            await self._arrive(place, head, through_held=True)
        return await self._or_by_call(place)

    async def _by_previous(self, given: str, history: list[Round]) -> Place:
        id = ids.of_response(given)
        link = await self._ledger.link(self._tenant, id) if id else None
        if link is not None and self._sees(link) and not link.response.deleted:
            if link.response.running:
                raise in_progress(link.response)
            place = Place(read_news(history, link.response.id.conversation))
            await self._arrive(place, link)
            return place
        if link is not None and not self._sees(link):
            # An approver may name the customer's response, or a receipt, beside the answer.
            news = read_news(history[-1:], link.response.id.conversation)
            addressed = [link.response.request(call_id) for call_id in news.answers]
            if addressed and all(request and request.to for request in addressed):
                return await self.by_call(news)
        message = f"Previous response {quote(given)} was not found. It may have expired."
        raise ApiError("previous_response_not_found", message, param="previous_response_id")

    async def _by_history(self, history: list[Round]) -> Place:
        tries = 0
        for index in reversed(range(len(history) - 1)):
            for clue in clues(history[index].reply):
                if (tries := tries + 1) > _MOST_CLUES:
                    break
                if isinstance(clue, str):
                    link = await self._ledger.of_call(self._tenant, clue)
                else:
                    link = await self._ledger.link(self._tenant, clue)
                if link is not None and self._sees(link) and not link.response.deleted:
                    return await self._from_reply(link, history, index + 1, isinstance(clue, str))
        news = read_news(history, None)
        return await self.by_call(news) if news.answers else Place(news)

    async def _from_reply(
        self, link: Link, history: list[Round], start: int, by_call: bool
    ) -> Place:
        """Go on from the response that made a resent reply, past the turns that came after it."""
        if link.response.running:
            link = await self._ended(link.response) if by_call else link
            if link.response.running:
                raise in_progress(link.response)
        while start < len(history) - 1 and (child := await self._child(link, history[start])):
            link, start = child, start + 1
        new = history[start:]
        # Some clients put each output straight after its call, and so some before the last reply.
        waiting = {request.id for request in link.response.waiting}
        earlier = [
            item
            for each in history[:start]
            for item in each.sent
            if item.call_id in waiting and all(item.call_id != o.call_id for o in new[-1].sent)
        ]
        if any(item.kind == "output" for item in new[-1].sent):
            new = [
                *new[:-1],
                Round([*{item.call_id: item for item in earlier}.values(), *new[-1].sent]),
            ]
        place = Place(read_news(new, link.response.id.conversation))
        await self._arrive(place, link, through_held=bool(place.news.answers))
        return await self._or_by_call(place)

    async def _child(self, link: Link, resent: Round) -> Link | None:
        """The response that this input made of `link`, or of what others have since made of it."""
        sent, id = sent_digest(resent.sent), link.response.id
        while (first := link.successor) is not None:
            name = f"{fields.BRANCH}{link.response.id.own}:{sent}"
            later = await self._ledger.field(self._tenant, id.conversation, name)
            made = [load(Successor, later)] if later else []
            made += [first] if first.sent == sent else []
            found = [await self._ledger.link(self._tenant, id.sibling(each.id)) for each in made]
            children = [await self._resumed(child) for child in found if child is not None]
            if children := [
                c for c in children if not c.response.running and not c.response.deleted
            ]:
                # Regenerating makes several from one input; the reply says which one was kept.
                return next((c for c in children if _says(c.response, resent)), children[0])
            following = await self._ledger.link(self._tenant, id.sibling(first.id))
            if not first.outside or following is None:
                break
            link = following
        return None

    async def _resumed(self, link: Link) -> Link:
        """A response that broke, or else the one that resumed it."""
        while link.response.broken and link.successor and link.successor.sent == sent_digest(()):
            id = link.response.id.sibling(link.successor.id)
            if (following := await self._ledger.link(self._tenant, id)) is None:
                break
            link = following
        return link

    async def _or_by_call(self, place: Place) -> Place:
        """Answers that are not pending here may be a retry of those that led here."""
        at, answers = place.at, place.news.answers
        if not answers or (at is not None and any(at.response.request(id) for id in answers)):
            return place
        retried = await self.by_call(place.news)
        if retried.at is None or retried.at.successor is None or not retried.at.response.held:
            raise unknown_call(next(iter(answers)))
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
        place = Place(
            news, outside=request.to is not None and not (news.messages and self._sees(link))
        )
        await self._arrive(place, link, through_held=True, calls={call_id, *news.answers})
        if place.at is None or (place.at.response.deleted and place.at.successor is None):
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
                raise in_progress(following.response)
            link = following
            if successor.outside:
                place.missed += link.response.said()
            else:
                place.seen, place.missed = link.response, []
        place.at = link

    async def _ended(self, response: Response) -> Link:
        link = await ended(self._replica, self._tenant, response.id, _PATIENCE)
        if link is None or link.response.running:
            raise in_progress(response)
        return link


def _says(response: Response, resent: Round) -> bool:
    said = [item.get("text", "") for item in response.output if item["type"] == "message"]
    heard = [item.message.text for item in resent.reply if item.message is not None]
    return "".join("".join(said).split()) == "".join("".join(heard).split())
