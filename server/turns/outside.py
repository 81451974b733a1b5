"""Turns that nobody in the chat began: a withdrawal, and a deadline."""

from __future__ import annotations

from rejoinder.engine import Caller

from ..ledger.reader import Link
from ..protocol.errors import ApiError, quote
from ..protocol.history import News
from ..protocol.parse import Create
from .admission import Application, admit
from .follow import result
from .locate import Locator, Place
from .replica import Replica


def _nothing() -> tuple[Create, News]:
    return Create(None, [], None, None, False, False, True, {}), News({}, [], [], [])


async def withdraw(replica: Replica, caller: Caller, call_id: str) -> None:
    """Withdraw a request, as whoever may answer it or as the person whose turn asked it."""
    create, news = _nothing()
    missing = ApiError("not_found", f"No request {quote(call_id)} is pending.")

    async def locate() -> Place:
        found = await replica.ledger.open_request(caller.tenant, call_id)
        if found is None:
            raise missing
        response, request = found[0].response, found[1]
        is_approver = request.to is not None and request.answerable_by(replica.answerer(caller))
        entitled = is_approver or response.visible_to(caller)
        if not (entitled and replica.auth.may_use(caller, response.agent)):
            raise missing
        place = await Locator(replica, caller).by_call(news, call_id)
        if place.at is None or place.at.successor or not place.at.response.request(call_id):
            raise missing
        place.outside, place.withdraw = True, call_id
        return place

    ticket = await admit(replica, Application(caller, create), locate)
    await result(replica, ticket.response, ticket.turn)


class _Settled(Exception):
    """Somebody else has continued the response meanwhile."""


async def time_out(replica: Replica, link: Link) -> None:
    """Continue a response with nothing but the time, which settles its lapsed requests."""
    create, news = _nothing()
    places = [Place(news, link, link.response, outside=True)]

    async def locate() -> Place:
        if not places:
            raise _Settled
        return places.pop()

    try:
        await admit(replica, Application(None, create), locate)
    except _Settled:
        return
