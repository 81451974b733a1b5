"""The ids that the server mints. Each embeds its conversation, so any replica finds its record.

    conv_CCC    resp_CCCRRR    call_CCCQQQ    msg_CCCRRR7 (output item 7)    msg_CCCRRRi2 (input)
    file_CCCRRR9p1 (part 1 of message 9 in the transcript of that response)

Each part is 96 random bits, in hex.
"""

from __future__ import annotations

import os
import re
from typing import NamedTuple

_PART = "([0-9a-f]{24})"
_CONVERSATION = re.compile(f"conv_{_PART}")
_RESPONSE = re.compile(f"resp_{_PART}{_PART}")
_CALL = re.compile(f"call_{_PART}{_PART}")
_ITEM = re.compile(f"(?:msg|rs|fc|fco)_{_PART}{_PART}i?[0-9]{{1,9}}")
_FILE = re.compile(f"file_{_PART}{_PART}([0-9]{{1,9}})p([0-9]{{1,9}})")
_REF = re.compile(r"\[ref (call_[0-9a-f]{48})\]")

ITEM_PREFIXES = {
    "message": "msg",
    "reasoning": "rs",
    "function_call": "fc",
    "function_call_output": "fco",
}


class Id(NamedTuple):
    """A response or a call: its conversation, and its own part within that."""

    conversation: str
    own: str

    @property
    def response(self) -> str:
        return f"resp_{self.conversation}{self.own}"

    def sibling(self, own: str) -> Id:
        return Id(self.conversation, own)

    def item(self, kind: str, index: int | str) -> str:
        return f"{ITEM_PREFIXES.get(kind, 'msg')}_{self.conversation}{self.own}{index}"

    def file(self, position: int, index: int) -> str:
        return f"file_{self.conversation}{self.own}{position}p{index}"


def mint() -> str:
    return os.urandom(12).hex()


def _parse(pattern: re.Pattern[str], text: str | None) -> Id | None:
    match = pattern.fullmatch(text) if text else None
    return Id(match[1], match[2]) if match else None


def of_response(text: str | None) -> Id | None:
    return _parse(_RESPONSE, text)


def of_call(text: str | None) -> Id | None:
    return _parse(_CALL, text)


def of_item(text: str | None) -> Id | None:
    """The response that an item belongs to."""
    return _parse(_ITEM, text)


def of_file(text: str) -> tuple[Id, int, int] | None:
    """The response that showed a file, the position of its message, and its index in that."""
    match = _FILE.fullmatch(text)
    return (Id(match[1], match[2]), int(match[3]), int(match[4])) if match else None


def of_conversation(text: str) -> str | None:
    match = _CONVERSATION.fullmatch(text)
    return match[1] if match else None


def ref(call_id: str) -> str:
    """How a message names a call, for clients that resend nothing but text."""
    return f"[ref {call_id}]"


def last_ref(text: str) -> str | None:
    refs = _REF.findall(text)
    return refs[-1] if refs else None


def without_refs(text: str) -> str:
    return _REF.sub("", text)
