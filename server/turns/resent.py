"""Following a resent history past its last id of ours, through the turns that came after it."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from ..ledger import fields
from ..ledger.reader import Ledger, Link
from ..ledger.records import Response, Successor, dump, load
from ..protocol.history import Round, digest, sent_digest
from ..protocol.ids import Id
from ..stores import Expect, Store, Write

NOTHING = sent_digest(())
"""The digest of an empty input."""

_MOST_SEAMS = 16
_MOST_SHORTCUTS = 8192
_shortcuts: OrderedDict[str, Id] = OrderedDict()
"""Where recent walks ended, by a digest of their start and of all that they passed.

A client that resends no ids would otherwise cost a few reads for every turn that it has had.
"""


async def walk(ledger: Ledger, link: Link, turns: Sequence[Round]) -> tuple[Link, int] | None:
    """The last response that these turns made of `link`, and how many of them led to it.

    A deleted response is passed through but never stopped at, so there may be none.
    """
    tenant, done = link.response.tenant, 0
    sent = [sent_digest(turn.sent) for turn in turns]
    steps = zip(sent, map(_heard, turns), strict=True)
    names = list(accumulate(steps, digest, initial=link.response.id.response))
    known = next((n for n in reversed(range(len(names))) if names[n] in _shortcuts), 0)
    shortcut = await ledger.link(tenant, _shortcuts[names[known]]) if known else None
    if shortcut is not None and not shortcut.response.deleted:
        link, done = shortcut, known
    reached = None if link.response.deleted else (link, done)
    while done < len(turns):
        start, turn = await past_silence(ledger, link, turns[done])
        own = sent[done] if start is link else sent_digest(turn.sent)
        if (child := await _child(ledger, start, own, turn)) is None:
            break
        link, done = child, done + 1
        reached = reached if link.response.deleted else (link, done)
    if reached is not None and reached[1] > known:
        _shortcuts.pop(names[known], None)
        _shortcuts[names[reached[1]]] = reached[0].response.id
        if len(_shortcuts) > _MOST_SHORTCUTS:
            _shortcuts.popitem(last=False)
    return reached


async def past_silence(ledger: Ledger, link: Link, turn: Round) -> tuple[Link, Round]:
    """A response that broke or said nothing leaves no reply, so its input runs into the next."""
    while link.response.held and link.successor is not None:
        for n in _seams(turn):
            child = await _child(ledger, link, sent_digest(turn.sent[:n]), Round(turn.sent[:n]))
            if child is not None and (child.response.broken or not child.response.output):
                link, turn = child, Round(turn.sent[n:], turn.reply)
                break
        else:
            break
    return link, turn


def _seams(turn: Round) -> list[int]:
    return [n for n, item in enumerate(turn.sent) if n and item.kind != "output"][:_MOST_SEAMS]


async def before_retry(ledger: Ledger, link: Link, reply: Round, new: Round) -> Link:
    """A call id leads past the reply that showed it, if this very request has been sent before."""
    made = link.response
    ends = [len(new.sent), *(_seams(new) if made.broken else ())]
    sent = {sent_digest(new.sent[:n]) for n in ends}
    while made.previous is not None and not _shows(made, reply):
        seen = await ledger.link(made.tenant, made.id.sibling(made.previous))
        parent = await ledger.link(made.tenant, made.id.sibling(str(made.parent)))
        if seen is None or parent is None or parent.successor is None:
            break
        if parent.successor.sent in sent and _shows(seen.response, reply):
            return seen
        if parent.successor.sent != NOTHING:  # only a resumed failure lies between
            break
        made = parent.response
    return link


def _shows(response: Response, turn: Round) -> bool:
    calls = {item["call_id"] for item in response.output if "call_id" in item}
    heard = {item.call_id for item in turn.reply if item.call_id}
    return calls == heard and _said(response) == _heard(turn)


def branch_field(parent: str, sent: str) -> str:
    return f"{fields.BRANCH}{parent}:{sent}"


async def note_spelling(store: Store, parent: Response, successor: Successor, sent: str) -> None:
    """A retry that was spelt otherwise may be the one that its client keeps and resends."""
    write = Write(
        expect={fields.RESPONSE + parent.id.own: Expect.PRESENT},
        put={branch_field(parent.id.own, sent): dump(replace(successor, sent=sent))},
    )
    await store.write(parent.key, write)


async def later_child(ledger: Ledger, parent: Response, sent: str) -> Successor | None:
    """The last response that this input made of `parent`, other than its first successor."""
    name = branch_field(parent.id.own, sent)
    stored = await ledger.field(parent.tenant, parent.id.conversation, name)
    return load(Successor, stored) if stored else None


async def _child(ledger: Ledger, link: Link, sent: str, turn: Round) -> Link | None:
    """The response that this input made of `link`, or of what others have since made of it."""
    while (first := link.successor) is not None:
        children = []
        for made in (await later_child(ledger, link.response, sent), first):
            child = await _follow(ledger, link, made) if made and made.sent == sent else None
            # What a client resends of a response that broke may be the one that resumed it.
            while child and child.response.broken and child.successor:
                if child.successor.sent != NOTHING or child.successor.outside:
                    break
                child = await _follow(ledger, child, child.successor)
            if child is not None and not child.response.running:
                children.append(child)
        if children:
            # Regenerating makes several from one input; the reply says which one was kept.
            heard = _heard(turn)
            return min(children, key=lambda c: (_said(c.response) != heard, c.response.deleted))
        following = await _follow(ledger, link, first) if first.outside else None
        if following is None:
            break
        link = following
    return None


async def _follow(ledger: Ledger, link: Link, successor: Successor) -> Link | None:
    return await ledger.link(link.response.tenant, link.response.id.sibling(successor.id))


def _said(response: Response) -> str:
    return _joined([item.get("text", "") for item in response.output if item["type"] == "message"])


def _heard(turn: Round) -> str:
    return _joined([item.message.text for item in turn.reply if item.message is not None])


def _joined(texts: list[str]) -> str:
    """Clients join and trim a reply's messages, each in its own way."""
    return "".join("".join(texts).split())
