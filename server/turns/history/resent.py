"""Following a resent history past its last id of ours, through the turns that came after it.

Many clients resend only text. From the last response that they do name, each later round of their
history leads to the child that the same input made. If that input made several, because the user
regenerated, the resent reply says which one they kept.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence
from itertools import accumulate

from ...ledger.format.ids import Id, of_item
from ...ledger.format.records import Response
from ...ledger.format.sealing import digest
from ...ledger.reader import Ledger, Link
from .rounds import NOTHING, Round, sent_digest

_MOST_SEAMS = 16
_MOST_ROUNDS_AT_ONCE = 16
_MOST_STEPS_BACK = 32
_MOST_SHORTCUTS = 8192

Reached = tuple[Link, list[Round]]
"""The last response that a history names, and the rounds that are new after it."""


class Resent:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._shortcuts: OrderedDict[str, Id] = OrderedDict()
        """Where recent walks ended, by a digest of their start and of all that they passed.

        A client that resends no ids would otherwise cost a few reads for each turn that it has had.
        """

    async def follow(self, link: Link, rounds: list[Round]) -> Reached | None:
        """Where the rounds that come after a response lead. The last of them has no reply."""
        if (walked := await self._walk(link, rounds[:-1])) is None:
            return None
        link, passed = walked
        link, first = await self.past_silence(link, rounds[passed])
        return link, [first, *rounds[passed + 1 :]]

    async def follow_from_call(
        self, listed: Link, shown: Round, rounds: list[Round]
    ) -> Reached | None:
        """The same for the rounds after one that has `shown` a call, which is `listed` last here.

        A reply leaves a call out if it broke, or if the call's turn had. So some of the rounds may
        have led to `listed`, and must not be heard a second time.
        """
        may_be_later = len(rounds) > 1 or listed.response.broken
        start = await self._showing(listed, shown) if may_be_later else None
        if start and start is not listed and (reached := await self.follow(start, rounds)):
            link, rounds = reached
            if not await self._falls_short(link, rounds, listed.response):
                return reached
        return await self.follow(listed, rounds)

    async def _showing(self, link: Link, shown: Round) -> Link | None:
        """Of a response and its nearest ancestors, the one whose reply this round has."""
        for _ in range(0 if link.response.deleted else _MOST_STEPS_BACK):
            if shows(link.response, shown):
                return link
            if (parent := await self._ledger.parent(link.response)) is None:
                break
            link = parent
        return None

    async def _falls_short(self, link: Link, new: list[Round], listed: Response) -> bool:
        """Whether a history turns off before `listed`, other than to send its input again."""
        first = link.successor
        if first is None or link.response.depth >= listed.depth:
            return False
        if first.outside and listed.from_outside:
            return False  # locating follows such turns by itself, and tells the chat what they said
        retried = await self._child(link, _sent(new), new[0]) if len(new) == 1 else None
        if retried is not None and retried.response.id == listed.id:
            return False
        return await self._ledger.descends(listed, link.response)

    async def _walk(self, link: Link, rounds: Sequence[Round]) -> tuple[Link, int] | None:
        """The last response that these rounds made of `link`, and how many of them led to it.

        A deleted response is passed through but never stopped at, so there may be none.
        """
        shortcuts, done = self._shortcuts, 0
        steps = ((sent_digest(each.sent), _heard(each)) for each in rounds)
        names = list(accumulate(steps, digest, initial=link.response.id.response))
        known = next((n for n in reversed(range(len(names))) if names[n] in shortcuts), 0)
        if known:
            shortcut = await self._ledger.link(link.response.tenant, shortcuts[names[known]])
            if shortcut is not None and not shortcut.response.deleted:
                link, done = shortcut, known
        reached = None if link.response.deleted else (link, done)
        while done < len(rounds):
            start, current = await self.past_silence(link, rounds[done])
            ahead = [current, *rounds[done + 1 : done + _MOST_ROUNDS_AT_ONCE]]
            if (turn := await self._next_turn(start, ahead)) is None:
                break
            link, done = turn[0], done + turn[1]
            reached = reached if link.response.deleted else (link, done)
        if reached is not None and reached[1] > known:
            shortcuts.pop(names[known], None)
            shortcuts[names[reached[1]]] = reached[0].response.id
            if len(shortcuts) > _MOST_SHORTCUTS:
                shortcuts.popitem(last=False)
        return reached

    async def past_silence(self, link: Link, current: Round) -> tuple[Link, Round]:
        """A response that broke or said nothing leaves no reply, so its input runs into the next.

        Returns the last such response that the round's input begins with, and the round's rest.
        """
        while link.successor is not None:
            for seam in _seams(current):
                before = current.sent[:seam]
                child = await self._child(link, sent_digest(before), Round(before))
                if child is not None and _is_passed(link, child.response):
                    link, current = child, Round(current.sent[seam:], current.reply)
                    break
            else:
                break
        return link, current

    async def before_retry(self, link: Link, last: Round, new: Round) -> Link:
        """The response that the `last` round shows, if the `new` one has been sent to it before.

        A call id leads to the last response that lists the call. For a retried request that is its
        own result, which the client never got.
        """
        made = link.response
        ends = [len(new.sent), *(_seams(new) if made.broken else ())]
        sent = {sent_digest(new.sent[:n]) for n in ends}
        while made.previous is not None and not shows(made, last):
            seen = await self._ledger.sibling(made, made.previous)
            parent = await self._ledger.parent(made)
            if seen is None or parent is None or parent.successor is None:
                break
            if parent.successor.sent in sent and shows(seen.response, last):
                return seen
            if parent.successor.sent != NOTHING:  # only a resumed failure may lie between
                break
            made = parent.response
        return link

    async def _next_turn(self, link: Link, ahead: list[Round]) -> tuple[Link, int] | None:
        """The child that the first of these rounds made, and how many of them it took in.

        That is more than one if its request brought rounds that the client had with another model.
        """
        for count in range(1, len(ahead) + 1) if link.successor else ():
            if child := await self._child(link, _sent(ahead[:count]), ahead[count - 1]):
                return child, count
        return None

    async def _child(self, link: Link, sent: str, current: Round) -> Link | None:
        """The response that this input made of `link`, or of what others have since made of it."""
        while (first := link.successor) is not None:
            if children := await self._children(link, sent, digest(_heard(current))):
                heard = _heard(current)
                return min(children, key=lambda c: (_said(c.response) != heard, c.response.deleted))
            if not first.outside or (following := await self._ledger.next(link)) is None:
                break
            link = following
        return None

    async def _children(self, link: Link, sent: str, heard: str) -> list[Link]:
        """Of the responses that this input made: the one with this reply, the last, the first."""
        ledger, found = self._ledger, []
        if later := await ledger.later_child(link.response, sent):
            found.append(await ledger.child_that_said(link.response, sent, heard))
        for successor in (later, link.successor):
            if successor is not None and successor.sent == sent:
                found.append(await self._or_its_resumption(await ledger.next(link, successor)))
        return [child for child in found if child is not None and not child.response.running]

    async def _or_its_resumption(self, link: Link | None) -> Link | None:
        """What a client resends of a response that broke may be the one that resumed it."""
        while link and link.response.broken and (successor := link.successor):
            if successor.sent != NOTHING or successor.outside:
                break
            link = await self._ledger.next(link)
        return link


def _is_passed(parent: Link, child: Response) -> bool:
    """Whether a history goes on from a child that left no reply, rather than send its input again.

    It must if the parent can have no other child, or if the child still waits: a second run of
    that input would wait beside the first, and then do its work again.
    """
    if child.broken:
        return parent.spent
    return not child.output and (parent.spent or bool(child.waiting))


def shows(response: Response, resent: Round) -> bool:
    """Whether the reply of a resent round is this response's, by its content or by reference."""
    if any(item.kind == "reference" and of_item(item.id) == response.id for item in resent.reply):
        return True
    calls = {item["call_id"] for item in response.output if "call_id" in item}
    heard = {item.call_id for item in resent.reply if item.call_id}
    return calls == heard and _said(response) == _heard(resent)


def reply_digest(response: Response) -> str:
    return digest(_said(response))


def _sent(rounds: Sequence[Round]) -> str:
    return sent_digest(item for each in rounds for item in each.sent)


def _seams(current: Round) -> list[int]:
    """Where, in a round's input, one request may have ended and the next begun."""
    return [n for n, item in enumerate(current.sent) if n and item.kind != "output"][:_MOST_SEAMS]


def _said(response: Response) -> str:
    return _joined([item.get("text", "") for item in response.output if item["type"] == "message"])


def _heard(resent: Round) -> str:
    return _joined([item.message.text for item in resent.reply if item.message is not None])


def _joined(texts: list[str]) -> str:
    """Clients join and trim a reply's messages, each in its own way."""
    return "".join("".join(texts).split())
