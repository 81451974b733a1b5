"""What the commands that talk to a running server share."""

from __future__ import annotations

import json
import os
from typing import Any

import httpx

from .mistakes import Mistake


class Refused(Mistake):
    def __init__(self, error: dict[str, Any]) -> None:
        super().__init__(error.get("message", "The server refused the request."))
        self.code = error.get("code")


def client_options(url: str | None, api_key: str | None) -> dict[str, Any]:
    url = url or f"127.0.0.1:{os.environ.get('REJOINDER_PORT') or 8000}"
    headers = {"authorization": f"Bearer {api_key}"} if api_key else {}
    return {"base_url": url if "://" in url else f"http://{url}", "headers": headers}


def check(reply: httpx.Response) -> None:
    if reply.status_code != 200:
        try:
            error = dict(json.loads(reply.read())["error"])
        except (ValueError, KeyError, TypeError):
            server = f"{reply.url.scheme}://{reply.url.netloc.decode()}"
            error = {"message": f"{server} answered {reply.status_code}, as no Rejoinder does."}
        raise Refused(error)


def unreachable(url: str, error: httpx.HTTPError) -> Mistake:
    why = str(error) or type(error).__name__
    return Mistake(f"Cannot talk to {url}: {why}. Is `rejoinder serve` running there?")
