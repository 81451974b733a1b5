"""Putting a framework's requests to people, between two legs."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from pydantic import ConfigDict, create_model

from rejoinder.engine import (
    Context,
    Message,
    Request,
    RequestWithdrawn,
    ToolCall,
    ToolResult,
    Workflow,
)

from ..requests import Approval, ClientTool, HandoffUserInput, Reviewer, ToolApproval, denial
from ..tools.handoffs import Transfer
from .adapter import Asked, Custom
from .storage import Storage


class Asker:
    """Asks for one call of a hosted workflow. `peers` are whom it may hand off to, by tool name."""

    def __init__(
        self,
        ctx: Context,
        name: str,
        reviewer: Reviewer,
        storage: Storage,
        peers: Mapping[str, Workflow],
    ) -> None:
        self._ctx, self._name, self._reviewer = ctx, name, reviewer
        self._storage, self._peers = storage, peers
        self.announced: set[str] = set()
        """The ids of the tool calls that it has put in the transcript."""

    def _peer(self, asked: Asked) -> Workflow | None:
        request = asked.request
        return self._peers.get(request.name) if isinstance(request, ClientTool) else None

    async def transfer(self, asked: list[Asked]) -> Transfer | None:
        """The first handoff, if the model called nothing else that is still to be settled."""
        peers = [self._peer(each) for each in asked]
        if peers[0] is None or None in peers:
            return None
        await self._announce(asked[0])
        await self._settle(asked[0], f"Transferred to {peers[0].name}.")
        return Transfer(peers[0].name)

    async def ask_all(self, asked: list[Asked]) -> dict[str, Any]:
        for each in asked:
            await self._announce(each)
        answers = await self._ctx.gather(*map(self._ask, asked))
        return {each.id: answer for each, answer in zip(asked, answers, strict=True)}

    async def _ask(self, asked: Asked) -> Any:
        ctx, reviewer, request = self._ctx, self._reviewer, request_of(asked)
        if self._peer(asked):
            return await self._settle(asked, "Not taken: hand off once the other calls are done.")
        if isinstance(request, ClientTool):
            return await self._settle(asked, await ctx.ask(request, repeatable=True))
        if isinstance(request, HandoffUserInput):
            return await ctx.ask(request)
        if isinstance(request, ToolApproval):
            return await self._approve(asked, request)
        answer_type = self._storage.thaw(asked.answer_type)
        ask: Callable[..., Any] = ctx.ask  # It takes an answer type beside a request too.
        to, notify, timeout = reviewer.to, reviewer.notify, reviewer.timeout
        return await ask(request, answer_type, to=to, notify=notify, timeout=timeout)

    async def _approve(self, asked: Asked, request: ToolApproval) -> Approval:
        """The answer. If it is no, its reason is the sentence for the model to read."""
        outcome: Approval | Exception
        try:
            outcome = await self._reviewer.ask(self._ctx, request)
        except (TimeoutError, RequestWithdrawn) as error:
            outcome = error
        if (told := denial(outcome)) is None:
            return Approval(approved=True)
        return Approval(approved=False, reason=await self._settle(asked, told))

    async def _announce(self, asked: Asked) -> None:
        """Put a call that waits in the transcript, so that other turns see it waiting."""
        if asked.call_id is None:
            return
        match asked.request:
            case ToolApproval(tool=name, arguments=arguments):
                call = ToolCall(asked.call_id, name, json.dumps(arguments, ensure_ascii=False))
            case ClientTool(name=name, arguments=text):
                call = ToolCall(asked.call_id, name, text, client=not self._peer(asked))
        self.announced.add(call.id)
        await self._ctx.append(Message("assistant", [call], self._name))

    async def _settle(self, asked: Asked, output: str) -> str:
        if asked.call_id is not None:
            result = ToolResult(asked.call_id, output)
            await self._ctx.append(Message("tool", [result], self._name))
        return output


def request_of(asked: Asked) -> Request[Any]:
    request = asked.request
    if isinstance(request, Custom):
        return request_class(request.kind).model_validate(request.fields)
    return request


def kind_of(asked: Asked) -> str:
    request = asked.request
    return request.kind if isinstance(request, Custom) else request.__wire_name__


class _AnyFields(Request[Any]):
    model_config = ConfigDict(extra="allow")


@cache
def request_class(kind: str) -> type[Request[Any]]:
    """A request with this name on the wire, and whatever fields it is given."""
    return create_model(kind, __base__=_AnyFields, __cls_kwargs__={"name": kind})
