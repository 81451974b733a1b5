"""The agent: a model that calls tools until it has an answer."""

from __future__ import annotations

import secrets
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import TypeAdapter

from rejoinder.engine import Context, Declined, Message, PublicError, ToolCall, Workflow

from ..models import Model, Prompt
from ..parts import tool_calls
from ..requests import ClientTool, ToolApproval
from ..schemas import as_input, read_json, schema_of
from ..scopes import Scope, scope
from ..tools.functions import invoke
from ..tools.toolbox import Offered, Toolbox, ToolRoute, Transfer
from .options import Declared, with_format, with_options, with_tool_choice
from .views import prompting, view

Write = Callable[[str], None]

_JSON_ATTEMPTS = 3


class Agent(Workflow):
    """A workflow in which each model call and each tool call is a step.

    It says its reply and returns the `Message`; with `output`, it returns a value of that type.
    Prompts are built inside the steps, so `instructions`, `settings`, `history` and the tools can
    all be edited while runs are paused.

    Args:
        instructions: Text, or a function of the `Context` that returns it.
        tools: Functions, `@tool`s, workflows' `as_tool()` and `MCP` servers.
        description: What it is for, as told to the agents and managers that may choose it.
        settings: For the model, as the Responses API spells them: `{"temperature": 0}`.
        history: How many of the latest messages the model sees; by default, all.
        max_rounds: The most model calls in a row. The last may not use tools.
        max_tool_errors: After this many rounds in a row with a failed tool call, it must answer.
        trust_client: Whether to take instructions, tools and tool outputs from a client.
    """

    def __init__(
        self,
        name: str,
        model: Model,
        *,
        instructions: str | Callable[[Context], str | Awaitable[str]] = "",
        tools: Iterable[Offered] = (),
        output: Any = None,
        description: str | None = None,
        settings: Mapping[str, Any] | None = None,
        history: int | None = None,
        max_rounds: int = 20,
        max_tool_errors: int = 3,
        trust_client: bool = True,
        version: int = 1,
    ) -> None:
        if not callable(getattr(model, "reply", None)):
            raise TypeError(f'The agent {name!r} needs a model, such as OpenAIChat("model-name").')
        at_least(1, name, history=history, max_rounds=max_rounds, max_tool_errors=max_tool_errors)
        self.model = model
        self.instructions = instructions
        self._offered = tuple(tools)
        self._output = output
        self._settings = dict(settings or {})
        self._history = history
        self._max_rounds = max_rounds
        self._max_tool_errors = max_tool_errors
        self._trust_client = trust_client
        self._define(name, version, description, peers=())

    def _define(
        self, name: str, version: int, description: str | None, peers: Sequence[Workflow]
    ) -> None:
        self._toolbox = Toolbox(name, self._offered, peers)
        self.tool_names = self._toolbox.names
        self._adapter = None if self._output is None else TypeAdapter(self._output)

        async def agent(ctx: Context, input: list[Message]) -> Any:
            with scope(ctx, as_input(input)) as here:
                return await self._work(ctx, here)

        agent.__annotations__["return"] = Message if self._output is None else self._output
        super().__init__(
            agent,
            name=name,
            version=version,
            description=description,
            allow=(ToolApproval, ClientTool, ToolRoute, Transfer),
            parts=self._toolbox.workflows,
            edges=[(name, part.name, "tool") for part in self._toolbox.workflows],
        )

    def _among(self, peers: Sequence[Workflow]) -> Agent:
        """This agent with a tool for handing off to each peer."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self))
        copy._define(self.name, self.version, self.description, peers)
        return copy

    async def _work(self, ctx: Context, here: Scope) -> Any:
        rounds = failures = 0
        while True:
            rounds += 1
            last = rounds >= self._max_rounds or failures >= self._max_tool_errors
            prompt = partial(self._working_prompt, ctx, here, last)
            if self._adapter is None:
                reply = await self._speak(ctx, prompt, "model")
            else:
                reply = await self._fill(ctx, prompt, "model", self._adapter)
                if not (isinstance(reply, Message) and tool_calls(reply)):
                    return reply
                await ctx.append(reply)
            if not (calls := tool_calls(reply)):
                return reply
            failed, transfer = await self._toolbox.settle(ctx, calls)
            if transfer:
                return transfer
            failures = failures + 1 if failed else 0
            if any(call.client for call in calls):
                rounds = 0  # The client is in the loop, and can end it.

    async def _prompt(self, ctx: Context, here: Scope, question: str = "") -> Prompt:
        own = self.instructions
        messages = view(
            ctx.transcript, here, self.name, history=self._history, trust_client=self._trust_client
        )
        if question:
            messages.append(Message("user", question, author=self.name))
        instructions = (await invoke(own, ctx) if callable(own) else own) or ""
        if not isinstance(instructions, str):
            kind = type(instructions).__name__
            raise TypeError(f"The instructions of {self.name!r} are a {kind}; give text.")
        return Prompt(instructions, prompting(messages), (), self._settings, self.name)

    async def _working_prompt(self, ctx: Context, here: Scope, last: bool) -> Prompt:
        prompt = replace(await self._prompt(ctx, here), tools=await self._toolbox.specs())
        if not here.in_tool:  # A tool works for the agent that called it, not for the client.
            prompt = with_options(prompt, ctx.options, trusted=self._trust_client)
        return with_tool_choice(prompt, last_round=last)

    async def _speak(
        self, ctx: Context, prompt: Callable[[], Awaitable[Prompt]], step: str, quiet: bool = False
    ) -> Message:
        """One model call, streamed into the transcript."""

        async def call(write: Write) -> Message:
            return await self._ask_model(ctx, await prompt(), write)

        return await ctx.produce(call, name=step, quiet=quiet)

    async def _fill(
        self,
        ctx: Context,
        prompt: Callable[[], Awaitable[Prompt]],
        step: str,
        adapter: TypeAdapter[Any],
    ) -> Any:
        """A value that the model wrote as JSON, or else its message if it called tools.

        Neither the value nor the attempts that did not fit are streamed or join the transcript.
        """
        corrections: list[Message] = []

        async def call() -> Message:
            asked = await prompt()
            asked = replace(asked, messages=[*asked.messages, *corrections])
            asked = with_format(asked, schema_of(adapter))
            reply = await self._ask_model(ctx, asked, lambda text: None)
            # Raised here, in the step, so that resuming the run asks the model again.
            if reply.truncated:
                raise PublicError(f"{self.name} reached the token limit before its JSON was whole.")
            if any(isinstance(part, Declined) for part in reply.content):
                raise PublicError(f"{self.name} declined: {reply.text}")
            if len(corrections) == 2 * (_JSON_ATTEMPTS - 1) and not tool_calls(reply):
                try:
                    read_json(adapter, reply.text)
                except ValueError as error:
                    problem = f"{self.name} gave no usable JSON in {_JSON_ATTEMPTS} attempts."
                    raise PublicError(problem) from error
            return reply

        while True:
            reply = await ctx.step(call, name=step)
            if tool_calls(reply):
                return reply
            try:
                return read_json(adapter, reply.text)
            except ValueError as error:
                again = f"That reply cannot be used: {error}. Reply again, with only the JSON."
                wrong = Message("assistant", reply.text or "(nothing)", self.name)
                corrections += [wrong, Message("user", again, self.name)]

    async def _ask_model(self, ctx: Context, prompt: Prompt, write: Write) -> Message:
        reply = await self.model.reply(prompt, write)
        if reply.usage is not None:
            ctx.report(reply.usage)
        if tool_calls(reply.message) and prompt.settings.get("tool_choice") == "none":
            raise PublicError(f"{self.name} went on calling tools when it had to answer.")
        clients = {tool.name for tool in prompt.tools if isinstance(tool, Declared)}
        parts, ids = [], {""}
        for part in reply.message.content:
            if isinstance(part, ToolCall):
                call_id = part.id if part.id not in ids else f"call_{secrets.token_hex(12)}"
                ids.add(call_id)
                arguments = part.arguments.strip() or "{}"
                part = replace(part, id=call_id, arguments=arguments, client=part.name in clients)
            parts.append(part)
        return Message("assistant", parts, self.name, reply.message.truncated)


def at_least(least: int, owner: str, **limits: int | None) -> None:
    for option, value in limits.items():
        if value is not None and (not isinstance(value, int) or value < least):
            raise ValueError(f"{owner!r} has {option}={value!r}; give a whole number from {least}.")
