"""Messages for a response that is still running.

    steer ──▶ queued with the response ──▶ it ends ──┬─▶ a successor begins with them, by itself
                                                     └─▶ it waits for a tool's output or an answer

Whichever request continues the response begins with its queue (targets.py), so the messages are
never lost, and never answer a once-only request. An agent ends its response at its next round to
make way for them (turn.py). Any other workflow runs on to its end.

Whoever queued them starts the successor. If their replica dies, an index entry has another do so.
"""

from __future__ import annotations

from contextlib import suppress

from rejoinder.engine.host import Refusal

from ...errors import ApiError
from ...ledger.format import ids, indexes
from ...ledger.format.ids import Id
from ...ledger.format.items import Item, OutputItem
from ...ledger.format.records import Response
from ...ledger.steering import Queue, remove_entries, replace_queue
from ...stores import StoreUnavailable
from .. import refusals
from ..admit.admission import Ticket, admit
from ..replica import Replica, log
from ..request import Cause, Steered, TurnRequest
from ..run import follow

MOST_STEERS = 16
_MOST_TRIES = 100


async def steer(replica: Replica, response: Response, items: list[Item]) -> str:
    """Queue messages for a running response, and return the id of this submission."""
    if not response.store or response.in_conversation or response.from_outside:
        raise ApiError(
            "steering_not_supported",
            "A response cannot be steered if it is in a conversation object, if its own chat did "
            "not begin it, or, over HTTP, if it is not stored. Send the message once it has ended.",
        )
    id = new_id()
    for _ in range(_MOST_TRIES):
        link = await replica.ledger.link(response.tenant, response.id)
        if link is None or not link.response.running:
            raise has_ended(link.response.status if link else "deleted")
        queue = Queue(link.steering)
        check_room(replica, len(queue.entries), len(new := queue.with_entry(id, items)))
        if await replace_queue(replica.store, replica.settings, response, queue, new):
            return id
    raise refusals.keeps_changing()


def new_id() -> str:
    return f"steer_{ids.mint()}"


def check_room(replica: Replica, queued: int, size: int) -> None:
    """Refuse one more steer after `queued` others. `size` is the bytes of all, with the new one."""
    limit = replica.settings.max_body_bytes
    if queued >= MOST_STEERS or size > limit:
        message = f"A response takes {MOST_STEERS} steers, of {limit:,} bytes in all."
        raise ApiError("too_many_pending_steers", message)


def has_ended(status: str) -> ApiError:
    code = "response_already_completed" if status == "completed" else "response_not_active"
    return ApiError(code, f"This response is {status}. Send the message as the next turn.")


async def take_back(replica: Replica, response: Response, steers: list[str]) -> None:
    """Remove submissions that are being returned to their client, which may send them anew."""
    if (link := await replica.ledger.link(response.tenant, response.id)) is not None:
        await remove_entries(replica.store, response, Queue(link.steering), steers)


def required_calls(response: Response) -> list[OutputItem]:
    """The calls that its client must answer first. A handoff's turn takes any message."""
    shown = ((i, response.request(i.get("call_id") or i.get("id", ""))) for i in response.output)
    return [
        item
        for item, request in shown
        if request and (request.is_client_tool or not (request.repeatable and request.takes_text))
    ]


async def successor(replica: Replica, tenant: str, id: Id, *, stream: bool) -> Ticket | None:
    """The response that takes up an ended one's queue, begun here unless another has done so."""
    while True:
        link = await replica.ledger.link(tenant, id)
        if link is None or link.steering is None:
            return None
        ended = link.response
        if ended.broken or ended.deleted or required_calls(ended):
            return None
        if link.successor is not None:
            made = None if link.successor.outside else await replica.ledger.next(link)
            return Ticket(made.response) if made else None
        request = TurnRequest(Cause.CHAT, ended.audience, Steered(id), ended.model)
        request.options, request.manner = ended.options, ended.manner
        request.stream, request.background = stream, not stream
        try:
            return await admit(replica, request)
        except ApiError as error:
            if error.code != "already_continued":
                raise


async def see_through(replica: Replica, response: Response) -> None:
    """Begin the successor as soon as the response ends. What fails here is left to the sweeper."""
    with suppress(follow.ReplicaLeaving, StoreUnavailable):
        await follow.ended(replica, response.tenant, response.id)
        if await attend(replica, response.tenant, response.id):
            replica.janitor.discard([indexes.steering(response, 0)])


async def attend(replica: Replica, tenant: str, id: Id) -> bool:
    """Begin a response's successor if that is due. False if there may be more to do later."""
    if await replica.ledger.is_running(tenant, id):
        return False
    try:
        await successor(replica, tenant, id, stream=False)
    except (ApiError, Refusal) as error:
        if isinstance(error, ApiError) and error.status in (429, 503):
            return False
        about = {"response_id": id.response, "tenant": tenant}
        log.warning(
            "Steering waits for the next request, as it was refused: %s", error, extra=about
        )
    return True
