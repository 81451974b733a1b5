"""What the two OpenAI APIs share: their options, the request, and the reading of its stream."""

from __future__ import annotations

import asyncio
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

from rejoinder.engine import Citation, Usage, clip

from ..parts import tool_calls
from . import Prompt, Reply
from .conform import wants_json
from .draft import Draft, Json
from .events import DONE, Events
from .faults import Interrupted, stream_fault
from .remote import RemoteModel, hashed_id

if TYPE_CHECKING:
    from .sender import Sender

Reader = Callable[[Json], None]
"""Adds each event of one stream to its draft."""

_SHORT_ID = 9
_DRAIN_SECONDS = 0.25
_NEEDS_TOOLS = ("tool_choice", "parallel_tool_calls")


class Endpoint(RemoteModel["Sender"]):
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

    def _connect(self) -> Sender:
        from .sender import Sender

        return Sender(self._path, self._options)

    async def reply(self, prompt: Prompt, write: Callable[[str], None]) -> Reply:
        if self._format_with_tools or not prompt.tools or not wants_json(prompt):
            return await super().reply(prompt, write)
        spent = Usage()
        if prompt.settings.get("tool_choice") != "none":
            text = present(**prompt.settings["text"] | {"format": None})
            unformatted = replace(prompt, settings={**prompt.settings, "text": text})
            first = await super().reply(unformatted, lambda piece: None)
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

    async def _attempt(self, client: Sender, prompt: Prompt, draft: Draft) -> None:
        from .transport import READ_ERRORS, reader_of

        response = await client.post(self._body(prompt))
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
            raise Interrupted(f"it was cut short: {error!r}") from error
        finally:
            await response.aclose()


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


def read_annotation(annotation: Json) -> Citation | None:
    """Chat Completions nests the fields under the type's name, and the Responses API does not."""
    get = annotation.get(annotation.get("type", ""), annotation).get
    url, file_id = (value if isinstance(value := get(n), str) else None for n in ("url", "file_id"))
    if not url and not file_id:
        return None
    places = (get(name, get("index")) for name in ("start_index", "end_index"))
    start, end = (place if isinstance(place, int) else 0 for place in places)
    return Citation(start, end, str(get("title") or get("filename") or ""), url, file_id)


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
