"""What agents and patterns ask of people, and the answers that they take."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, StrictBool, model_validator

from rejoinder.engine import Context, Message, Request, read_messages, read_yes_no

A = TypeVar("A")
Notify = Callable[..., Any]
Timeout = float | timedelta


class Approval(BaseModel):
    """Yes or no, and if no, what the model should be told."""

    model_config = ConfigDict(extra="forbid")

    approved: StrictBool
    reason: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _read(cls, answer: Any) -> Any:
        if isinstance(answer, dict):
            return answer
        if (approved := _yes_no(answer)) is None:
            raise ValueError('answer yes or no, or {"approved": false, "reason": "..."}')
        return {"approved": approved}


def denial(outcome: Approval | Exception) -> str | None:
    """What the model is told of a call that was denied, timed out or withdrawn. None for a yes."""
    if isinstance(outcome, Approval):
        if outcome.approved:
            return None
        reason = outcome.reason or "no reason was given."
    elif isinstance(outcome, TimeoutError):
        reason = "nobody approved it in time."
    else:
        reason = "the request for approval was withdrawn."
    return f"Declined, so the tool did not run: {reason}"


class EditableApproval(Approval):
    """Yes or no. A yes may bring the arguments to run with, which replace all that were shown."""

    arguments: dict[str, Any] | None = None


class Review(BaseModel):
    """Approval, or what to change."""

    model_config = ConfigDict(extra="forbid")

    approved: StrictBool = False
    feedback: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _read(cls, answer: Any) -> Any:
        # Agent Framework sends a list of messages, under one of these keys; an empty one approves.
        if isinstance(answer, dict) and answer.keys() in ({"review"}, {"messages"}):
            (answer,) = answer.values()
            if not isinstance(answer, list):
                raise ValueError("give a list of messages, or an empty list to approve")
        if isinstance(answer, list):
            if not answer:
                return {"approved": True}
            answer = "\n".join(message.text for message in read_messages(answer))
        elif isinstance(answer, dict) and answer:
            return answer
        elif (approved := _yes_no(answer)) is not None:
            return {"approved": approved}
        if not isinstance(answer, str | int | float) or not str(answer).strip():
            raise ValueError("answer yes to approve, or say what to change")
        return {"feedback": str(answer)}


def objection_of(review: Review) -> str | None:
    """What the author is told of a review. None if it approves."""
    return None if review.approved else review.feedback or "That was not approved. Try another way."


def _yes_no(answer: Any) -> bool | None:
    if isinstance(answer, bool):
        return answer
    return read_yes_no(answer) if isinstance(answer, str) else None


class ToolApproval(Request[Approval], name="tool_approval"):
    """May this tool run, with exactly these arguments?"""

    tool: str
    arguments: dict[str, Any]

    @property
    def prompt(self) -> str:
        return f"Allow {self.tool} to run with {json.dumps(self.arguments, ensure_ascii=False)}?"


class ClientTool(Request[str], name="client_tool"):
    """A call of a tool that the client declared, and runs."""

    name: str
    arguments: str


class HandoffUserInput(Request[list[Message]], name="handoff_user_input", takes_text=True):
    """The user's next turn in a handoff. An empty list ends it."""

    agent: str
    prompt: str


class OutputReview(Request[Review], name="output_review", takes_text=True):
    """A participant's draft, to approve or send back."""

    agent: str
    draft: str

    @property
    def prompt(self) -> str:
        return f"Approve this draft by {self.agent}, or say what to change.\n\n{self.draft}"


class PlanReview(Request[Review], name="plan_review", takes_text=True):
    """A manager's plan, to approve or send back."""

    facts: str
    plan: str
    stalled: bool = False
    """It replaces a plan that made no progress."""

    @property
    def prompt(self) -> str:
        return f"Approve this plan, or say what to change.\n\n{self.plan}"


@dataclass(frozen=True, slots=True)
class Reviewer:
    """Whom a request goes to, how they hear of it, and how long they have."""

    to: str | None = None
    notify: Notify | None = None
    timeout: Timeout | None = None

    async def ask(self, ctx: Context, request: Request[A]) -> A:
        return await ctx.ask(request, to=self.to, notify=self.notify, timeout=self.timeout)

    def require(self, asked: object, owner: str, option: str) -> Reviewer:
        """Refuse an address for a request that is never made: it would look like a safeguard."""
        if not asked and self != Reviewer():
            raise ValueError(f"{owner} has to=, notify= or timeout= but asks nobody; set {option}.")
        return self
