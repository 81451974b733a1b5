"""Agent Framework's messages and requests as ours, and its objects as stored values."""

from __future__ import annotations

import json
import mimetypes
import operator
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from types import UnionType
from typing import Any, Union, get_args, get_origin

import agent_framework as af

from rejoinder.engine import (
    File,
    Image,
    Message,
    Part,
    PublicError,
    Question,
    ToolCall,
    ToolResult,
    Usage,
)

from ...requests import (
    ClientTool,
    HandoffUserInput,
    OutputReview,
    PlanReview,
    ToolApproval,
    objection_of,
)
from ..adapter import Asked, Custom, Leg, parse_input
from ..declared import is_storable_class
from ..storage import Form, as_json, by_attributes
from .instances import WORKFLOW_MODULES

# The provider's own objects, which the framework too leaves out whenever it copies a message.
_RAW = ("raw_representation", "_operation_state")


def forms() -> list[Form]:
    found = [
        by_attributes(lambda: af.Content("error"), *_RAW),
        by_attributes(lambda: af.Message("user"), *_RAW),
        by_attributes(af.AgentResponse, *_RAW),
        by_attributes(af.AgentResponseUpdate, *_RAW),
        by_attributes(af.ChatResponse, *_RAW),
        by_attributes(lambda: af.WorkflowEvent("output", origin=af.WorkflowEventSource.EXECUTOR)),
        Form(af.AgentSession, af.AgentSession.to_dict, af.AgentSession.from_dict),
    ]
    if patterns := orchestrations():
        found.append(by_attributes(patterns.MagenticResetSignal))
    return found


def classes() -> Iterator[type]:
    """The dataclasses and enums that the framework's workflows pass around."""
    for name, module in list(sys.modules.items()):
        if name.startswith(WORKFLOW_MODULES):
            defined = (cls for cls in vars(module).values() if is_storable_class(cls))
            yield from (cls for cls in defined if cls.__module__ == name)


def orchestrations() -> Any:
    """The package of handoff, group chat and Magentic, if the user's code has loaded it."""
    return sys.modules.get("agent_framework_orchestrations")


def to_messages(messages: Iterable[Message], *, with_tools: bool = True) -> list[Any]:
    converted = []
    for message in messages:
        parts = [
            p for p in message.content if with_tools or not isinstance(p, ToolCall | ToolResult)
        ]
        if parts and (with_tools or message.role != "tool"):
            converted.append(af.Message(message.role, [_content(part) for part in parts]))
    return converted


def _content(part: Part) -> Any:
    match part:
        case ToolCall():
            return af.Content.from_function_call(part.id, part.name, arguments=part.arguments)
        case ToolResult():
            return af.Content.from_function_result(part.call_id, result=part.output)
        case Image(file_id=str(file_id)) | File(file_id=str(file_id)):
            return af.Content.from_hosted_file(file_id)
        case Image(url=url):
            return _linked(url or "", "image/*", detail=part.detail)
        case File():
            kind = mimetypes.guess_type(part.filename or part.url or "")[0] or "application/pdf"
            data = part.data and (
                part.data if ":" in part.data[:5] else f"data:{kind};base64,{part.data}"
            )
            return _linked(data or part.url or "", kind, filename=part.filename)
    return af.Content.from_text(part.text)


def _linked(uri: str, kind: str, **more: str | None) -> Any:
    properties = {name: value for name, value in more.items() if value}
    media_type = None if uri.startswith("data:") else kind
    return af.Content.from_uri(uri, media_type=media_type, additional_properties=properties)


def to_usage(details: Any) -> Usage | None:
    names = (
        *("input_token_count", "output_token_count", "cache_read_input_token_count"),
        *("cache_creation_input_token_count", "reasoning_output_token_count"),
    )
    return Usage(*(details.get(name) or 0 for name in names)) if details else None


def to_asked(event: Any, executors: Iterable[Any] = ()) -> Asked:
    """What to ask for a pending `request_info` of one of these executors."""
    id, data, patterns = event.request_id, event.data, orchestrations()
    if isinstance(data, af.Content):
        return _about_a_call(id, data)
    if patterns and isinstance(data, patterns.HandoffAgentUserRequest):
        prompt = data.agent_response.text or "Go on."
        return Asked(id, HandoffUserInput(agent=event.source_executor_id, prompt=prompt))
    if patterns and isinstance(data, patterns.MagenticPlanReviewRequest):
        return Asked(id, _plan_review(data, executors))
    if patterns and event.response_type is patterns.AgentRequestInfoResponse:
        return Asked(id, OutputReview(agent=data.executor_id, draft=data.agent_response.text))
    answer_type = _MESSAGE_TYPES.get(event.response_type, event.response_type)
    if isinstance(data, str):
        return Asked(id, Question(prompt=data), answer_type)
    shown = as_json(data)
    fields = shown if isinstance(shown, dict) else {"value": shown}
    return Asked(id, Custom(type(data).__name__, fields), answer_type)


_MESSAGE_TYPES = {af.Message: Message, list[af.Message]: list[Message]}


def _plan_review(request: Any, executors: Iterable[Any]) -> PlanReview:
    """The request has task, team, facts and plan in one text. A standard manager has the parts."""
    whole = request.plan.text
    for executor in executors:
        ledger: Any = getattr(getattr(executor, "_manager", None), "task_ledger", None)
        if hasattr(ledger, "facts") and ledger.plan.text in whole:
            facts, plan = ledger.facts.text, ledger.plan.text
            return PlanReview(facts=facts, plan=plan, stalled=request.is_stalled)
    return PlanReview(facts="", plan=whole, stalled=request.is_stalled)


def _about_a_call(id: str, content: Any) -> Asked:
    if content.type == "function_approval_request":
        call = content.function_call
        request = ToolApproval(tool=call.name, arguments=as_json(call.parse_arguments() or {}))
        return Asked(id, request, call_id=call.call_id)
    if content.type == "function_call":
        arguments = json.dumps(as_json(content.parse_arguments() or {}), ensure_ascii=False)
        return Asked(
            id, ClientTool(name=content.name, arguments=arguments), call_id=content.call_id
        )
    raise PublicError(f"The agent asks for {content.type}, which a hosted agent cannot be given.")


def to_response(event: Any, answer: Any) -> Any:
    """The answer to `to_asked(event)`, as the type that the framework waits for."""
    data = event.data
    match to_asked(event).request:
        case ToolApproval():
            return data.to_function_approval_response(answer.approved)
        case ClientTool():
            return af.Content.from_function_result(data.call_id, id=data.id, result=answer)
        case PlanReview() | OutputReview():
            feedback = objection_of(answer)
            return event.response_type([] if feedback is None else [af.Message("user", [feedback])])
        case HandoffUserInput():
            return to_messages(answer)
    if event.response_type not in _MESSAGE_TYPES:
        return answer
    return to_messages([answer])[0] if isinstance(answer, Message) else to_messages(answer)


def to_input(leg: Leg, annotations: Iterable[Any], with_tools: bool) -> Any:
    """A turn's input, as the richest of the types that the workflow takes."""
    if leg.value is not None:
        return leg.value[0]
    takes = [member for each in annotations for member in _members(each)]
    if any(map(_is_list_of_messages, takes)):
        return to_messages(leg.prompt, with_tools=with_tools)
    if af.Message in takes:
        parts = [part for message in to_messages(leg.input) for part in message.contents]
        return af.Message("user", parts)
    if af.AgentExecutorRequest in takes:
        return af.AgentExecutorRequest(to_messages(leg.input))
    if any(each in (str, Any, object) for each in takes):
        return leg.text
    return parse_input(leg.text, reduce(operator.or_, takes))


def _members(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def _is_list_of_messages(annotation: Any) -> bool:
    is_list = get_origin(annotation) in (list, Sequence)
    return is_list and af.Message in _members(get_args(annotation)[0])
