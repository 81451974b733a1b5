"""What the two OpenAI APIs share: clients, retries, and what a broken stream means."""

from __future__ import annotations

import asyncio
import json
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from typing import TYPE_CHECKING, Any, ClassVar

from rejoinder.engine import Declined, Message, Part, Text, ToolCall, Usage

from ..parts import tool_calls
from . import ModelError, Prompt, Reply

if TYPE_CHECKING:
    from openai import AsyncOpenAI

Json = dict[str, Any]

FILTERED = "The model's provider withheld this reply."


@dataclass(slots=True)
class Draft:
    """A reply as it streams in."""

    write: Callable[[str], None]
    text: list[str] = field(default_factory=list)
    refused: bool = False
    calls: list[Json] = field(default_factory=list)
    """Each has an `id`, a `name` and `arguments`, and may have a provider's `extra` fields."""
    slots: dict[int | None, Json] = field(default_factory=dict)
    """The call that is being written at each index of the stream."""
    reasoning: list[Any] = field(default_factory=list)
    """In the API's own form. A model that calls tools needs it back to go on."""
    usage: Usage | None = None
    stop: str | None = None
    """Why the model stopped, in Chat Completions' words; None until it has."""

    def add(self, text: str | None, *, refusal: bool = False) -> None:
        if text:
            self.text.append(text)
            self.refused |= refusal
            self.write(text)

    def reply(self, signature: str) -> Reply:
        if self.stop == "content_filter" and not self.text:
            self.add(FILTERED, refusal=True)
            self.stop, self.calls = "stop", []
        text = "".join(self.text)
        parts: list[Part] = [Declined(text) if self.refused else Text(text)] if text else []
        truncated = self.stop in ("length", "content_filter")
        # The calls of a reply that was cut off may be half written, or half of a plan.
        if not truncated:
            for n, call in enumerate(self.calls):
                kept = present(
                    reasoning=self.reasoning if n == 0 else None, extra=call.get("extra")
                )
                memo = signature + json.dumps(kept) if any(kept.values()) else ""
                parts.append(ToolCall(call["id"], call["name"], call["arguments"], memo=memo))
        return Reply(Message("assistant", parts, truncated=truncated), self.usage)


class Endpoint(ABC):
    _path: ClassVar[str]

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        timeout: float = 120,
        max_retries: int = 2,
        extra_body: Mapping[str, Any] | None = None,
        **client_options: Any,
    ) -> None:
        """`timeout` is the longest silence, in seconds, and `extra_body` joins every request.

        Other options go to the `openai` SDK's client, which takes its defaults from the `OPENAI_*`
        variables. With `azure_endpoint` among them it is the Azure client, and `model` names a
        deployment.
        """
        self.model = model
        self._signature = f"{self._path} {model}\n"
        self._max_retries = max_retries
        self._extra_body = dict(extra_body or {})
        self._options: Json = client_options | {"timeout": timeout, "max_retries": max_retries}
        self._options |= {k: v for k, v in (("base_url", base_url), ("api_key", api_key)) if v}
        self._clients: dict[asyncio.AbstractEventLoop, asyncio.Future[AsyncOpenAI]] = {}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.model!r})"

    @abstractmethod
    def _request(self, prompt: Prompt) -> Json:
        """The body of the request, apart from `model` and `stream`."""

    @abstractmethod
    def _read(self, event: Json, draft: Draft) -> None:
        """Add one event of the stream to the draft."""

    def _memos(self, prompt: Prompt) -> dict[str, Json]:
        """What this model left with the calls that it is still working on, by their ids.

        Another model could not read it, and after the user's next message no provider needs it.
        """
        memos = {}
        for message in reversed(prompt.messages):
            if message.role == "user" and message.author is None:
                break
            for call in tool_calls(message):
                if call.memo.startswith(self._signature):
                    memos[call.id] = json.loads(call.memo.removeprefix(self._signature))
        return memos

    async def reply(self, prompt: Prompt, write: Callable[[str], None]) -> Reply:
        client = await self._client()
        body = {"model": self.model, "stream": True, **self._request(prompt), **self._extra_body}
        if "tools" not in body:  # OpenAI refuses these without tools.
            body = {
                k: v for k, v in body.items() if k not in ("tool_choice", "parallel_tool_calls")
            }
        retries = 0
        while True:
            draft = Draft(write)
            broken = await self._stream(client, body, draft)
            if draft.stop is not None:
                return draft.reply(self._signature)
            # Text that has been written cannot be taken back, so only a silent attempt is repeated.
            if draft.text or retries == self._max_retries:
                cause = broken or "the stream ended before the reply did"
                raise ModelError(f"{self!r} was cut short: {cause}") from broken
            await asyncio.sleep(min(0.25 * 2**retries, 8))
            retries += 1

    async def _stream(self, client: AsyncOpenAI, body: Json, draft: Draft) -> Exception | None:
        """Read one stream into the draft, and return the error that broke it, if one did."""
        import openai

        try:
            # The SDK repeats this on a timeout, 408, 409, 429 and 5xx, and honours retry-after.
            # Events stay plain JSON: compatible servers leave out fields that the SDK's types have.
            stream = await client.post(
                self._path,
                body=body,
                cast_to=object,
                stream=True,
                stream_cls=openai.AsyncStream[Any],
            )
        except openai.APIError as error:
            where = client.base_url.copy_with(userinfo=b"")
            raise ModelError(f"{self!r} at {where} failed: {error}") from error
        except UnicodeEncodeError:
            # Half a surrogate pair cannot be sent, and would fail every later turn as well.
            text = json.dumps(body, ensure_ascii=False).encode("utf-16", "surrogatepass")
            if (mended := json.loads(text.decode("utf-16", "replace"))) == body:
                raise
            return await self._stream(client, mended, draft)
        try:
            async with stream:
                async for event in stream:
                    self._read(event, draft)
        except (openai.APIError, json.JSONDecodeError) as error:
            return error
        return None

    async def _client(self) -> AsyncOpenAI:
        # A client's connections belong to the loop that opened them.
        loop = asyncio.get_running_loop()
        if loop not in self._clients:
            for closed in [other for other in list(self._clients) if other.is_closed()]:
                self._clients.pop(closed, None)
            # Importing the SDK takes long enough to cost a turn its lease, if done on the loop.
            self._clients[loop] = loop.run_in_executor(None, self._connect)
        try:
            return await asyncio.shield(self._clients[loop])
        except ModelError:
            self._clients.pop(loop, None)
            raise

    def _connect(self) -> AsyncOpenAI:
        import openai

        options = dict(self._options)
        try:
            if "azure_endpoint" in options:
                return openai.AsyncAzureOpenAI(**options)
            elsewhere = "base_url" in options or os.environ.get("OPENAI_BASE_URL")
            if elsewhere and not os.environ.get("OPENAI_API_KEY"):
                options.setdefault("api_key", "none")  # Local servers need none; the SDK wants one.
            return openai.AsyncOpenAI(**options)
        except (openai.OpenAIError, TypeError, ValueError) as error:
            raise ModelError(f"{self!r} is not set up: {error}") from error


def present(**fields: Any) -> Json:
    """The fields that have a value."""
    return {name: value for name, value in fields.items() if value is not None}


def short_id(call_id: str, most: int) -> str:
    """Ids from a client's history may be longer than an API allows."""
    if len(call_id) <= most:
        return call_id
    return sha256(call_id.encode(errors="replace")).hexdigest()[:most]


def read_usage(usage: Json, spent: str, made: str) -> Usage:
    """Both APIs count alike, under different names for the input and the output."""
    inputs = usage.get(f"{spent}_details") or {}
    outputs = usage.get(f"{made}_details") or {}
    return Usage(
        usage.get(spent) or 0,
        usage.get(made) or 0,
        inputs.get("cached_tokens") or 0,
        inputs.get("cache_write_tokens") or 0,
        outputs.get("reasoning_tokens") or 0,
    )
