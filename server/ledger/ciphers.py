"""Encrypting one value, under one of several keys.

    RK1:<key's fingerprint>:<AES-SIV of the payload, bound to its place>

AES-SIV gives equal bytes for the same payload, place and key, which lets a store compare guards.

Opening never raises. What cannot be opened comes back as bytes that sealing.py refuses: as left for
another replica if the key is missing, and otherwise as damaged.
"""

from __future__ import annotations

import hashlib
import hmac
from collections.abc import Sequence

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from .format.sealing import ENCRYPTED

CLEAR = "clear"
"""Stands in for the fingerprint of what is not encrypted."""

_HEADER_SIZE = len(ENCRYPTED + b"01234567:")
_DAMAGED = b"not authentic:"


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

    def blind(self, digest: str) -> str:
        """A digest of content, changed so that nobody without the key can check a guess by it."""
        return self._aead.encrypt(digest.encode(), [b"name"])[:16].hex()


class NoCipher:
    """As the first key, it has a replica read what is encrypted and yet write in the clear."""

    fingerprint = CLEAR

    def seal(self, payload: bytes, place: bytes) -> bytes:
        return payload

    def blind(self, digest: str) -> str:
        return digest


class Keyring:
    def __init__(self, secrets: Sequence[bytes | None]) -> None:
        """The first secret seals. None stands for no encryption, which can always be read."""
        self.ciphers = [
            NoCipher() if secret is None else Cipher(secret)
            for secret in dict.fromkeys([*secrets, None])
        ]
        self.first = self.ciphers[0]
        self._by_header = {each.header: each for each in self.ciphers if isinstance(each, Cipher)}

    def open(self, stored: bytes, place: bytes) -> bytes:
        cipher = self._by_header.get(stored[:_HEADER_SIZE])
        return stored if cipher is None else cipher.open(stored, place)


def is_closed(opened: bytes) -> bool:
    """Whether `Keyring.open` could not open it."""
    return opened.startswith((ENCRYPTED, _DAMAGED))


def fingerprint_of(stored: bytes) -> str:
    """The fingerprint of the key that sealed these bytes."""
    if not stored.startswith(ENCRYPTED):
        return CLEAR
    return stored[len(ENCRYPTED) : _HEADER_SIZE - 1].decode(errors="replace")
