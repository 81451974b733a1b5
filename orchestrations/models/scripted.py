"""A stand-in for a language model, for tests and demos."""

from __future__ import annotations

import asyncio
import inspect
import json
import re
import secrets
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any

from rejoinder.engine import Declined, Message, ToolCall, Usage

from . import ModelError, Prompt, Reply

Line = str | ToolCall | Sequence[str | ToolCall] | Message | Exception


class ScriptedModel:
    """Gives the replies of a list in turn, or whatever a function makes of each prompt.

    A reply is text, a `ScriptedModel.call(...)`, a list of those, a `Message`, or an exception to
    raise. A list keeps its place in this object, so use a function where the process may restart.
    Text is streamed a word at a time, `delay` seconds apart, and usage counts words.
    """

    def __init__(
        self,
        script: Iterable[Line] | Callable[[Prompt], Line | Awaitable[Line]],
        *,
        delay: float = 0,
        keep: int | None = None,
    ) -> None:
        if isinstance(script, str):
            raise TypeError("A script is a list of replies or a function; put the text in a list.")
        self.calls: list[Prompt] = []
        """The prompts so far: all of them, or the last `keep`."""
        self._script = script if callable(script) else deque(script)
        self._delay = delay
        self._keep = keep

    @staticmethod
    def call(tool: str, /, **arguments: Any) -> ToolCall:
        """A reply, or part of one, that calls a tool."""
        return ToolCall(f"call_{secrets.token_hex(8)}", tool, json.dumps(arguments))

    async def reply(self, prompt: Prompt, write: Callable[[str], None]) -> Reply:
        self.calls.append(prompt)
        if self._keep is not None and len(self.calls) > self._keep:
            del self.calls[0]
        line = await self._next(prompt)
        if isinstance(line, Exception):
            raise line
        if not isinstance(line, Message):
            line = Message("assistant", [line] if isinstance(line, str | ToolCall) else line)
        words = re.findall(r"\S+\s*|\s+", line.text)
        # A refusal is not written, so that it can be sent as one.
        for word in () if any(isinstance(part, Declined) for part in line.content) else words:
            write(word)
            if self._delay:
                await asyncio.sleep(self._delay)
        read = sum(len(message.text.split()) for message in prompt.messages)
        return Reply(line, Usage(read + len(prompt.instructions.split()), len(words)))

    async def _next(self, prompt: Prompt) -> Line:
        if callable(self._script):
            line = self._script(prompt)
            return await line if inspect.isawaitable(line) else line
        if not self._script:
            raise ModelError(f"The script has no reply left for {prompt.agent!r}; add one to it.")
        return self._script.popleft()
