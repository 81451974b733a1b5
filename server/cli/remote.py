"""What the commands that talk to a running server share."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from typing import Any

import httpx

from .mistakes import Mistake


class Refused(Mistake):
    def __init__(self, error: dict[str, Any]) -> None:
        super().__init__(error.get("message", "The server refused the request."))
        self.code = error.get("code")


def client_options(url: str | None, api_key: str | None) -> dict[str, Any]:
    url = url or f"127.0.0.1:{os.environ.get('REJOINDER_PORT') or 8000}"
    url, api_key = url.strip(), (api_key or "").strip()
    url = url if "://" in url else f"http://{url}"
    try:
        httpx.URL(url)
    except httpx.InvalidURL as error:
        raise Mistake(f"--url is not a URL. {error}") from None
    if not api_key.isprintable():
        raise Mistake("The API key has a line break or another control character in it.")
    headers = {"authorization": f"Bearer {api_key}".encode()} if api_key else {}
    return {"base_url": url, "headers": headers}


def check(reply: httpx.Response) -> None:
    if reply.status_code != 200:
        try:
            error = dict(json.loads(reply.read())["error"])
        except (ValueError, KeyError, TypeError):
            raise _not_ours(reply) from None
        raise Refused(error)


def body_of(reply: httpx.Response) -> dict[str, Any]:
    """The response or the list that a request was answered with."""
    check(reply)
    with suppress(ValueError):
        if isinstance(body := reply.json(), dict) and "object" in body:
            return body
    raise _not_ours(reply)


def _not_ours(reply: httpx.Response) -> Refused:
    server = f"{reply.url.scheme}://{reply.url.netloc.decode()}"
    return Refused({"message": f"{server} answered {reply.status_code}, as no Rejoinder does."})


def unreachable(url: str, error: httpx.HTTPError) -> Mistake:
    why = str(error) or type(error).__name__
    return Mistake(f"Cannot talk to {url}: {why}. Is `rejoinder serve` running there?")
