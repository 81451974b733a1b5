"""The content of a file in a reply, for whoever may read that reply."""

from __future__ import annotations

from rejoinder.engine import Caller, Checkpoint

from ...errors import ApiError, quote
from ...ledger.checkpoints import at_last_commit
from ...ledger.format import ids
from ...ledger.format.annotations import Content, content_of
from ...ledger.format.records import Response
from ..replica import Replica
from ..run import follow
from .responses import may_read


async def content(replica: Replica, caller: Caller, given: str) -> Content:
    """A file that the caller may not have, or whose item was deleted, does not exist."""
    missing = ApiError("not_found", f"File {quote(given)} was not found. It may have expired.")
    if (place := ids.of_file(given)) is None:
        raise missing
    id, position, index = place
    link = await replica.ledger.link(caller.tenant, id)
    if link is None or link.response.deleted or not may_read(caller, link.response):
        raise missing
    response = await follow.so_far(replica, link.response)
    # The transcript holds much that no client was shown, such as a tool's files.
    if not any(
        annotation.get("file_id") == given and id.item("message", n) not in link.deletions.ids
        for n, item in enumerate(response.output)
        for annotation in item.get("annotations", ())
    ):
        raise missing
    transcript = (await _checkpoint(replica, response)).transcript
    parts = transcript[position].content[index:] if position < len(transcript) else ()
    try:
        found = content_of(parts[0]) if parts else None
    except ValueError as error:
        message = f"The workflow made file {quote(given)} of data that cannot be read: {error}"
        raise ApiError("not_found", message) from None
    if found is None:
        raise missing
    return found


async def _checkpoint(replica: Replica, response: Response) -> Checkpoint:
    """A streaming client is told of a file before the turn that made it has ended."""
    ledger = replica.ledger
    if response.running:
        if unfinished := await ledger.unfinished(response.tenant, response.id):
            base = await replica.checkpoints.base(response, await ledger.parent(response))
            return at_last_commit(base.checkpoint, unfinished)
        response = follow.still_kept(await ledger.link(response.tenant, response.id), response.id)
    return await replica.checkpoints.load(response)
