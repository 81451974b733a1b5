"""Encryption at rest: a store that wraps another, so that nothing can be written past it.

    RK1:<key's fingerprint>:<AES-SIV of the payload, bound to its record and field or log position>

- Above this module all bytes are in the clear, and a guard holds if the payloads are equal. AES-SIV
  gives equal bytes for the same payload, place and key, so a guard or a repeated write normally
  costs nothing more. Where another key sealed the field, the write is sent again, guarded by the
  bytes that are there.
- Reading never raises. What cannot be opened comes back as bytes that sealing.py refuses: as left
  for another replica if the key is missing, and otherwise as damaged.
- The name of a branch's field ends in digests of what was said, against which a guess could be
  checked. That part of the name is sealed too, so such a field has a name for each key.
"""

from __future__ import annotations

import hashlib
import hmac
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from itertools import accumulate, pairwise

import orjson
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from ..stores import Append, Expect, IndexEntry, Key, LogEntry, Risk, Store, Write
from ..stores.rope import Data, Rope
from . import fields
from .sealing import ENCRYPTED

CLEAR = "clear"
"""Stands in for the fingerprint of what is not encrypted."""

_HEADER_SIZE = len(ENCRYPTED) + 9
_DAMAGED = b"not authentic:"
_FOLDED = b"RP1:"
_HIDDEN = "~"
"""Begins the sealed part of a field's name."""


class Cipher:
    def __init__(self, secret: bytes) -> None:
        self.fingerprint = hmac.digest(secret, b"fingerprint", hashlib.sha256)[:4].hex()
        self.header = b"%s%s:" % (ENCRYPTED, self.fingerprint.encode())
        self._aead = AESSIV(hmac.digest(secret, b"AES-SIV", hashlib.sha512))

    def seal(self, payload: bytes, place: bytes) -> bytes:
        return payload and self.header + self._aead.encrypt(payload, [place])

    def open(self, stored: bytes, place: bytes) -> bytes:
        try:
            return self._aead.decrypt(memoryview(stored)[_HEADER_SIZE:], [place])
        except (InvalidTag, ValueError):
            return _DAMAGED + stored


class NoCipher:
    """As the first key, it has a replica read what is encrypted and yet write in the clear."""

    fingerprint = CLEAR

    def seal(self, payload: bytes, place: bytes) -> bytes:
        return payload


def fingerprint_of(stored: bytes) -> str:
    """Of the key that sealed these bytes."""
    if not stored.startswith(ENCRYPTED):
        return CLEAR
    return stored[len(ENCRYPTED) : _HEADER_SIZE - 1].decode(errors="replace")


def _folded(data: Data) -> bytes:
    """A cipher needs its input whole, so a rope's repeated pieces go in once, after their order."""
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
        """The first secret seals. None stands for no encryption."""
        self.inner = inner
        ciphers = [Cipher(secret) for secret in secrets if secret is not None]
        self._ciphers = {cipher.header: cipher for cipher in ciphers}
        self.first = NoCipher() if secrets[0] is None else ciphers[0]
        every: list[Cipher | NoCipher] = [*ciphers, NoCipher()]
        self._others = [each for each in every if each.fingerprint != self.first.fingerprint]

    @property
    def shared(self) -> bool:  # type: ignore[override]
        return self.inner.shared

    # Values.

    def _open(self, stored: bytes, place: bytes) -> bytes:
        cipher = self._ciphers.get(stored[:_HEADER_SIZE])
        return stored if cipher is None else cipher.open(stored, place)

    def resealed(self, key: Key, name: str, stored: bytes) -> tuple[str, bytes] | None:
        """A stored field, by its stored name, under the first key. None if it cannot be opened."""
        record = _place(key)
        name = self._revealed(record, name)
        payload = self._open(stored, _field(record, name))
        if payload.startswith((ENCRYPTED, _DAMAGED)):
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
        put = {name: seal(value, _field(record, name)) for name, value in write.put.items()}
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
        append = write.append
        if append is not None:
            position, data = append.entry
            if isinstance(self.first, Cipher):
                data = seal(_folded(data), _entry(record, append.log, position))
            append = Append(append.log, LogEntry(position, data), append.expires_at)
        return Write(
            expect, put, delete, append, write.proof, write.keep_until, write.index_entries
        )

    async def _guard_as_stored(self, key: Key, write: Write, sealed: Write) -> bool:
        """Make a refused write fit the bytes that are stored. False if their payloads refuse it."""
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
        """Those under which a field may be stored, beginning with the one that it is written to."""
        if not name.startswith(fields.BRANCH):
            return [name]
        start, digests = fields.split_branch(name)
        if digests.startswith(_HIDDEN):  # as `fields` gives one whose key is missing
            return [name]
        return [
            f"{start}{_HIDDEN}{each.seal(digests.encode(), _field(record, start)).hex()}"
            if isinstance(each, Cipher)
            else name
            for each in (self.first, *self._others)
        ]

    def _revealed(self, record: bytes, name: str) -> str:
        if name.startswith(fields.BRANCH):
            start, rest = fields.split_branch(name)
            if rest.startswith(_HIDDEN):
                with suppress(ValueError):
                    digests = self._open(bytes.fromhex(rest[1:]), _field(record, start))
                    if not digests.startswith((ENCRYPTED, _DAMAGED)):
                        return start + digests.decode()
        return name

    def blinded(self, digest: str) -> list[str]:
        return [
            each.seal(digest.encode(), b"name")[_HEADER_SIZE:][:16].hex()
            if isinstance(each, Cipher)
            else digest
            for each in (self.first, *self._others)
        ]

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


def encrypted(store: Store, secrets: Sequence[bytes | None]) -> Store:
    return EncryptedStore(store, secrets) if secrets else store


def blinded(store: Store, digest: str) -> list[str]:
    """A digest of content as a record's name may show it: under the first key, then the others."""
    return store.blinded(digest) if isinstance(store, EncryptedStore) else [digest]
