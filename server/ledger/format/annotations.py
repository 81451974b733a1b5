"""A message's citations, images and files, as the annotations of its output item.

A file's bytes are stored once, in the transcript. Its annotation holds only an id, which says
where they are.
"""

from __future__ import annotations

import base64
import mimetypes
import re
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import unquote_to_bytes

from rejoinder.engine import Citation, File, Image, Message

from .items import Json, mend
from .records import Response

_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+)?([^,]*),", re.ASCII)
_UNKNOWN = "application/octet-stream"


@dataclass(frozen=True, slots=True)
class Content:
    name: str
    media_type: str
    data: bytes


def annotations_of(
    message: Message, citations: Iterable[Citation], response: Response
) -> list[Json]:
    found = [_annotation(each) for each in citations if each.url or each.file_id]
    for index, part in enumerate(message.content):
        if not isinstance(part, Image | File):
            continue
        end, url, file_id = len(message.text), part.url, part.file_id
        if (inline := _inline(part)) is not None and response.store:
            url, file_id = None, response.id.file(message.position, index)
        elif inline is not None:  # Nothing is kept, so the bytes go along.
            url = inline
        if url or file_id:
            found.append(_annotation(Citation(end, end, _name(part), url, file_id)))
    return found


def content_of(part: object) -> Content | None:
    """None unless it is an image or a file with its bytes. A ValueError if those cannot be read."""
    if not isinstance(part, Image | File) or (url := _inline(part)) is None:
        return None
    if (head := _DATA_URL.match(url)) is None:
        raise ValueError("Its data: URL has no comma.")
    data = unquote_to_bytes(url[head.end() :])
    if head[2].endswith("base64"):
        data = base64.b64decode(b"".join(data.split()), validate=True)
    return Content(_name(part), head[1] or _UNKNOWN, data)


def _annotation(cited: Citation) -> Json:
    title = mend(cited.title)
    if cited.url:
        span = {"start_index": cited.start, "end_index": cited.end}
        return {"type": "url_citation", "url": mend(cited.url), "title": title, **span}
    file_id = mend(cited.file_id or "")
    return {"type": "file_citation", "file_id": file_id, "filename": title, "index": cited.end}


def _inline(part: Image | File) -> str | None:
    """Its bytes as a `data:` URL, if it has them."""
    if isinstance(part, File) and part.data is not None:
        if part.data.startswith("data:"):
            return part.data
        return f"data:{mimetypes.guess_type(part.filename or '')[0] or _UNKNOWN};base64,{part.data}"
    return part.url if part.url and part.url.startswith("data:") else None


def _name(part: Image | File) -> str:
    if isinstance(part, File) and part.filename:
        return mend(part.filename)
    head = _DATA_URL.match(_inline(part) or "")
    extension = mimetypes.guess_extension(head[1]) if head and head[1] else None
    return ("file" if isinstance(part, File) else "image") + (extension or "")
