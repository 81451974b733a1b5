"""When deleted items are erased: at once, after each turn that may have freed one, and, in case a
replica dies in between, from an entry in the expiry index.
"""

from __future__ import annotations

from rejoinder.engine import Checkpoint, CheckpointUnreadable
from rejoinder.engine.host import replays

from ...ledger.format import fields, indexes
from ...ledger.format.records import Deletions, Response
from ...ledger.upkeep.deleted_items import Erased, erase_items
from ...ledger.upkeep.erasure import erase_conversation
from ...stores import Key, StoreUnavailable
from ..replica import Replica, log

_SOON = 1
_LATER = 3600


async def finish_erasure(replica: Replica, key: Key) -> None:
    """Erase what can be erased of a conversation's deletions, and come back for the rest."""
    store, janitor, entry = replica.store, replica.janitor, indexes.erasure(key, 0)

    async def read() -> Deletions:
        return Deletions.load(await replica.ledger.field(key, fields.DELETIONS))

    async def unfinished() -> bool:
        deletions = await read()
        return deletions.closing or deletions.unerased

    deletions = await read()
    if deletions.closing:
        return await erase_conversation(store, key)
    erased = await erase_items(store, key, deletions) if deletions.unerased else Erased.ALL
    replica.checkpoints.forget(key)
    if erased is Erased.ALL:
        await janitor.drop(entry, unfinished)
    else:
        later = min(_LATER, replica.settings.retention_seconds / 8)
        await janitor.postpone(
            [entry], store.now() + (_SOON if erased is Erased.NOT_YET else later)
        )


async def try_to_erase(replica: Replica, key: Key) -> None:
    """The deletion itself is stored, and its index entry finishes what cannot be done now."""
    try:
        await finish_erasure(replica, key)
    except (StoreUnavailable, CheckpointUnreadable) as error:
        log.warning("A deleted item is hidden, and will be erased later: %s", error)


async def erase_after_turn(
    replica: Replica, response: Response, checkpoint: Checkpoint, deletions: Deletions
) -> None:
    """Most turns beside a long pause free nothing, as their own checkpoint shows at once."""
    for number, item in enumerate(deletions.items):
        needed = item.position is not None and replays(checkpoint, item.position, number)
        if not (item.erased or needed):
            return await try_to_erase(replica, response.key)
    return None
