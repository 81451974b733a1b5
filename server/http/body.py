"""From the bytes of a request to JSON values, bounded before anything is built."""

from __future__ import annotations

import json
import math
from itertools import accumulate
from typing import Any

import orjson

from ..errors import ApiError, quote

# A parsed value takes some twenty times the memory of `[],`, so a bound on bytes is not enough.
MAX_VALUES = 1_000_000

# Converting a long integer takes quadratic time. Python bounds each one, and this their sum.
_MAX_LONG_DIGITS = 1_000_000

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{},'))
_DEPTH_CHANGE = bytes.maketrans(b"[{]},", b"\x01\x01\xff\xff\x00")  # read as signed: 1, -1, 0
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_LONG_NUMBER = b"0" * 19


def parse_json(body: bytes, *, max_depth: int, max_values: int = MAX_VALUES) -> dict[str, Any]:
    """The object in `body`, or an empty one if there is no body.

    Integers are exact, floats are finite and every string can be encoded as UTF-8.
    """
    if not body.startswith(b'{"'):
        body = _as_utf8(body)
        if not body or body.isspace():
            return {}
    _check_size(body, max_depth, max_values)
    # orjson would round an integer of over 64 bits, silently.
    if _LONG_NUMBER in body.translate(_DIGITS_TO_ZERO):
        value = _load_carefully(body)
    else:
        try:
            value = orjson.loads(body)
        except orjson.JSONDecodeError:
            value = _load_carefully(body)
    if type(value) is not dict:
        message = 'The request body must be a JSON object, such as {"input": "Hello"}.'
        raise ApiError("invalid_json", message)
    return value


def _as_utf8(body: bytes) -> bytes:
    encoding = json.detect_encoding(body)
    if encoding == "utf-8":
        return body
    return _decode(body, encoding).encode(errors="surrogatepass")


def _decode(body: bytes, encoding: str) -> str:
    try:
        return body.decode(encoding, "surrogatepass")
    except UnicodeDecodeError as error:
        raise ApiError(
            "invalid_json",
            f"The request body is not valid {encoding.removesuffix('-sig').upper()} "
            f"at byte {error.start}. Send JSON encoded as UTF-8.",
        ) from None


def _check_size(body: bytes, max_depth: int, max_values: int) -> None:
    if len(body) <= max_values and body.count(b"[") + body.count(b"{") <= max_depth:
        return
    # With escapes gone, what lies between an even and an odd quote is a string.
    marks = body.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    too_many = marks.count(b'"') > 4 * max_values
    if not too_many:
        marks = b"".join(marks.split(b'"')[::2])
        too_many = len(marks) > 3 * max_values or (
            len(marks) - marks.count(b"]") - marks.count(b"}") > max_values
        )
    if too_many:
        message = f"The request holds more than {max_values:,} JSON values. Send fewer at a time."
        raise ApiError("request_too_large", message)
    changes = memoryview(marks.translate(_DEPTH_CHANGE)).cast("b")
    if max(accumulate(changes), default=0) > max_depth:
        raise ApiError(
            "request_too_large",
            f"The request nests more than {max_depth} levels deep. "
            "Flatten it, or raise REJOINDER_MAX_DEPTH on the server.",
        )


def _load_carefully(body: bytes) -> Any:
    digits_left = _MAX_LONG_DIGITS

    def integer(text: str) -> int:
        nonlocal digits_left
        if len(text) > 100 and (digits_left := digits_left - len(text)) < 0:
            raise ValueError
        return int(text)

    try:
        text = _decode(body, "utf-8")
        value = json.loads(text, parse_int=integer, parse_float=_finite, parse_constant=_finite)
        return _mend(value)
    except json.JSONDecodeError as error:
        problem = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
        if near := error.doc[error.pos : error.pos + 30]:
            problem += f", near {quote(near)}"
    except ValueError:
        problem = "its integers have more digits than can be read; send them as strings"
    raise ApiError("invalid_json", f"The request body is not valid JSON: {problem}.")


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        message = f"The request body is not valid JSON: {quote(text)} is not a finite number."
        raise ApiError("invalid_json", message)
    return number


def _mend(value: Any) -> Any:
    """Replace half a surrogate pair, which JavaScript leaves when it cuts a string, by U+FFFD."""
    if type(value) is str and not value.isascii():
        return value.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    if type(value) is list:
        return [_mend(entry) for entry in value]
    if type(value) is dict:
        return {_mend(key): _mend(entry) for key, entry in value.items()}
    return value
