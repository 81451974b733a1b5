"""Values to stored bytes and back. Each payload begins with a mark that names its format.

    RJ1:<CRC-32>:<JSON>      a field
    RZ1:<zlib of an RJ1>     a large response
    RW1:<an RJ1>             a field that version 0.1.0 must not act on: it has a newer kind of wait
    RE1:<CRC-32>:<events>    an entry of an event log
    RK1:<key>:<ciphertext>   any of those, encrypted

encryption.py opens the last before it gets here, unless this replica lacks its key. Bytes under any
other mark of this form were written by a later release. Neither is damaged, so reading them raises
`LaterFormat`, and the reader leaves them alone.
"""

from __future__ import annotations

import re
import zlib
from contextlib import suppress
from hashlib import blake2b
from typing import Any, TypeVar

from rejoinder.engine import CheckpointUnreadable, host
from rejoinder.engine.host import LaterFormat, dumps, seal

from ...stores.rope import Data, Rope

__all__ = [
    "ENCRYPTED",
    "deflate",
    "digest",
    "inflate",
    "mark_waits",
    "seal",
    "seal_events",
    "unseal",
    "unseal_as",
    "unseal_events",
]

T = TypeVar("T")

_ANY_MARK = re.compile(rb"R[A-Z][1-9][0-9]{0,5}:")
ENCRYPTED = b"RK1:"
_ANY_KEY = re.compile(ENCRYPTED + b"([0-9a-f]{8}):")
_JSON, _DEFLATED, _EVENTS = b"RJ1:", b"RZ1:", b"RE1:"
_WAITS = b"RW1:"
_EVENTS_HEADER = _EVENTS + b"%08x:"
_EVENTS_HEADER_SIZE = len(_EVENTS_HEADER % 0)

# A paused response holds its question several times: said, asked, listed and journalled. Below
# these sizes deflating saves too little, and above them it would hold up the event loop.
_DEFLATE_FROM, _DEFLATE_UP_TO = 2048, 2**20


def digest(*parts: Any) -> str:
    """A short name for a value, by which an equal value is recognised later."""
    return blake2b(dumps(parts), digest_size=8).hexdigest()


def mark_waits(sealed: bytes) -> bytes:
    return _WAITS + sealed


def unseal(data: bytes) -> Any:
    data = data.removeprefix(_WAITS)
    try:
        return host.unseal(data)
    except CheckpointUnreadable:
        _refuse_later_format(data)
        raise


def unseal_as(kind: type[T], data: bytes) -> T:
    """A payload that is a bare list, dict or text."""
    if not isinstance(value := unseal(data), kind):
        raise CheckpointUnreadable("A stored piece is not of the kind that belongs in its place.")
    return value


def deflate(sealed: bytes) -> bytes:
    if _DEFLATE_FROM <= len(sealed) <= _DEFLATE_UP_TO:
        return _DEFLATED + zlib.compress(sealed, 1)
    return sealed


def inflate(data: bytes) -> bytes:
    if not data.startswith(_DEFLATED):
        return data
    inflater = zlib.decompressobj()
    with suppress(zlib.error):
        sealed = inflater.decompress(data[len(_DEFLATED) :], _DEFLATE_UP_TO + 1)
        if inflater.eof and not inflater.unused_data:
            return sealed
    raise CheckpointUnreadable("The stored data is damaged or truncated: it cannot be inflated.")


def seal_events(events: Data) -> Data:
    if not isinstance(events, Rope):
        return _EVENTS_HEADER % zlib.crc32(events) + events
    checksum = 0
    for piece in events.pieces:
        checksum = zlib.crc32(piece, checksum)
    return Rope([_EVENTS_HEADER % checksum, events])


def unseal_events(data: bytes) -> bytes:
    events = data[_EVENTS_HEADER_SIZE:]
    if data[:_EVENTS_HEADER_SIZE] != _EVENTS_HEADER % zlib.crc32(events):
        _refuse_later_format(data)
        raise CheckpointUnreadable("The event log is damaged.")
    return events


def _refuse_later_format(data: bytes) -> None:
    if key := _ANY_KEY.match(data):
        raise LaterFormat(
            f"The stored data is encrypted under the key {key[1].decode()}, which this replica "
            "lacks: add it to REJOINDER_ENCRYPTION_KEYS."
        ) from None
    mark = _ANY_MARK.match(data)
    if mark and mark[0] not in (_JSON, _DEFLATED, _EVENTS, ENCRYPTED):
        raise LaterFormat(
            f"The stored data has the format {mark[0][:-1].decode()}, which a later release "
            "wrote: upgrade Rejoinder."
        ) from None
