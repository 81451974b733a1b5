"""What a user can put right is shown as one line, with no traceback."""

from __future__ import annotations

import re

_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class Mistake(Exception):
    pass


def printable(text: object) -> str:
    """Somebody else's text, unable to move the cursor, set the clipboard or reorder a line."""
    return _UNSAFE.sub("\ufffd", str(text).replace("\r\n", "\n"))
