"""Webhooks that have yet to be sent. Each is a field of its conversation's record, put there by the
write that ends its response, and removed once a receiver has accepted it.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from ..stores import IndexEntry, Key, Store, Write
from .format import fields, ids, indexes
from .format.forms import UNSTORED, Form, dump, load
from .format.records import Response


@dataclass(slots=True)
class Webhook(Form):
    id: str
    type: str
    data: dict[str, Any]
    created_at: float
    attempts: int = 0
    not_before: float = 0
    """No replica tries it before then: one is trying now, or the last attempt failed."""
    nonce: str | None = None
    stored: bytes = field(default=b"", metadata=UNSTORED)


def queue(
    response: Response, parent: Response | None, now: float
) -> tuple[dict[str, bytes], list[IndexEntry]]:
    """The fields and the index entries that announce an ended response. They hold no content."""
    whose = {"tenant": response.tenant, "agent": response.agent}
    news: list[tuple[str, dict[str, Any]]] = []
    if response.background or response.from_outside:
        news.append((f"response.{response.status}", {"id": response.id.response, **whose}))
    for request in response.waiting:
        if request.to is not None and not (parent and parent.request(request.id)):
            about = {"id": request.id, "response_id": response.id.response, **whose}
            news.append(("request.created", about))
    webhooks = [Webhook(f"evt_{ids.mint()}", type, data, now) for type, data in news]
    put = {fields.WEBHOOK + webhook.id: dump(webhook) for webhook in webhooks}
    return put, [indexes.webhook(response.key, webhook.id, now) for webhook in webhooks]


async def read(store: Store, key: Key, id: str) -> Webhook | None:
    [data] = await store.read(key, [fields.WEBHOOK + id])
    return None if data is None else load(Webhook, data, stored=data)


async def put_off(store: Store, key: Key, webhook: Webhook, until: float) -> Webhook | None:
    """Keep all replicas from it until then. None if another has changed it since it was read."""
    name, later = fields.WEBHOOK + webhook.id, replace(webhook, not_before=until, nonce=ids.mint())
    later.stored = dump(later)
    if not await store.write(key, Write({name: webhook.stored}, {name: later.stored}, proof=name)):
        return None
    await store.add_entries([indexes.webhook(key, webhook.id, until)])
    return later


async def drop(store: Store, key: Key, webhook: Webhook) -> None:
    await store.write(key, Write(delete=[fields.WEBHOOK + webhook.id]))
