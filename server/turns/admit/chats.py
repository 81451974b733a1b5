"""Finding the run of a client that resends only text, or that only names its chat.

The first of these that leads anywhere decides:

1. The last id or `[ref …]` of ours in the history. Only this shows that the sender has seen a
   once-only request, so only then can a message answer one.
2. The digest of the whole history. It is scoped to the chat's name if there is one, and otherwise
   to the user. A key with no user may be many people, so for it there is no such match unnamed.
3. The head of the named chat.
4. A new run, which takes the history as its transcript.
"""

from __future__ import annotations

from rejoinder.engine import Caller

from ...ledger import directory
from ...ledger.format.records import CHAT
from ...stores import Key
from ..history import digests
from ..history.rounds import Round, rounds
from ..place import Place
from ..replica import Replica
from ..request import TurnRequest
from .locate import Locator


async def locate_chat(
    replica: Replica, locator: Locator, request: TurnRequest, name: str | None
) -> Place:
    history, caller = rounds(request.items), request.caller
    agent = _agent(replica, request)
    is_one_person = caller.user is not None or not replica.access.enabled
    if agent is None or (name is None and not (request.resends_text and is_one_person)):
        return await locator.by_ids(history) or await locator.anew(history)

    head = None
    if name is not None:
        key = Key(caller.tenant, directory.named_conversation(caller, agent, name))
        head = await directory.read_head(replica.store, key)
    scope = [caller.user, agent, name]
    answered, whole = digests.of_history(scope, history)
    place = await locator.by_ids(history)
    if place is None and answered is not None:
        filed = await directory.find_history(replica.store, caller.tenant, answered)
        place = await locator.after(filed, history[-1])
    if place is None and len(history) == 1:
        place = await _after_silent_start(replica, locator, caller, scope, history[0])
    if place is None and head is not None:
        place = await locator.after(head.id, history[-1])
    place = place or await locator.anew(history)

    if not place.outside:
        place.history = whole
        if head and request.store and (place.parent is None or place.parent.key == head.key):
            place.head = head
    return place


async def _after_silent_start(
    replica: Replica, locator: Locator, caller: Caller, scope: object, only: Round
) -> Place | None:
    """After the run that all but the last of these messages began, if it waited without a word.

    Some clients drop an empty reply, so their next request looks like a first one. As a new run
    it would do the work of the waiting one a second time.
    """
    earlier, new = only.sent[:-1], only.sent[-1:]
    if not any(item.message and item.message.role == "user" for item in earlier):
        return None
    digest = digests.of_silence(scope, earlier)
    filed = await directory.find_history(replica.store, caller.tenant, digest)
    link = await replica.ledger.link(caller.tenant, filed) if filed else None
    return await locator.after(filed, Round(new)) if link and link.response.waiting else None


def _agent(replica: Replica, request: TurnRequest) -> str | None:
    if request.model is not None:
        return request.model.removesuffix(CHAT)
    served = replica.served_to(request.caller)
    return served[0].name if len(served) == 1 else None
