"""What goes into the lists of chats, of unfinished responses and of settled requests, and when.

Entries travel with the writes that a turn makes anyway. As in every index, an entry is only a
reason to look at the record. It is removed after the turn that outdates it, when a reader finds it
stale, when its conversation is erased, or at the latest when that has expired.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ..stores import Key
from .failures import fate_of
from .format import ids
from .format.fields import CHATS, FAILED, RUNNING, SETTLED, WAITING
from .format.indexes import Listed
from .format.records import Response, Successor
from .reader import Ledger, Link


def chat(key: Key, agent: str | None, owner: str | None) -> Listed:
    return Listed(CHATS, key.tenant, f"conv_{key.name}", agent, owner)


def run(list_name: str, response: Response) -> Listed:
    return Listed(list_name, response.tenant, response.id.response, response.agent, response.owner)


def list_of(response: Response) -> str | None:
    """The list that a response belongs in until something continues it."""
    if not response.store or response.deleted:
        return None
    if response.running:
        return RUNNING
    if response.status == "failed":
        return FAILED
    return WAITING if response.waiting else None


async def current_list(ledger: Ledger, link: Link) -> str | None:
    """The list that a response is in now."""
    name = None if link.deletions.closing else list_of(link.response)
    if name == FAILED:
        return name if (await fate_of(ledger, link)).is_open else None
    return None if name == WAITING and link.successor is not None else name


def decisions(response: Response, parent: Response, successor: Successor) -> Iterator[Listed]:
    """The once-only requests that the maker of a response answered or withdrew with it."""
    if response.store and not response.unattended:
        decided = [id for id in successor.settles if successor.unanswered.get(id) != "timed_out"]
        yield from _settled(response, parent, decided)


def _settled(response: Response, parent: Response, call_ids: Iterable[str]) -> Iterator[Listed]:
    # An approver who loses the race to answer has written an entry too. So each entry names its
    # response, and the loser's leads nowhere.
    for call_id in call_ids:
        if (request := parent.request(call_id)) and request.is_request and not request.repeatable:
            member = settled_member(call_id, response.id.own)
            yield Listed(SETTLED, response.tenant, member, response.agent, response.maker)


def settled_member(call_id: str, response: str) -> str:
    return f"{call_id}:{response}"


def read_settled(member: str) -> tuple[str, ids.Id]:
    """The call id, and the response that settled it."""
    call_id, _, own = member.partition(":")
    return call_id, ids.Id(call_id.removeprefix("call_")[:24], own)


def all_of(response: Response, parent: Response | None) -> Iterator[Listed]:
    """Every entry that a response can have had, for removing them."""
    yield run(RUNNING, response)
    if response.status == "failed" or response.waiting:
        yield run(FAILED if response.status == "failed" else WAITING, response)
    if parent is not None and response.first_child:
        gone = (each.id for each in parent.waiting if not response.request(each.id))
        yield from _settled(response, parent, gone)


async def is_needed(ledger: Ledger, list_name: str, tenant: str, member: str) -> bool:
    """Whether an entry stands for something, or may yet when a running turn ends."""
    if list_name == CHATS:
        return await ledger.is_conversation(Key(tenant, member.removeprefix("conv_")))
    id = read_settled(member)[1] if list_name == SETTLED else ids.of_response(member)
    if (link := await ledger.link(tenant, id) if id else None) is None:
        return False
    if list_name == SETTLED:
        return not link.response.deleted
    return await current_list(ledger, link) in (list_name, RUNNING)
