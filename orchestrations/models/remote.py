"""What every model at a provider shares: the limits of one attempt, and when to make another.

Text that has been written cannot be taken back, so only an attempt that wrote none is repeated:

    Interrupted   the same request again, up to `max_retries` times
    Rejected      once more, without what the history holds that a provider may dislike
    ModelError    never
"""

from __future__ import annotations

import asyncio
import json
import logging
import math
import random
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from hashlib import sha256
from typing import Generic, TypeVar

from rejoinder.engine import File, Image, Message, PublicError, ToolCall

from ..parts import attachments, question_at, tool_calls, tool_names
from . import ModelError, Prompt, Reply
from .conform import conformed, with_memos, without_attachments
from .draft import Draft, Json, Stop
from .faults import Interrupted, Rejected, is_too_long

log = logging.getLogger("rejoinder.models")

Client = TypeVar("Client")

MAX_SECONDS = 3600
_KEEP_ALIVE_TIMEOUTS = 5
"""A stream that is alive but brings nothing new gets this many times the timeout."""
_CHECKS_A_TIMEOUT = 4


class RemoteModel(ABC, Generic[Client]):
    def __init__(self, signature: str, timeout: float | None, max_retries: int) -> None:
        self._signature = signature
        """Starts each memo of this model, since another could not read it."""
        self._timeout = timeout or math.inf
        self._max_retries = max_retries
        self._clients: dict[asyncio.AbstractEventLoop, asyncio.Future[Client]] = {}

    @abstractmethod
    def _connect(self) -> Client:
        """Make a client for one event loop. It runs in a thread, as importing an SDK is slow."""

    @abstractmethod
    async def _attempt(self, client: Client, prompt: Prompt, draft: Draft) -> None:
        """Send one request and read its reply into the draft, or raise a `ModelError`."""

    @abstractmethod
    def _call_id(self, call_id: str) -> str:
        """An id that the API takes. Those of another model or of a client may not be."""

    def _cannot_carry(self, part: Image | File) -> str | None:
        """Why the API has no form for this attachment, if it has none."""
        return None

    def _plainer(self, prompt: Prompt, rejection: Rejected) -> Prompt:
        """The prompt to try after this one was rejected."""
        plain = without_attachments(prompt, lambda _: "The model did not accept it.")
        return with_memos(plain, lambda _: "")

    async def reply(self, prompt: Prompt, write: Callable[[str], None]) -> Reply:
        if (question := question_at(prompt.messages)) >= 0:
            for part in attachments(prompt.messages[question].content):
                if reason := self._cannot_carry(part):
                    raise PublicError(reason)
        prompt = without_attachments(prompt, self._cannot_carry)
        client = await self._client()
        names = tool_names(tool.name for tool in prompt.tools)
        retries, simplified = 0, False
        while True:
            draft = Draft(write)
            try:
                await self._attempt(client, conformed(prompt, names, self._call_id), draft)
                return _with_own_names(draft.reply(self._signature), names)
            except ModelError as error:
                if draft.written and is_too_long(error):  # The window filled up as it wrote.
                    draft.stop = Stop.LENGTH
                    return draft.reply(self._signature)
                repeatable = not draft.written and not is_too_long(error)
                if repeatable and isinstance(error, Interrupted) and retries < self._max_retries:
                    backoff = min(0.5 * 2**retries, 8) * random.uniform(0.75, 1)
                    await asyncio.sleep(error.wait or backoff)
                    retries += 1
                    continue
                if repeatable and isinstance(error, Rejected) and not simplified:
                    before, prompt, simplified = prompt, self._plainer(prompt, error), True
                    if prompt != before:
                        log.warning("%r is sent a plainer history, since %s", self, error)
                        continue
                raise ModelError(f"{self!r} failed: {error}") from error.__cause__

    async def _client(self) -> Client:
        # A client's connections belong to the loop that opened them.
        loop = asyncio.get_running_loop()
        if (made := self._clients.get(loop)) is None:
            for closed in [other for other in list(self._clients) if other.is_closed()]:
                self._clients.pop(closed, None)
            made = self._clients[loop] = loop.run_in_executor(None, self._connect)
        try:
            return made.result() if made.done() else await asyncio.shield(made)
        except Exception as error:
            self._clients.pop(loop, None)
            raise ModelError(f"{self!r} is not set up: {error}") from error

    def _memo(self, call: ToolCall) -> Json:
        """What this model left with a call."""
        own = call.memo.startswith(self._signature)
        return json.loads(call.memo.removeprefix(self._signature)) if own else {}

    def _with_open_memos(self, messages: Sequence[Message]) -> Iterator[tuple[Message, list[Json]]]:
        """Each message with its calls' memos, which are spent once the user has spoken again."""
        question = question_at(messages)
        for n, message in enumerate(messages):
            yield message, [self._memo(c) if n > question else {} for c in tool_calls(message)]

    @asynccontextmanager
    async def _watched(self, draft: Draft) -> AsyncIterator[None]:
        """End the reading of a stream that has gone silent, brings nothing, or never stops.

        It looks at the draft's counters now and then: a timer reset by every delta costs too much.
        """
        loop, timeout = asyncio.get_running_loop(), self._timeout
        interval = min(timeout / _CHECKS_A_TIMEOUT, MAX_SECONDS)
        began = heard_at = grew_at = loop.time()
        reads = size = 0
        fault: ModelError | None = None
        timer: asyncio.TimerHandle

        def look() -> None:
            nonlocal reads, size, heard_at, grew_at, fault, timer
            now = loop.time()
            if draft.reads != reads:
                reads, heard_at = draft.reads, now
            if draft.written + draft.unwritten != size:
                size, grew_at = draft.written + draft.unwritten, now
            if now - heard_at >= timeout or now - grew_at >= timeout * _KEEP_ALIVE_TIMEOUTS:
                fault = Interrupted(f"it was cut short: timed out after {now - grew_at:.1f} s")
            elif now - began >= MAX_SECONDS:
                fault = ModelError(f"its reply took longer than {MAX_SECONDS:,} s")
            if fault is None:
                timer = loop.call_later(interval, look)
            else:
                deadline.reschedule(now)

        timer = loop.call_later(interval, look)
        try:
            async with asyncio.timeout(None) as deadline:
                yield
        except TimeoutError:
            if fault is None:
                raise
            raise fault from None
        finally:
            timer.cancel()


def hashed_id(call_id: str, length: int) -> str:
    return sha256(call_id.encode(errors="replace")).hexdigest()[:length]


def _with_own_names(reply: Reply, names: Mapping[str, str]) -> Reply:
    own = {offered: name for name, offered in names.items() if offered != name}
    if not own:
        return reply
    parts = (
        replace(part, name=own.get(part.name, part.name)) if isinstance(part, ToolCall) else part
        for part in reply.message.content
    )
    return replace(reply, message=replace(reply.message, content=tuple(parts)))
