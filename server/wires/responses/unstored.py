"""The responses with `store: false` that one socket can still continue.

Nothing of them is in the store, so the socket keeps their items. Continuing one is the same as
resending its history over HTTP: a new run, with the transcript but without the workflow's state.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from orjson import dumps

from ...errors import ApiError
from ...ledger.format.items import Item, from_listed
from ...ledger.format.records import Response
from ...settings import Settings
from ...turns.request import AfterResponse, Target, TurnRequest

_MOST_KEPT = 16


@dataclass(slots=True)
class _Kept:
    start: Target
    """Where the items go: after a stored response, or wherever they lead."""
    model: str
    items: list[Item]
    size: int
    steers: list[Item] = field(default_factory=list)
    """Messages that came while it ran. Whichever request continues it begins with them."""
    steers_size: int = 0


class Unstored:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._kept: dict[str, _Kept] = {}

    def resolve(self, request: TurnRequest) -> int:
        """If the request continues one of these, put its history first, and return its bytes."""
        target = request.target
        if not isinstance(target, AfterResponse) or (kept := self._kept.get(target.id)) is None:
            return 0
        request.target, request.model = kept.start, request.model or kept.model
        request.items = [*kept.items, *kept.steers, *request.items]
        request.echo["previous_response_id"] = target.id
        if len(request.items) > (limit := self._settings.max_items):
            message = f"This chain of unstored responses has over {limit:,} items (max_items)."
            raise ApiError("request_too_large", message, param="previous_response_id")
        return kept.size + kept.steers_size

    def keep(self, request: TurnRequest, response: Response, size: int) -> None:
        """`size` is that of the request with its history. The oldest are dropped to make room."""
        output = response.listed_output()
        items = [from_listed(item | {"id": None} if "status" in item else item) for item in output]
        kept, size = self._kept, size + len(dumps(output))
        kept[response.id.response] = _Kept(
            request.target, response.model, [*request.items, *items], size
        )
        self._make_room()

    def queue(self, response: Response, steers: list[Item], size: int) -> bool:
        """Set the messages that wait for a response's successor. False if it is not kept."""
        if (kept := self._kept.get(response.id.response)) is not None:
            kept.steers, kept.steers_size = steers, size
            self._make_room()
        return response.id.response in self

    def _make_room(self) -> None:
        kept, room = self._kept, self._settings.max_body_bytes
        while len(kept) > _MOST_KEPT or sum(k.size + k.steers_size for k in kept.values()) > room:
            del kept[next(iter(kept))]

    def forget(self, id: object) -> None:
        if isinstance(id, str):
            self._kept.pop(id, None)

    def __contains__(self, id: str) -> bool:
        return id in self._kept
