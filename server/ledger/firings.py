"""How far each schedule has got: the time of its last firing, or of its first start."""

from __future__ import annotations

from ..stores import Key, Store, Write
from .format.sealing import digest, seal, unseal_as
from .writes import guard

_LAST = "last"


class Firings:
    def __init__(self, store: Store, tenant: str, name: str) -> None:
        self._store, self._key = store, Key(tenant, f"schedule-{digest(name)}")
        self._stored: bytes | None = None

    async def last(self) -> float | None:
        [self._stored] = await self._store.read(self._key, [_LAST])
        return None if self._stored is None else unseal_as(float, self._stored)

    async def advance(self, to: float, keep_until: float) -> None:
        """Does nothing if another replica has done so since `last` was read."""
        write = Write({_LAST: guard(self._stored)}, {_LAST: seal(float(to))}, proof=_LAST)
        write.keep_until = keep_until
        await self._store.write(self._key, write)
