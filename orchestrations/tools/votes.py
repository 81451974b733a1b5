"""The approval of a call by several people, or by someone who may change its arguments."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any

from pydantic import AfterValidator

from rejoinder.engine import Context, PublicError

from ..requests import Approval, EditableApproval, Reviewer, ToolApproval
from .arguments import plain
from .functions import Tool


@dataclass(frozen=True)
class Edit:
    written: str
    """The arguments as the approver gave them, as JSON."""
    shown: dict[str, Any]
    """As validated, defaults included."""


async def vote(
    ctx: Context,
    request: ToolApproval,
    reviewer: Reviewer,
    tool: Tool | None,
    *,
    need: int,
    editable: bool,
) -> tuple[Approval, Edit | None]:
    """The last answer, and the last edit. Whoever edits casts the first vote for the new call."""

    async def validate(written: str) -> dict[str, Any]:
        if tool is None:
            raise PublicError(f"The tool {request.tool!r} is no longer available.")
        shown: dict[str, Any] = plain(tool.parse(written))
        return shown

    ask: Any = ctx.ask  # its overloads give no request another answer type
    voted: list[str | None] = []
    edit = None
    while True:
        answer = await ask(
            request,
            _answer_type(tool) if editable else Approval,
            to=reviewer.to,
            notify=reviewer.notify,
            timeout=reviewer.timeout,
            exclude=voted if need > 1 else None,
            signed=True,
        )
        if not answer.value.approved:
            return answer.value, None
        if editable and answer.value.arguments is not None:
            written = json.dumps(answer.value.arguments, ensure_ascii=False)
            if (shown := await ctx.step(validate, written)) != request.arguments:
                edit, voted = Edit(written, shown), []
                request = ToolApproval(tool=request.tool, arguments=shown)
        voted.append(answer.user)
        if len(voted) == need:
            return answer.value, edit


@cache
def _answer_type(tool: Tool | None) -> Any:
    """With it, arguments that do not fit are refused as an answer is, and the request stays."""

    def check(answer: EditableApproval) -> EditableApproval:
        if tool is not None and answer.approved and answer.arguments is not None:
            try:
                tool.parse(json.dumps(answer.arguments))
            except ValueError as error:
                raise ValueError(f"bad arguments for {tool.spec.name}: {error}") from None
        return answer

    return Annotated[EditableApproval, AfterValidator(check)]
