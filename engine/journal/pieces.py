"""Large values, cut into pieces that are each stored once.

A piece is a record named by the hash of its content. So a value that is stored again after a small
change, or that repeats part of another, adds only the pieces that are new:

    "piece:7Qx…"  ──>  {"messages": {"$": "piece:a1…"}, "count": 3}
                                        └──>  {"$": "joined", "v": [{"$": "piece:Zk…"}, …]}

Lists, dicts and text are cut from their start, so what is appended changes only the last piece.

Pieces are `value` records beside the `ctx.state` of one call, and go when that does. Until then a
piece lives as long as any other record of that call names it, however indirectly.
"""

from __future__ import annotations

import re
from base64 import urlsafe_b64encode
from collections.abc import Iterator, Sequence
from hashlib import blake2b
from itertools import chain
from typing import Any

from ..codec import Json, dumps
from ..errors import CheckpointUnreadable, clip
from .tree import STATE, Entry, Journal

_PIECE = "piece:"
_NAMES = re.compile(rb"piece:[\w-]{22}")
# No key of `ctx.state` begins so, because a "%" in one is stored as "%25".
_PREFIX = f"{STATE}%{_PIECE}"
_SWEPT = f"{STATE}%swept"

_FEW = 32
_INLINE_BYTES = 192
_PIECE_BYTES = 1024
_PIECE_CHARACTERS = 4096


class Pieces:
    """The pieces of the call whose state is kept at `home`."""

    def __init__(self, journal: Journal, home: Entry) -> None:
        self._journal, self._home = journal, home

    def pack(self, tree: Json) -> Json:
        """A small tree that stands for this one."""
        if len(data := dumps(tree)) > _PIECE_BYTES:
            parts = self._cut(tree)
            while len(parts) > 1:
                named = [{"$": self.add(part)} for part in parts]
                parts = [{"$": "joined", "v": run} for run in _runs(named)]
            data = dumps(tree := parts[0])
        return tree if len(data) <= _INLINE_BYTES else {"$": self._add(tree, data)}

    def _cut(self, tree: Json) -> list[Json]:
        if type(tree) is list:
            return list(_runs([self.pack(item) for item in tree]))
        if type(tree) is dict:
            return [dict(run) for run in _runs([(k, self.pack(v)) for k, v in tree.items()])]
        return [tree[n : n + _PIECE_CHARACTERS] for n in range(0, len(tree), _PIECE_CHARACTERS)]

    def add(self, tree: Json) -> str:
        """Store a tree as one piece, and return its name."""
        return self._add(tree, dumps(tree))

    def _add(self, tree: Json, data: bytes) -> str:
        digest = urlsafe_b64encode(blake2b(data, digest_size=16).digest())[:22].decode()
        if _PREFIX + digest not in self._home.children:
            self._journal.add(self._home, _PREFIX + digest, {"kind": "value", "value": tree})
        return _PIECE + digest

    def unpack(self, tree: Json) -> Json:
        """The inverse of `pack`."""
        try:
            return self._unpack(tree)
        except (KeyError, TypeError, AttributeError, IndexError, RecursionError) as error:
            cause = f"{type(error).__name__}: {clip(error)}"
            raise CheckpointUnreadable(f"A saved value is damaged ({cause}).") from error

    def _unpack(self, tree: Json) -> Json:
        if type(tree) is list:
            return [self._unpack(item) for item in tree]
        if type(tree) is not dict:
            return tree
        tag = tree.get("$", "")
        if tag.startswith(_PIECE):
            return self._unpack(self._home.children[_key(tag)].record["value"])
        if tag == "joined":
            return _join([self._unpack(part) for part in tree["v"]])
        return {key: self._unpack(value) for key, value in tree.items()}

    def __contains__(self, name: str) -> bool:
        return name.startswith(_PIECE) and _key(name) in self._home.children

    def tidy(self) -> None:
        """Sweep if the records here have grown by half, so that sweeps cost what growth does."""
        children = self._home.children
        after_last = children[_SWEPT].record["value"] if _SWEPT in children else 0
        if len(children) > 1.5 * after_last + _FEW:
            self.sweep()

    def sweep(self) -> None:
        """Remove the pieces that no record names."""
        children = self._home.children
        unnamed = {key: entry for key, entry in children.items() if key.startswith(_PREFIX)}
        holders = [entry for key, entry in children.items() if key not in unnamed]
        for holder in holders:
            holders += holder.children.values()
            for name in _NAMES.findall(dumps(holder.record)):
                if piece := unnamed.pop(_key(name.decode()), None):
                    holders.append(piece)
        for piece in unnamed.values():
            self._journal.remove(piece)
        self._journal.add(self._home, _SWEPT, {"kind": "value", "value": len(children)})


def _key(name: str) -> str:
    return _PREFIX + name.removeprefix(_PIECE)


def _runs(items: Sequence[Any]) -> Iterator[list[Any]]:
    """The items in order, in runs of about one piece each."""
    run, size = [], 0
    for item in items:
        run.append(item)
        size += len(dumps(item))
        if size >= _PIECE_BYTES:
            yield run
            run, size = [], 0
    if run:
        yield run


def _join(parts: list[Json]) -> Json:
    if type(parts[0]) is str:
        return "".join(parts)
    if type(parts[0]) is list:
        return list(chain.from_iterable(parts))
    return {key: value for part in parts for key, value in part.items()}
