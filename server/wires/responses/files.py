"""/files"""

from __future__ import annotations

from urllib.parse import quote

from starlette.responses import Response as Reply

from ...http.endpoint import RequestContext
from ...turns.stored import files


async def content(context: RequestContext) -> Reply:
    found = await files.content(context.replica, context.caller, context.path("file_id"))
    # A model may have written it, so a browser must never run it as a page of this origin.
    headers = {
        "content-type": found.media_type,
        "content-disposition": f"attachment; filename*=UTF-8''{quote(found.name[:200], safe='')}",
        "content-security-policy": "sandbox",
        "x-content-type-options": "nosniff",
    }
    return Reply(found.data, headers=headers)
