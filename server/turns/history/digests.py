"""The digest by which a history of plain text is recognised when it is sent again.

A response notes the digest of all that its request sent, and when it ends its reply is added. The
next request works out the same two steps from the history that it brings. Only what every client
keeps counts: no ids, no reasoning, and of a reply only its words.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from hashlib import blake2b

from rejoinder.engine.host import dump_message, dumps

from ...ledger.format import ids
from ...ledger.format.items import Item
from ...ledger.format.records import Response
from .rounds import Round


def _next(digest: str, value: object) -> str:
    return blake2b(dumps([digest, value]), digest_size=16).hexdigest()


def _with_reply(digest: str, texts: Iterable[str]) -> str:
    """Clients join and trim a reply's messages in their own ways, and some hide its ref."""
    return _next(digest, "".join(ids.without_refs("".join(texts)).split()))


def of_history(scope: object, history: Sequence[Round]) -> tuple[str | None, str]:
    """The digest up to the last reply, if there is one, and that of the whole request."""
    answered, whole = None, _next("", scope)
    for each in history:
        sent = [item.message for item in each.sent if item.message is not None]
        whole = _next(whole, [[message.role, dump_message(message)["content"]] for message in sent])
        if each.reply:
            texts = (item.message.text for item in each.reply if item.message is not None)
            answered = whole = _with_reply(whole, texts)
    return answered, whole


def of_silence(scope: object, sent: list[Item]) -> str:
    """The digest of a history of these items and an empty reply."""
    return _with_reply(of_history(scope, [Round(sent)])[1], ())


def of_ended(response: Response) -> str | None:
    """The digest of the history that ends with this response's reply, if any is to be filed."""
    if response.history is None or not response.store:
        return None
    said = (item.get("text", "") for item in response.output if item["type"] == "message")
    return _with_reply(response.history, said)
