"""What the two OpenAI APIs share: their options, the request, and the reading of its stream."""

from __future__ import annotations

import asyncio
import json
import os
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

from rejoinder.engine import Usage, clip

from ..parts import tool_calls
from . import ModelError, Prompt, Reply
from .conform import wants_json
from .draft import Draft, Json, mend
from .events import DONE, Events
from .faults import Interrupted, Rejected, stream_fault
from .remote import RemoteModel, hashed_id

if TYPE_CHECKING:
    from httpx2 import Response
    from openai import AsyncOpenAI

Reader = Callable[[Json], None]
"""Adds each event of one stream to its draft."""

_SHORT_ID = 9
_DRAIN_SECONDS = 0.25
_NEEDS_TOOLS = ("tool_choice", "parallel_tool_calls")


class Endpoint(RemoteModel["AsyncOpenAI"]):
    _path: ClassVar[str]
    _longest_id: ClassVar[int]
    _usual_token_limit: ClassVar[str]

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        timeout: float = 120,
        max_retries: int = 2,
        extra_body: Mapping[str, Any] | None = None,
        token_limit_name: str | None = None,
        format_with_tools: bool = True,
        short_call_ids: bool = False,
        thought_signature: str | None = None,
        **client_options: Any,
    ) -> None:
        """Other options go to the `openai` SDK's client, which reads the `OPENAI_*` variables.

        With `azure_endpoint` among them it is the Azure client, and `model` names a deployment.

        Args:
            timeout: The longest silence, in seconds.
            extra_body: Joins every request.
            token_limit_name: What the server calls `max_output_tokens`, such as `"max_tokens"`.
            format_with_tools: False if the server refuses a JSON format beside tools, or then
                never calls one. When the model calls none, it is asked again, with the format.
            short_call_ids: Send each call id as nine letters and digits, as Mistral requires.
            thought_signature: Sent with calls that this model did not sign, as Gemini requires.
        """
        # The SDK also takes httpx's `Timeout`.
        super().__init__(f"{self._path} {model}\n", getattr(timeout, "read", timeout), max_retries)
        self.model = model
        self._extra_body = dict(extra_body or {})
        self._token_limit_name = token_limit_name or self._usual_token_limit
        self._format_with_tools = format_with_tools
        self._short_call_ids = short_call_ids
        self._thought_signature = thought_signature
        self._options: Json = client_options | {"timeout": timeout, "max_retries": max_retries}
        self._options |= {k: v for k, v in (("base_url", base_url), ("api_key", api_key)) if v}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.model!r})"

    @abstractmethod
    def _request(self, prompt: Prompt) -> Json:
        """The body of the request, apart from `model`, `stream` and the token limit."""

    @abstractmethod
    def _reader(self, prompt: Prompt, draft: Draft) -> Reader: ...

    def _call_id(self, call_id: str) -> str:
        if self._short_call_ids:
            fits = len(call_id) == _SHORT_ID and call_id.isascii() and call_id.isalnum()
            return call_id if fits else hashed_id(call_id, _SHORT_ID)
        fits = 0 < len(call_id) <= self._longest_id
        return call_id if fits else hashed_id(call_id, self._longest_id)

    def _signed(self, memo: Json) -> Json | None:
        """The `extra_content` of a call: what came with it, or else the placeholder."""
        if "extra" in memo or self._thought_signature is None:
            return memo.get("extra")
        return {"google": {"thought_signature": self._thought_signature}}

    def _connect(self) -> AsyncOpenAI:
        import openai

        from .transport import HttpClient

        options = dict(self._options)
        # X.509 identities bring a transport of their own.
        if not options.get("http_client") and not options.get("workload_identity"):
            options["http_client"] = HttpClient()
        if "azure_endpoint" in options:
            return openai.AsyncAzureOpenAI(**options)
        elsewhere = "base_url" in options or os.environ.get("OPENAI_BASE_URL")
        if elsewhere and not os.environ.get("OPENAI_API_KEY"):
            options.setdefault("api_key", "none")  # Local servers need none; the SDK wants one.
        return openai.AsyncOpenAI(**options)

    async def reply(self, prompt: Prompt, write: Callable[[str], None]) -> Reply:
        if self._format_with_tools or not prompt.tools or not wants_json(prompt):
            return await super().reply(prompt, write)
        spent = Usage()
        if prompt.settings.get("tool_choice") != "none":
            free = {
                **prompt.settings,
                "text": present(**prompt.settings["text"] | {"format": None}),
            }
            first = await super().reply(replace(prompt, settings=free), lambda text: None)
            if tool_calls(first.message):
                return first
            spent = first.usage or spent
        answer = await super().reply(replace(prompt, tools=()), write)
        return replace(answer, usage=spent + (answer.usage or Usage()))

    def _body(self, prompt: Prompt) -> Json:
        settings = dict(prompt.settings)
        limit = {self._token_limit_name: settings.pop("max_output_tokens", None)}
        request = self._request(replace(prompt, settings=settings))
        body = {"model": self.model, "stream": True} | request | present(**limit) | self._extra_body
        if "tools" not in body:  # OpenAI refuses these without tools.
            body = {name: value for name, value in body.items() if name not in _NEEDS_TOOLS}
        return body

    async def _attempt(self, client: AsyncOpenAI, prompt: Prompt, draft: Draft) -> None:
        from .transport import READ_ERRORS, reader_of

        response = await self._post(client, self._body(prompt))
        try:
            more = reader_of(response)
            async with self._watched(draft):
                await _read_stream(more, self._reader(prompt, draft), draft)
            await _drain(more)
        except (*READ_ERRORS, Interrupted) as error:
            if draft.stop is not None:
                return  # The reply is whole, and at most its usage is lost.
            if isinstance(error, Interrupted):
                raise
            raise Interrupted(f"it was cut short: {error or type(error).__name__}") from error
        finally:
            await response.aclose()

    async def _post(self, client: AsyncOpenAI, body: Json) -> Response:
        """The SDK repeats this on a timeout, 408, 409, 429 and 5xx, and honours retry-after."""
        import httpx2
        import openai

        try:
            stream = await client.post(
                self._path,
                body=body,
                cast_to=object,
                stream=True,
                stream_cls=openai.AsyncStream[Any],
            )
        except (openai.APIError, httpx2.RequestError) as error:
            status = getattr(error, "status_code", None)
            kind = Rejected if status in (400, 415, 422) else ModelError
            where = client.base_url.copy_with(userinfo=b"")
            said = f"{error} {error.__cause__ or ''}" if status is None else str(error)
            if status is not None and str(status) not in said:
                said = f"Error code: {status} - {said}"
            raise kind(f"the request to {where} got: {said.strip()[:4000]}") from error
        except UnicodeEncodeError:
            # Half a surrogate pair cannot be sent, and would fail every later turn as well.
            if (mended := json.loads(mend(json.dumps(body, ensure_ascii=False)))) == body:
                raise
            return await self._post(client, mended)
        return stream.response


async def _read_stream(more: Callable[[], Awaitable[bytes]], read: Reader, draft: Draft) -> None:
    """Every delta of every agent passes through this loop.

    Events stay plain JSON: the SDK's types are slow, and need fields that other servers leave out.
    """
    events = Events()
    while not draft.ended:
        chunk = await more()
        draft.reads += 1
        for event in events.read(chunk) if chunk else (*events.end(), DONE):
            if event is DONE:
                return
            try:
                if error := event.get("error"):
                    draft.stop = None
                    raise stream_fault(error)
                read(event)
            except (AttributeError, LookupError, TypeError) as error:
                draft.stop = None
                raise Interrupted(f"it sent an unreadable event: {clip(event, 300)}") from error
        draft.check_size()


async def _drain(more: Callable[[], Awaitable[bytes]]) -> None:
    """A connection can be used again only if its response was read to the end."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_DRAIN_SECONDS):
            while await more():
                pass


def present(**fields: Any) -> Json:
    """The fields that have a value."""
    return {name: value for name, value in fields.items() if value is not None}


def read_usage(usage: Json, spent: str, made: str) -> Usage:
    """Both APIs count alike, under different names for the input and the output."""
    inputs = usage.get(f"{spent}_details") or {}
    outputs = usage.get(f"{made}_details") or {}
    counts = (
        usage.get(spent),
        usage.get(made),
        inputs.get("cached_tokens"),
        inputs.get("cache_write_tokens"),
        outputs.get("reasoning_tokens"),
    )
    return Usage(*(int(n) if isinstance(n, int | float) and 0 < n < 1e12 else 0 for n in counts))
