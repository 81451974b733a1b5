"""Encryption at rest: a store that wraps another, so that nothing can be written past it.

- Each value is bound to its record and field, and each log entry to its position (ciphers.py).
- Above this module all bytes are in the clear, and a guard holds if the payloads are equal. One key
  always seals a payload to the same bytes, so a guard or a repeated write normally costs nothing
  more. Where another key sealed the field, the write is sent again, guarded by the bytes there.
- The name of a branch's field ends in digests of what was said, against which a guess could be
  checked. That part of the name is sealed too, so such a field has a name for each key.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from itertools import accumulate, pairwise

import orjson

from ..stores import Append, Expect, IndexEntry, Key, LogEntry, Risk, Store, Write
from ..stores.rope import Data, Rope
from .ciphers import Cipher, Keyring, is_closed
from .format import fields

_FOLDED = b"RP1:"
_HIDDEN = "~"
"""Begins the sealed part of a field's name."""


def _folded(data: Data) -> bytes:
    """A rope as one value, for the cipher: the sizes and order of its pieces, then each piece once.

    The last events of a response repeat its whole text several times, and would take that memory.
    """
    if not isinstance(data, Rope):
        return data
    numbers = {piece: n for n, piece in enumerate(dict.fromkeys(data.pieces))}
    plan = orjson.dumps([[*map(len, numbers)], [numbers[piece] for piece in data.pieces]])
    return b"".join([_FOLDED, plan, b"\n", *numbers])


def _unfolded(payload: bytes) -> bytes:
    if not payload.startswith(_FOLDED):
        return payload
    start = payload.index(b"\n") + 1
    sizes, order = orjson.loads(payload[len(_FOLDED) : start])
    pieces = [memoryview(payload)[a:b] for a, b in pairwise(accumulate(sizes, initial=start))]
    return b"".join(pieces[n] for n in order)


def _place(key: Key) -> bytes:
    text = f"{len(key.tenant)}:{key.tenant}{len(key.name)}:{key.name}"
    return text.encode(errors="surrogatepass")


def _field(record: bytes, name: str) -> bytes:
    return b"%sf%s" % (record, name.encode(errors="surrogatepass"))


def _entry(record: bytes, log: str, position: int) -> bytes:
    return b"%sl%d:%s" % (record, position, log.encode(errors="surrogatepass"))


class EncryptedStore(Store):
    def __init__(self, inner: Store, secrets: Sequence[bytes | None]) -> None:
        self.inner, self._keyring = inner, Keyring(secrets)
        self.first, self._open = self._keyring.first, self._keyring.open

    @property
    def shared(self) -> bool:  # type: ignore[override]
        return self.inner.shared

    # Values.

    def resealed(self, key: Key, name: str, stored: bytes) -> tuple[str, bytes] | None:
        """A field's name and value as the first key would store them. None if it cannot open."""
        record = _place(key)
        name = self._revealed(record, name)
        payload = self._open(stored, _field(record, name))
        if is_closed(payload):
            return None
        return self._names(record, name)[0], self.first.seal(payload, _field(record, name))

    async def read(self, key: Key, names: Sequence[str]) -> list[bytes | None]:
        record = _place(key)
        if any(name.startswith(fields.BRANCH) for name in names):
            spelt = [self._names(record, name) for name in names]
            found = iter(await self.inner.read(key, [name for each in spelt for name in each]))
            stored = [next(filter(None, [next(found) for _ in each]), None) for each in spelt]
        else:
            stored = await self.inner.read(key, names)
        return [
            value and self._open(value, _field(record, name))
            for name, value in zip(names, stored, strict=True)
        ]

    async def write(self, key: Key, write: Write) -> bool:
        record = _place(key)
        sealed = self._sealed(record, write)
        while not await self.inner.write(key, sealed):
            if not await self._guard_as_stored(key, write, sealed):
                return False
        return True

    def _sealed(self, record: bytes, write: Write) -> Write:
        seal, delete = self.first.seal, list(write.delete)
        # Sealing briefly takes three copies, so the largest values go before the results pile up.
        append = write.append
        if append is not None:
            position, data = append.entry
            if isinstance(self.first, Cipher):
                data = seal(_folded(data), _entry(record, append.log, position))
            append = Append(append.log, LogEntry(position, data), append.expires_at)
        by_size = sorted(write.put.items(), key=lambda field: -len(field[1]))
        put = {name: seal(value, _field(record, name)) for name, value in by_size}
        expect = {
            name: guard if isinstance(guard, Expect) else seal(guard, _field(record, name))
            for name, guard in write.expect.items()
        }
        for name in dict.fromkeys((*put, *expect, *delete)):
            if name.startswith(fields.BRANCH):
                current, *others = self._names(record, name)
                if name in put or name in write.delete:
                    delete += [current, *others]
                if name in put:
                    put[current] = put.pop(name)
                if name in expect:
                    assert expect[name] is Expect.ABSENT, (
                        "A hidden name is only ever expected absent."
                    )
                    expect |= dict.fromkeys([current, *others], Expect.ABSENT)
        return Write(
            expect, put, delete, append, write.proof, write.keep_until, write.index_entries
        )

    async def _guard_as_stored(self, key: Key, write: Write, sealed: Write) -> bool:
        """Guard a refused write with the stored bytes, where only their key differs.

        False if a guard fails on the payloads too, so that the refusal stands.
        """
        record, guards, proof = _place(key), dict(sealed.expect), write.proof
        names = [*guards, *([proof] if proof else [])]
        found = dict(zip(names, await self.inner.read(key, names), strict=True))

        def has(name: str, payload: bytes | Expect) -> bool:
            stored = found[name]
            return stored is not None and self._open(stored, _field(record, name)) == payload

        if proof and (stored := found[proof]) and has(proof, write.put[proof]):
            sealed.put = {**sealed.put, proof: stored}
            return True
        for name, guard in guards.items():
            stored = found[name]
            if isinstance(guard, Expect):
                if (stored is not None) != (guard is Expect.PRESENT):
                    return False
            elif stored is not None and has(name, write.expect[name]):
                guards[name] = stored
            else:
                return False
        sealed.expect = guards
        return True

    async def read_log(
        self, key: Key, log: str, after: int, *, limit: int = 64, wait: float = 0
    ) -> list[LogEntry]:
        record = _place(key)
        entries = await self.inner.read_log(key, log, after, limit=limit, wait=wait)
        return [
            LogEntry(at, _unfolded(self._open(bytes(data), _entry(record, log, at))))
            for at, data in entries
        ]

    # Names.

    def _names(self, record: bytes, name: str) -> list[str]:
        """The names under which a field may be stored. It is written to the first."""
        if not name.startswith(fields.BRANCH):
            return [name]
        start, digests = fields.split_branch(name)
        if digests.startswith(_HIDDEN):  # its key is missing, so `fields` gave it as it is stored
            return [name]
        return [
            f"{start}{_HIDDEN}{each.seal(digests.encode(), _field(record, start)).hex()}"
            if isinstance(each, Cipher)
            else name
            for each in self._keyring.ciphers
        ]

    def _revealed(self, record: bytes, name: str) -> str:
        if name.startswith(fields.BRANCH):
            start, rest = fields.split_branch(name)
            if rest.startswith(_HIDDEN):
                with suppress(ValueError):
                    digests = self._open(bytes.fromhex(rest[1:]), _field(record, start))
                    if not is_closed(digests):
                        return start + digests.decode()
        return name

    def blinded(self, digest: str) -> list[str]:
        return [each.blind(digest) for each in self._keyring.ciphers]

    async def fields(self, key: Key, prefix: str) -> list[str]:
        record, hides = _place(key), prefix.startswith(fields.BRANCH)
        stored = await self.inner.fields(key, fields.BRANCH if hides else prefix)
        names = dict.fromkeys(self._revealed(record, name) for name in stored)
        return [name for name in names if name.startswith(prefix)]

    # All the rest holds no content.

    async def open(self) -> list[Risk]:
        return await self.inner.open()

    async def close(self) -> None:
        await self.inner.close()

    async def ping(self) -> None:
        await self.inner.ping()

    def now(self) -> float:
        return self.inner.now()

    async def erase(self, key: Key, logs: Sequence[str] = (), *, record: bool = True) -> None:
        await self.inner.erase(key, logs, record=record)

    def keys(self, tenant: str | None = None) -> AsyncIterator[Key]:
        return self.inner.keys(tenant)

    async def add_entries(self, entries: Sequence[IndexEntry]) -> None:
        await self.inner.add_entries(entries)

    async def remove_entries(self, index: str, members: Sequence[str]) -> None:
        await self.inner.remove_entries(index, members)

    async def read_index(
        self,
        index: str,
        low: float,
        high: float,
        *,
        limit: int,
        offset: int = 0,
        descending: bool = False,
    ) -> list[IndexEntry]:
        return await self.inner.read_index(
            index, low, high, limit=limit, offset=offset, descending=descending
        )

    async def score(self, index: str, member: str) -> float | None:
        return await self.inner.score(index, member)

    async def count(self, index: str, low: float, high: float) -> int:
        return await self.inner.count(index, low, high)

    async def sweep(self) -> None:
        await self.inner.sweep()

    async def purge(self) -> None:
        await self.inner.purge()


def encrypted(store: Store, secrets: Sequence[bytes | None]) -> Store:
    return EncryptedStore(store, secrets) if secrets else store


def blinded(store: Store, digest: str) -> list[str]:
    """A digest of content as a record's name may show it: under the first key, then the others."""
    return store.blinded(digest) if isinstance(store, EncryptedStore) else [digest]
