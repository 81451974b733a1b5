"""Sending a request to an OpenAI-compatible server. Importing this loads the `openai` SDK.

The SDK knows the URLs and the credentials, but takes about a millisecond to build a request: as
much as reading a hundred deltas. With *fixed* options, all requests have the same URL and headers,
so the SDK builds the first, and later ones reuse those. With any other option, such as a token
provider or a client of the user's own, the SDK builds and repeats every request itself.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import httpx2
import openai
import orjson

from . import ModelError
from .draft import Json, mend
from .faults import status_fault
from .transport import HttpClient, Resend, resender_of

_FIXED = {
    *("base_url", "api_key", "organization", "project", "default_headers", "default_query"),
    *("azure_endpoint", "azure_deployment", "api_version", "timeout", "max_retries"),
}


class Sender:
    def __init__(self, path: str, options: Mapping[str, Any]) -> None:
        self._path = path
        self._is_fixed = options.keys() <= _FIXED and not callable(options.get("api_key"))
        self._client = _sdk_client({**options, "max_retries": 0} if self._is_fixed else {**options})
        self._resend: Resend | None = None

    async def post(self, body: Json) -> httpx2.Response:
        """A successful response whose body is yet to be read, or else a `ModelError`."""
        try:
            response = await self._post_again(body) or await self._post_by_sdk(body)
            if response.is_success:
                return response
            await response.aread()
        except (openai.APIError, httpx2.RequestError) as error:
            raise self._fault(None, f"{error} {error.__cause__ or ''}".strip(), {}) from error
        said = f"Error code: {response.status_code} - {response.text[:4000]}"
        raise self._fault(response.status_code, said, response.headers)

    async def _post_again(self, body: Json) -> httpx2.Response | None:
        if self._resend is None:
            return None
        try:
            response = await self._resend(orjson.dumps(body))
        except orjson.JSONEncodeError:  # The SDK writes more types.
            return None
        if response.is_redirect:
            self._resend = None
            await response.aclose()
            return None
        return response

    async def _post_by_sdk(self, body: Json) -> httpx2.Response:
        try:
            stream = await self._client.post(
                self._path,
                body=body,
                cast_to=object,
                stream=True,
                stream_cls=openai.AsyncStream[Any],
            )
        except openai.APIStatusError as error:
            return error.response
        except UnicodeEncodeError:
            # Half a surrogate pair cannot be sent, and would fail every later turn as well.
            if (mended := json.loads(mend(json.dumps(body, ensure_ascii=False)))) == body:
                raise
            return await self._post_by_sdk(mended)
        if self._is_fixed and not stream.response.history:
            self._resend = resender_of(stream.response)
        return stream.response

    def _fault(self, status: int | None, said: str, headers: Mapping[str, str]) -> ModelError:
        where = self._client.base_url.copy_with(userinfo=b"")
        may_retry = self._is_fixed and headers.get("x-should-retry") != "false"
        text = f"the request to {where} got: {said}"
        return status_fault(status, text, wait=_retry_after(headers), may_retry=may_retry)


def _sdk_client(options: Json) -> openai.AsyncOpenAI:
    # X.509 identities bring a transport of their own.
    if not options.get("http_client") and not options.get("workload_identity"):
        options["http_client"] = HttpClient()
    if "azure_endpoint" in options:
        return openai.AsyncAzureOpenAI(**options)
    elsewhere = "base_url" in options or os.environ.get("OPENAI_BASE_URL")
    if elsewhere and not os.environ.get("OPENAI_API_KEY"):
        options.setdefault("api_key", "none")  # Local servers need none; the SDK wants one.
    return openai.AsyncOpenAI(**options)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a server asks for, in milliseconds, in seconds or as a date."""
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return None
