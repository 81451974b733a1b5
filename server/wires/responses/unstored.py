"""The responses with `store: false` that one socket can still continue.

Nothing of them is in the store, so the socket keeps their items. Continuing one is the same as
resending its history over HTTP: a new run, with the transcript but without the workflow's state.
"""

from __future__ import annotations

from dataclasses import dataclass

from orjson import dumps

from ...errors import ApiError
from ...ledger.items import Item, from_listed
from ...ledger.records import Response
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
        request.items = [*kept.items, *request.items]
        request.echo["previous_response_id"] = target.id
        if len(request.items) > (limit := self._settings.max_items):
            message = f"This chain of unstored responses has over {limit:,} items (max_items)."
            raise ApiError("request_too_large", message, param="previous_response_id")
        return kept.size

    def keep(self, request: TurnRequest, response: Response, size: int) -> None:
        """`size` is that of the request with its history. The oldest make room."""
        output = response.listed_output()
        items = [from_listed(item | {"id": None} if "status" in item else item) for item in output]
        kept, size = self._kept, size + len(dumps(output))
        kept[response.id.response] = _Kept(
            request.target, response.model, [*request.items, *items], size
        )
        room = self._settings.max_body_bytes
        while len(kept) > _MOST_KEPT or sum(each.size for each in kept.values()) > room:
            del kept[next(iter(kept))]

    def forget(self, id: object) -> None:
        if isinstance(id, str):
            self._kept.pop(id, None)

    def __contains__(self, id: str) -> bool:
        return id in self._kept
