"""The branches of one conversation: each way from its start to a response that nothing follows."""

from __future__ import annotations

import asyncio
from collections import Counter
from dataclasses import dataclass

from rejoinder.engine import Caller

from ...ledger.chats import Chats, title_of
from ...ledger.format.traces import render_trace
from ...ledger.reader import Ledger, Link, StoredConversation, check_step
from ..history.rounds import outcome_of
from ..replica import Replica
from .responses import may_read

_AT_A_TIME = 64
"""Responses read at once. Other requests get their turn between batches."""


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    """A response that the caller is shown."""

    link: Link
    above: Node | None
    """The nearest one before it that is shown too."""
    settled: dict[str, str]
    """By id, how it settled each of the waits that its parent had."""

    def path(self) -> list[Node]:
        """From the conversation's start to this one."""
        nodes = [self]
        while above := nodes[-1].above:
            nodes.append(above)
        return nodes[::-1]


@dataclass(frozen=True, slots=True)
class Branch:
    end: Node
    parting: Node
    """Where it last parted from another branch, or else its start."""


async def branches_of(
    replica: Replica, caller: Caller, conversation: StoredConversation
) -> list[Branch]:
    """The one on which the client last spoke comes first, and then the latest.

    It reads every response of the conversation, so it suits one chat and not a list of them.
    """
    nodes = await _tree(replica.ledger, caller, await _links(replica, conversation))
    children = Counter(node.above for node in nodes)
    partings: dict[Node, Node] = {}
    for node in nodes:
        partings[node] = partings[node.above] if node.above and children[node.above] == 1 else node
    chat = await Chats(replica.store).read(conversation.key, with_title=False)
    last = chat.last.id if chat and chat.last else None

    def lateness(branch: Branch) -> tuple[object, ...]:
        response = branch.end.link.response
        return response.id == last, response.listed_at, response.id

    ends = [Branch(node, partings[node]) for node in nodes if not children[node]]
    return sorted(ends, key=lateness, reverse=True)


async def title(replica: Replica, branch: Branch) -> str | None:
    """The start of the message with which it parted."""
    link = branch.parting.link
    return title_of(await replica.ledger.input_items(link.response), link.deletions.ids)


async def _links(replica: Replica, conversation: StoredConversation) -> dict[str, Link]:
    ledger, key = replica.ledger, conversation.key
    ids = await ledger.response_ids(key)
    links: list[Link | None] = []
    for start in range(0, len(ids), _AT_A_TIME):
        batch = ids[start : start + _AT_A_TIME]
        links += await asyncio.gather(*(ledger.link(key.tenant, id) for id in batch))
    return {link.response.id.own: link for link in links if link}


async def _tree(ledger: Ledger, caller: Caller, links: dict[str, Link]) -> list[Node]:
    """Each node comes after the one above it."""
    nodes: list[Node] = []
    nearest: dict[str | None, Node | None] = {}  # For a response: its node, or the one above it.
    for link in sorted(links.values(), key=lambda link: link.response.depth):
        response = link.response
        if parent := links.get(response.parent or ""):
            check_step(response, parent.response, -1)
        node = nearest.get(response.parent)
        if not response.deleted and may_read(caller, response):
            nodes.append(node := Node(link, node, await _settled(ledger, link, parent)))
        nearest[response.id.own] = node
    return nodes


async def _settled(ledger: Ledger, link: Link, parent: Link | None) -> dict[str, str]:
    response, successor = link.response, parent.successor if parent else None
    if parent is None or successor is None or successor.id != response.id.own:
        return {}
    settled = {id: outcome_of(successor, id) or "withdrawn" for id in successor.settles}
    if response.unattended:  # It takes an event after its admission, so only its trace tells.
        for row in render_trace(response, await ledger.trace(response)):
            if row["type"] == "answer" and parent.response.request(row["call_id"]):
                settled[row["call_id"]] = row["outcome"]
    return settled
