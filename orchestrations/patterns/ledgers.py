"""What the manager of a Magentic team is asked, and the progress ledger that it fills in.

The method is that of Magentic-One: a task ledger (facts and a plan), and a progress ledger.
"""

from __future__ import annotations

from typing import Any, Self

from pydantic import BaseModel, TypeAdapter, create_model, model_validator

PROMPTS = {
    "facts": """\
Before any work starts on this request, take stock of it.

{task}

Write a short fact sheet in four parts: what the request and the conversation tell us; what must \
be looked up, and where; what must be worked out; and what you can only guess. Do not plan yet.""",
    "plan": """\
This is your team:
{team}

From the fact sheet, write a short numbered plan for the request. Say who does each step, and \
leave out anyone who is not needed.""",
    "revise": """\
The plan was sent back with the feedback above. Write the whole plan again so that it meets the \
feedback. The team is still:
{team}""",
    "progress": """\
The request is:
{task}

The team is:
{team}

Fill in the progress ledger from the work so far, giving a reason before each answer.
- is_request_satisfied: is there enough to answer the request in full?
- is_in_loop: is the team repeating itself?
- is_progress_being_made: did the latest turns add something? At the start, say true.
- next_speaker: who should act now?
- instruction_or_question: what exactly should they do? Address them, and give all they need.""",
    "update_facts": """\
The work has stalled, and the team will start afresh with only your notes. Write the fact sheet \
again: keep what still holds, add all that has been learned, and replace guesses that failed.""",
    "replan": """\
Say in a sentence why the last plan stalled. Then write a new numbered plan that avoids that \
cause, for this team:
{team}""",
    "answer": """\
The work is over. Answer the user's request from what the team found, speaking to the user and \
not about the team. If any of it was left undone, say so plainly. The request was:
{task}""",
}


class Judgement(BaseModel):
    reason: str = ""

    @model_validator(mode="before")
    @classmethod
    def _bare(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"answer": value}


class YesOrNo(Judgement):
    answer: bool


class Words(Judgement):
    answer: str | None


class Progress(BaseModel):
    is_request_satisfied: YesOrNo
    is_in_loop: YesOrNo
    is_progress_being_made: YesOrNo
    next_speaker: Words
    instruction_or_question: Words

    @model_validator(mode="before")
    @classmethod
    def _nothing_left(cls, ledger: Any) -> Any:
        # With the request satisfied, models fill the other lines with "none", "" or nothing.
        done = ledger.get("is_request_satisfied") if isinstance(ledger, dict) else None
        if (done.get("answer") if isinstance(done, dict) else done) is True:
            rest = {"is_in_loop": False, "is_progress_being_made": True}
            return ledger | rest | {"next_speaker": None, "instruction_or_question": None}
        return ledger

    @model_validator(mode="after")
    def _names_somebody(self) -> Self:
        if not self.is_request_satisfied.answer and self.next_speaker.answer is None:
            raise ValueError("the request is not satisfied, so name the next_speaker")
        return self

    @property
    def stalled(self) -> bool:
        return self.is_in_loop.answer or not self.is_progress_being_made.answer


def progress_form(member: Any) -> TypeAdapter[Progress]:
    """The progress ledger of a team whose names are of the type `member`."""
    speaker = create_model("Speaker", __base__=Words, answer=(member | None, ...))
    return TypeAdapter(create_model("Ledger", __base__=Progress, next_speaker=(speaker, ...)))
