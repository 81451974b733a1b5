"""The stored form of an entry in an event log: `RE1:<CRC-32 in hex>:<server-sent events>`."""

from __future__ import annotations

from zlib import crc32

from rejoinder.engine import CheckpointUnreadable

_HEADER = b"RE1:%08x:"
_HEADER_SIZE = len(_HEADER % 0)


def seal_events(frames: bytes) -> bytes:
    return _HEADER % crc32(frames) + frames


def unseal_events(data: bytes) -> bytes:
    frames = data[_HEADER_SIZE:]
    if data[:_HEADER_SIZE] != _HEADER % crc32(frames):
        raise CheckpointUnreadable("The event log is damaged, or a later release wrote it.")
    return frames
