"""The agent: a model that calls tools until it has an answer."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, overload

from pydantic import TypeAdapter
from typing_extensions import TypeVar

from rejoinder.engine import Context, Decline, Declined, Message, PublicError, ToolCall, Workflow

from ..models import Model, Prompt
from ..models.providers import as_model
from ..parts import tool_calls
from ..requests import ClientTool, EditableApproval, ToolApproval
from ..schemas import as_input, read_json, schema_of
from ..scopes import Scope, scope
from ..tools.functions import invoke
from ..tools.handoffs import Transfer
from ..tools.routes import ToolRoute, VotedRoute
from ..tools.toolbox import AroundTool, Offered, Toolbox
from .asking import AroundModel, Asker, Write, silent
from .compaction import SMALLEST_BUDGET, summarise
from .options import with_format, with_options, with_tool_choice
from .summaries import Coverage, summary_part
from .views import View, prompting

if TYPE_CHECKING:
    from pydantic_ai.models import Model as PydanticModel

    AnyModel = Model | PydanticModel | str

Out = TypeVar("Out", covariant=True, default=Any)
Instructions = str | Callable[[Context], str | Awaitable[str]]
Prepare = Callable[[], Awaitable[tuple[Prompt, View | None]]]
"""Builds a prompt inside its step. It gives the view behind it too, if that may be summarised."""

_JSON_ATTEMPTS = 3
_PIECE_TOKENS = 32_000
"""How much a model of unknown size is asked to summarise at once."""
_MOST_SUMMARIES = 8
"""In a row. Each at least halves the prompt."""


class _Options(TypedDict, total=False):
    """Those of `Agent`, for its overloads."""

    instructions: Instructions
    tools: Iterable[Offered]
    description: str | None
    settings: Mapping[str, Any] | None
    history: int | None
    context_tokens: int | None
    around_model: AroundModel | None
    around_tool: AroundTool | None
    max_rounds: int
    max_tool_errors: int
    trust_client: bool
    version: int


class Agent(Workflow[Any, Out]):
    """A workflow in which each model call and each tool call is a step.

    It says its reply and returns the `Message`; with `output`, it returns a value of that type.
    Prompts are built inside the steps, so `instructions`, `settings`, `history` and the tools can
    all be edited while runs are paused.

    Args:
        model: A `Model`, a pydantic-ai model, or the name of one.
        instructions: Text, or a function of the `Context` that returns it.
        tools: Functions, `@tool`s, workflows' `as_tool()` and `MCP` servers.
        description: What it is for, as told to the agents and managers that may choose it.
        settings: For the model, as the Responses API spells them: `{"temperature": 0}`.
        history: How many of the latest messages the model sees; by default, all.
        context_tokens: Past about this many in a prompt, its older messages are summarised.
        around_model: `async def guard(ctx, prompt, call_next)`, around each model call.
        around_tool: `async def audit(ctx, call, call_next)`, around each tool that runs here.
        max_rounds: The most model calls in a row. The last may not use tools.
        max_tool_errors: After this many rounds in a row with a failed tool call, it must answer.
        trust_client: Whether to take instructions, tools and tool outputs from a client.
    """

    @overload
    def __init__(
        self: Agent[Message],
        name: str,
        model: AnyModel,
        *,
        output: None = None,
        **options: Unpack[_Options],
    ) -> None: ...
    @overload
    def __init__(
        self, name: str, model: AnyModel, *, output: type[Out], **options: Unpack[_Options]
    ) -> None: ...
    @overload
    def __init__(
        self: Agent[Any], name: str, model: AnyModel, *, output: Any, **options: Unpack[_Options]
    ) -> None: ...
    def __init__(
        self,
        name: str,
        model: AnyModel,
        *,
        instructions: Instructions = "",
        tools: Iterable[Offered] = (),
        output: Any = None,
        description: str | None = None,
        settings: Mapping[str, Any] | None = None,
        history: int | None = None,
        context_tokens: int | None = None,
        around_model: AroundModel | None = None,
        around_tool: AroundTool | None = None,
        max_rounds: int = 20,
        max_tool_errors: int = 3,
        trust_client: bool = True,
        version: int = 1,
    ) -> None:
        at_least(1, name, history=history, max_rounds=max_rounds, max_tool_errors=max_tool_errors)
        at_least(SMALLEST_BUDGET, name, context_tokens=context_tokens)
        for option, hook in (("around_model", around_model), ("around_tool", around_tool)):
            if hook is not None and not callable(hook):
                raise TypeError(f"{option}= of {name!r} is an async function, not {hook!r}.")
        self.model = as_model(name, model)
        self.instructions = instructions
        self._offered = tuple(tools)
        self._output = output
        self._settings = dict(settings or {})
        self._history = history
        self._context_tokens = context_tokens
        self._around_model = around_model
        self._around_tool = around_tool
        self._max_rounds = max_rounds
        self._max_tool_errors = max_tool_errors
        self._trust_client = trust_client
        self._define(name, version, description, peers=())

    def _define(
        self, name: str, version: int, description: str | None, peers: Sequence[Workflow]
    ) -> None:
        self._toolbox = Toolbox(name, self._offered, peers, self._around_tool)
        self.tool_names, self.summariser = self._toolbox.names, self._summariser
        self.tools_to_approve = self._toolbox.to_approve
        self.round_step = "model"
        """The step that begins a round. A host may end a turn before it, to bring a message."""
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
            allow=(ToolApproval, ClientTool, ToolRoute, Transfer, VotedRoute, EditableApproval),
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
        rounds = failures = summaries = 0
        while True:
            last = rounds + 1 >= self._max_rounds or failures >= self._max_tool_errors
            prepare = partial(self._working_prompt, ctx, here, last, summaries < _MOST_SUMMARIES)
            if self._adapter is None:
                reply = await self._speak(ctx, prepare, self.round_step)
            else:
                reply = await self._fill(ctx, prepare, self.round_step, self._adapter)
                if not (isinstance(reply, Message) and tool_calls(reply)):
                    return reply
                reply = await ctx.append(reply)
            if not (calls := tool_calls(reply)):
                return reply
            if summary_part(reply):
                await self._toolbox.settle_own(ctx, calls[0], partial(self._summarise, ctx, here))
                summaries += 1
                continue
            failed, transfer = await self._toolbox.settle(ctx, calls)
            if transfer:
                return transfer
            failures, summaries = failures + 1 if failed else 0, 0
            # With a client's tool, the client is in the loop and can end it.
            rounds = 0 if any(call.client for call in calls) else rounds + 1

    @property
    def _asker(self) -> Asker:
        return Asker(self.name, self.model, self._context_tokens, self._around_model)

    def _view(self, ctx: Context, here: Scope) -> View:
        return View(
            ctx.transcript, here, self.name, history=self._history, trust_client=self._trust_client
        )

    async def _prompt(self, ctx: Context, view: View, question: str = "") -> Prompt:
        own, messages = self.instructions, view.messages()
        if question:
            messages.append(Message("user", question, author=self.name))
        instructions = (await invoke(own, ctx) if callable(own) else own) or ""
        if not isinstance(instructions, str):
            kind = type(instructions).__name__
            raise TypeError(f"The instructions of {self.name!r} are a {kind}; give text.")
        return Prompt(instructions, prompting(messages), (), self._settings, self.name)

    async def _working_prompt(
        self, ctx: Context, here: Scope, last: bool, may_summarise: bool
    ) -> tuple[Prompt, View | None]:
        view = self._view(ctx, here)
        prompt = replace(await self._prompt(ctx, view), tools=await self._toolbox.specs())
        if not here.in_tool:  # A tool works for the agent that called it, not for the client.
            prompt = with_options(prompt, ctx.options, trusted=self._trust_client)
        return with_tool_choice(prompt, last_round=last), view if may_summarise else None

    async def _summarise(self, ctx: Context, here: Scope, call: ToolCall) -> str:
        async def ask(prompt: Prompt) -> Message:
            try:
                return await self._asker.ask_once(ctx, prompt, silent)
            except Decline as refusal:  # It is about old messages, and must not end this turn.
                return Message("assistant", [Declined(str(refusal))])

        settings = {k: v for k, v in self._settings.items() if k not in ("text", "tool_choice")}
        base = Prompt(settings=settings, agent=self.name)
        return await summarise(self._view(ctx, here), Coverage.of(call), base, ask)

    def _summariser(self) -> Workflow[Any, Any]:
        """For a host: a workflow that returns a summary of its input, by this agent's model."""

        async def compact(ctx: Context, input: list[Message]) -> str:
            tokens = self._context_tokens or _PIECE_TOKENS
            whole = Coverage(len(ctx.transcript), (), (), tokens, False, self._trust_client, 0)
            with scope(ctx, input) as here:

                async def summary() -> str:
                    return await self._summarise(ctx, here, whole.as_call())

                return await ctx.step(summary)

        return Workflow(compact, name=self.name)

    async def _speak(
        self, ctx: Context, prepare: Prepare, step: str, quiet: bool = False
    ) -> Message:
        """One model call, streamed into the transcript."""

        async def call(write: Write) -> Message:
            prompt, view = await prepare()
            return await self._asker.ask(ctx, prompt, write, view)

        return await ctx.produce(call, name=step, quiet=quiet, author=self.name)

    async def _fill(
        self, ctx: Context, prepare: Prepare, step: str, adapter: TypeAdapter[Any]
    ) -> Any:
        """A value that the model wrote as JSON, or else its message if it called tools.

        Neither the value nor the attempts that did not fit are streamed or join the transcript.
        """
        corrections: list[Message] = []

        async def call() -> Message:
            prompt, view = await prepare()
            prompt = replace(prompt, messages=[*prompt.messages, *corrections])
            prompt = with_format(prompt, schema_of(adapter))
            reply = await self._asker.ask(ctx, prompt, silent, view)
            # Raised here, in the step, so that resuming the run asks the model again.
            if reply.truncated:
                raise PublicError(f"{self.name} reached the token limit before its JSON was whole.")
            if any(isinstance(part, Declined) for part in reply.content):
                raise PublicError(f"{self.name} declined: {reply.text}")
            try:
                return reply if tool_calls(reply) else _with_only_json(reply, adapter)
            except ValueError as error:
                if len(corrections) < 2 * (_JSON_ATTEMPTS - 1):
                    return reply
                problem = f"{self.name} gave no usable JSON in {_JSON_ATTEMPTS} attempts."
                raise PublicError(problem) from error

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


def _with_only_json(reply: Message, adapter: TypeAdapter[Any]) -> Message:
    """Less any commentary before its last part, or reasoning whose opening tag was the prompt's."""
    last = Message("assistant", reply.content[-1:]).text
    for text in (reply.text, last):
        with suppress(ValueError):
            read_json(adapter, text)
            return Message("assistant", text, reply.author)
    read_json(adapter, text := last.rpartition("</think>")[2])
    return Message("assistant", text, reply.author)


def at_least(least: int, owner: str, **limits: int | None) -> None:
    for option, value in limits.items():
        if value is not None and (not isinstance(value, int) or value < least):
            raise ValueError(f"{owner!r} has {option}={value!r}; give a whole number from {least}.")
