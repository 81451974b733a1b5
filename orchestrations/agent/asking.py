"""One call of an agent's model: through its guard, within its window, and with its reply mended.

All of this runs inside a step, so only the message that comes out of it is ever replayed.
"""

from __future__ import annotations

import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

from rejoinder.engine import (
    Context,
    Decline,
    Declined,
    Message,
    PublicError,
    ToolCall,
    Usage,
    trace_step,
)

from ..models import Model, Prompt, Reply
from ..models.faults import is_too_long
from ..parts import tool_calls
from ..tools.arguments import mended
from .compaction import SMALLEST_BUDGET, plan, smaller_budget
from .options import Declared
from .sizes import prompt_tokens, shortened
from .summaries import ID_PREFIX
from .views import View

Write = Callable[[str], None]

_LONGEST_ID = 1024


class NextModel(Protocol):
    async def __call__(self, prompt: Prompt, /, *, stream: bool = False) -> Reply:
        """Call the model. With `stream`, the client gets the text before the guard has seen it."""
        ...


AroundModel = Callable[[Context, Prompt, NextModel], Awaitable[Reply | Message | str]]


def silent(text: str) -> None:
    """A `write` for text that no client gets."""


@dataclass(frozen=True, slots=True)
class Asker:
    agent: str
    model: Model
    context_tokens: int | None
    guard: AroundModel | None

    async def ask(self, ctx: Context, prompt: Prompt, write: Write, view: View | None) -> Message:
        """The model's reply or, if there is a `view` to summarise first, the call that does so."""
        sent, budget = prompt, self.context_tokens
        if budget is not None and prompt_tokens(prompt) <= budget:
            budget = None
        refusal: Exception | None = None
        while True:
            if budget is not None:
                if view is not None and (coverage := plan(view, prompt, budget)):
                    return Message("assistant", [coverage.as_call()], self.agent)
                before, sent = sent, shortened(prompt, budget)
                if refusal and (budget < SMALLEST_BUDGET or sent == before):
                    raise PublicError(
                        f"The prompt is too long for the model of {self.agent}, even with the "
                        "earlier conversation cut down. Send a shorter message."
                    ) from refusal
            try:
                return self._mended(await self.ask_once(ctx, sent, write), sent)
            except Exception as error:
                if isinstance(error, PublicError) or not is_too_long(error):
                    raise
                refusal, size = error, prompt_tokens(sent)
                budget = smaller_budget(min(size, budget or size), error)

    async def ask_once(self, ctx: Context, prompt: Prompt, write: Write) -> Message:
        if self.guard is not None:
            return await self._guarded(ctx, prompt, write, self.guard)
        return (await self._call(ctx, prompt, write)).message

    async def _call(self, ctx: Context, prompt: Prompt, write: Write) -> Reply:
        trace_step(prompt=prompt)
        reply = await self.model.reply(prompt, write)
        if reply.usage is not None:
            ctx.report(reply.usage)
        return reply

    async def _guarded(
        self, ctx: Context, prompt: Prompt, write: Write, guard: AroundModel
    ) -> Message:
        reported: list[Usage | None] = [None]
        from_model: list[Exception] = []

        async def call_next(prompt: Prompt, /, *, stream: bool = False) -> Reply:
            try:
                reply = await self._call(ctx, prompt, write if stream else silent)
            except PublicError as error:
                from_model.append(error)
                raise
            reported.append(reply.usage)
            return reply

        try:
            given: Any = await guard(ctx, prompt, call_next)
        except PublicError as error:
            if error in from_model or isinstance(error, Decline):
                raise
            raise Decline(str(error)) from error
        if isinstance(given, Reply) and all(given.usage is not each for each in reported):
            ctx.report(given.usage or Usage())  # The guard asked a model of its own.
        message = given.message if isinstance(given, Reply) else given
        if not isinstance(message, Message | str):
            raise TypeError(
                f"around_model of {self.agent!r} returned {type(given).__name__}; "
                "return `await call_next(prompt)`, another Reply, or text."
            )
        message = Message("assistant", message) if isinstance(message, str) else message
        if any(isinstance(part, Declined) for part in message.content):
            raise Decline(message.text)
        return message

    def _mended(self, reply: Message, prompt: Prompt) -> Message:
        """With an id of its own for each call, and arguments in the form that its tool takes."""
        if tool_calls(reply) and prompt.settings.get("tool_choice") == "none":
            raise PublicError(f"{self.agent} went on calling tools when it had to answer.")
        tools = {tool.name: tool for tool in prompt.tools}
        parts, ids = [], {""}
        for part in reply.content:
            if isinstance(part, ToolCall):
                unusable = part.id in ids or len(part.id) > _LONGEST_ID
                if unusable or part.id.startswith(ID_PREFIX):
                    part = replace(part, id=f"call_{secrets.token_hex(12)}")
                ids.add(part.id)
                tool = tools.get(part.name)
                arguments = mended(part.arguments, tool.parameters if tool else {})
                part = replace(part, arguments=arguments, client=isinstance(tool, Declared))
            parts.append(part)
        return Message("assistant", parts, self.agent, reply.truncated)
