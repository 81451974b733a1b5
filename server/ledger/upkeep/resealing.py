"""Moving what is stored to the first encryption key, beside running replicas.

Each write is guarded by the bytes that it replaces and moves no expiry, so it can neither undo
another's write nor bring back what was deleted. What lives only briefly is left to go by itself.
"""

from __future__ import annotations

import asyncio
from collections import Counter
from dataclasses import dataclass, field

from ...stores import Expect, Key, Write
from .. import directory
from ..ciphers import fingerprint_of
from ..encryption import EncryptedStore
from ..format import fields
from ..survey import survey

_AT_ONCE = 64
_ATTEMPTS = 5
_OF_RUNNING_TURNS = (fields.LEASE, fields.COMMIT, fields.CANCEL)


@dataclass(slots=True)
class Resealing:
    store: EncryptedStore
    retention: float
    moved: int = 0
    left: Counter[tuple[str, str]] = field(default_factory=Counter)
    """How many values are still under each other key, by its fingerprint and by what they are."""

    async def record(self, key: Key) -> None:
        names = await self.store.inner.fields(key, "")
        for start in range(0, len(names), _AT_ONCE):
            await self._fields(key, names[start : start + _AT_ONCE])
        found = await survey(self.store, key)
        await asyncio.gather(*(self._count_log(key, own) for own in found.response_ids))
        for response in found.responses.values():
            await directory.move_history(self.store, response, self.retention)

    async def _fields(self, key: Key, names: list[str]) -> None:
        inner, first = self.store.inner, self.store.first.fingerprint
        for _ in range(_ATTEMPTS):
            old: dict[str, bytes | Expect] = {}
            new: dict[str, bytes] = {}
            left: list[tuple[str, str]] = []
            busy: list[tuple[str, str]] = []
            for name, stored in zip(names, await inner.read(key, names), strict=True):
                if not stored or (under := fingerprint_of(stored)) == first:
                    continue
                if name.startswith(_OF_RUNNING_TURNS):
                    left.append((under, "running"))
                elif (resealed := self.store.resealed(key, name, stored)) is None:
                    left.append((under, "unreadable"))
                else:
                    old[name], new[resealed[0]] = stored, resealed[1]
                    busy.append((under, "changing"))
            if not new or await inner.write(key, Write(old, new, delete=list(old))):
                self.moved += len(new)
                self.left.update(left)
                return
        self.left.update(left + busy)

    async def _count_log(self, key: Key, name: str) -> None:
        position, keys = 0, set()
        while entries := await self.store.inner.read_log(key, name, position):
            keys |= {fingerprint_of(bytes(entry.data)) for entry in entries}
            position = entries[-1].position
        self.left.update((under, "log") for under in keys - {self.store.first.fingerprint})
