"""JSON trees to bytes and back. A stored payload reads `RJ1:<CRC-32 in hex>:<JSON>`."""

from __future__ import annotations

import json
import re
from typing import Any, TypeAlias
from zlib import crc32

import orjson

from ..errors import CheckpointUnreadable, LaterFormat, NotStorable

Json: TypeAlias = Any
"""None, a bool, a 64-bit int, a finite float, a str, or a list or str-keyed dict of those."""

_MARK = b"RJ1:"
_HEADER = b"RJ1:%08x:"
_HEADER_SIZE = len(_HEADER % 0)
_ANY_MARK = re.compile(rb"RJ([1-9][0-9]{0,5}):")
_SURROGATE_PAIR = re.compile("[\ud800-\udbff][\udc00-\udfff]")


def dumps(tree: Json) -> bytes:
    try:
        return orjson.dumps(tree)
    except orjson.JSONEncodeError as error:
        if "surrogates" not in str(error):
            raise NotStorable(f"Only an encoded value can be written as JSON: {error}.") from error
    text = json.dumps(tree, ensure_ascii=False, separators=(",", ":"), allow_nan=False)
    # Two escaped halves that happen to be neighbours would be read back as one character.
    return text.encode(
        errors="surrogatepass" if _SURROGATE_PAIR.search(text) else "backslashreplace"
    )


def loads(data: bytes) -> Json:
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        pass  # It also refuses lone surrogates, which the standard library reads.
    try:
        return json.loads(str(data, "utf-8", "surrogatepass"), parse_constant=_no_constant)
    except (ValueError, RecursionError) as error:
        raise CheckpointUnreadable(f"The stored data is not JSON: {error}.") from error


def _no_constant(name: str) -> None:
    raise ValueError(f"it holds {name}")


def seal(tree: Json) -> bytes:
    body = dumps(tree)
    return _HEADER % crc32(body) + body


def unseal(data: bytes) -> Json:
    if not isinstance(data, bytes | bytearray | memoryview):
        raise CheckpointUnreadable(f"Stored data is bytes, not {type(data).__name__}.")
    body = data[_HEADER_SIZE:]
    if not body or data[:_HEADER_SIZE] != _HEADER % crc32(body):
        raise _unreadable(bytes(data))
    return loads(body)


def _unreadable(data: bytes) -> CheckpointUnreadable:
    if _MARK.startswith(data[: len(_MARK)]):
        fault = "is damaged or truncated: its checksum does not match"
        if len(data) <= _HEADER_SIZE:
            fault = f"is truncated: it has only {len(data)} bytes"
    elif mark := _ANY_MARK.match(data):
        return LaterFormat(
            f"The stored data has format version {int(mark[1])}, and this release reads 1: "
            "upgrade Rejoinder."
        )
    else:
        fault = "has no format mark: it is damaged, or was not written by Rejoinder"
    return CheckpointUnreadable(f"The stored data {fault}.")
