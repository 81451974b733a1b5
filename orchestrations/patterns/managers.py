"""An agent in the chair: it is asked questions about a conversation, and calls no tools."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, TypeAdapter

from rejoinder.engine import Context, Message, Workflow

from ..agent.loop import Agent
from ..agent.options import with_options, with_tool_choice
from ..models import Prompt
from ..scopes import current

M = TypeVar("M", bound=BaseModel)


class Manager:
    """Questions are put inside the step and kept nowhere, so rewording one strands no run."""

    def __init__(self, owner: str, agent: Agent, members: Sequence[Workflow]) -> None:
        if not isinstance(agent, Agent) or agent._offered or agent._output is not None:
            raise TypeError(
                f"The manager of {owner!r} must be an Agent without tools= or output=; "
                "give those to a participant."
            )
        self.agent = agent
        self.team = "\n".join(f"- {m.name}: {m.description or 'no description'}" for m in members)
        names = {member.name.casefold(): member.name for member in members}
        exact = {member.name for member in members}

        def spelled(name: Any) -> Any:
            loose = isinstance(name, str) and name not in exact
            return names.get(name.strip().casefold(), name) if loose else name

        choices: Any = Literal[tuple(member.name for member in members)]
        self.member: Any = Annotated[choices, BeforeValidator(spelled)]
        """The type of a participant's name."""

    async def note(self, ctx: Context, question: str, step: str) -> Message:
        """A reply in free text, which the team sees and the client gets as a note."""
        prompt = partial(self._prompt, ctx, question)
        return await self.agent._speak(ctx, prompt, f"model:{step}", quiet=True)

    async def answer(self, ctx: Context, question: str) -> Message:
        """A reply to the user."""
        prompt = partial(self._prompt, ctx, question, for_client=True)
        return await self.agent._speak(ctx, prompt, "model:answer")

    async def decide(self, ctx: Context, question: str, step: str, form: TypeAdapter[M]) -> M:
        prompt = partial(self._prompt, ctx, question)
        decision: M = await self.agent._fill(ctx, prompt, f"model:{step}", form)
        return decision

    async def _prompt(
        self, ctx: Context, question: str, for_client: bool = False
    ) -> tuple[Prompt, None]:
        """With no view: a manager reads its team's summaries, and writes none."""
        here = current()
        prompt = await self.agent._prompt(ctx, self.agent._view(ctx, here), question)
        if for_client and not here.in_tool:
            prompt = with_options(prompt, ctx.options, trusted=self.agent._trust_client)
        return with_tool_choice(replace(prompt, tools=()), last_round=True), None
