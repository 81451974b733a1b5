"""Text that arrives in deltas."""

_RUN = 1024
_SHORT = 64


class GrowingText(list[str]):
    """Its pieces, in order. A short string takes several times the memory of its characters, so
    each long run of short pieces is joined into one."""

    __slots__ = ("_loose",)

    def __init__(self) -> None:
        self._loose = 0

    def add(self, piece: str) -> None:
        self.append(piece)
        self._loose += 1
        if self._loose == _RUN:
            run, self._loose = self[-_RUN:], 0
            if sum(map(len, run)) < _RUN * _SHORT:
                self[-_RUN:] = ["".join(run)]
