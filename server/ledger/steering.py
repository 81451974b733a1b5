"""The messages that are sent to a response while it runs.

They are added only while its lease is there, so once it has ended the list grows no more. Its turn
watches the field, and so knows of them before its next step.
"""

from __future__ import annotations

from dataclasses import dataclass

from ..settings import Settings
from ..stores import Expect, Store, Write
from .format import fields, indexes
from .format.items import Item, Json, from_listed
from .format.records import Response
from .format.sealing import seal, unseal_as
from .writes import guard


@dataclass(slots=True)
class Queue:
    stored: bytes | None

    @property
    def entries(self) -> list[Json]:
        """Each has an `id`, and its listed `items`."""
        return [] if self.stored is None else unseal_as(list, self.stored)

    def items(self) -> list[Item]:
        return [from_listed(item) for entry in self.entries for item in entry["items"]]

    def with_entry(self, id: str, items: list[Item]) -> bytes:
        return seal([*self.entries, {"id": id, "items": [item.listed for item in items]}])


async def replace_queue(
    store: Store, settings: Settings, response: Response, old: Queue, new: bytes
) -> bool:
    """False if the response has ended, or the queue has changed since it was read."""
    name = fields.STEERING + response.id.own
    expect = {fields.LEASE + response.id.own: Expect.PRESENT, name: guard(old.stored)}
    write = Write(expect, {name: new}, proof=name)
    write.index_entries = [indexes.steering(response, store.now() + settings.lease_seconds)]
    return await store.write(response.key, write)


async def remove_entries(store: Store, response: Response, old: Queue, ids: list[str]) -> None:
    name = fields.STEERING + response.id.own
    left = [entry for entry in old.entries if entry["id"] not in ids]
    put = {name: seal(left)} if left else {}
    await store.write(response.key, Write({name: guard(old.stored)}, put, delete=[name]))
