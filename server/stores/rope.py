"""Large data in pieces, so that it can be stored and sent without being copied whole."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

LARGE = 2**20
"""Data of up to this size is simply joined."""


class Rope:
    """Stands for its pieces joined, where those are more than `LARGE` bytes.

    One piece may be in it many times, and is in memory once.
    """

    __slots__ = ("_size", "pieces")

    def __init__(self, pieces: Iterable[bytes | Rope]) -> None:
        self.pieces = [piece for data in pieces for piece in pieces_of(data)]
        self._size = sum(map(len, self.pieces))

    def __len__(self) -> int:
        return self._size

    def __bytes__(self) -> bytes:
        return b"".join(self.pieces)

    def endswith(self, end: bytes) -> bool:
        tail = b""
        for piece in reversed(self.pieces):
            if len(tail := piece[-len(end) :] + tail) >= len(end):
                break
        return tail.endswith(end)

    def slices(self) -> Iterator[bytes]:
        """Its bytes in runs of about `LARGE`. A socket's buffer copies whatever it is handed."""
        run = bytearray()
        for piece in self.pieces:
            for start in range(0, len(piece), LARGE):
                if len(run) >= LARGE:
                    yield bytes(run)
                    run.clear()
                run += piece[start : start + LARGE]
        yield bytes(run)


Data = bytes | Rope


def pieces_of(data: Data) -> list[bytes]:
    return data.pieces if isinstance(data, Rope) else [data]


def join(parts: Sequence[Data]) -> Data:
    if sum(map(len, parts)) <= LARGE:  # and so none of them is a rope
        return b"".join(parts)  # type: ignore[arg-type]
    return Rope(parts)
