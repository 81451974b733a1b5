"""Saving each model call and tool call, also those of guardrails and of agents as tools."""

from __future__ import annotations

import copy
from collections.abc import AsyncIterator, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any

import agents
from agents.run_internal import run_loop, tool_execution
from agents.tool import _FunctionToolInvocationResult
from openai._models import construct_type
from openai.types.responses import (
    Response,
    ResponseCompletedEvent,
    ResponseOutputItem,
    ResponseUsage,
)

from rejoinder.engine import ToolCall, Usage

from ..attempt import ModelCall, Place, Voice, here


@dataclass
class Run:
    """What the hooks need to know of the leg."""

    team: list[Any]
    """The agents that may talk to the user."""
    tools: list[Any]
    """Those that the client runs, and those that hand off to another workflow."""
    holds_text: bool
    """A guardrail may yet refuse what is being said, so none of it is streamed."""
    own_context: Any
    """The conversation's context, which tools may change. None if the context is `deps`."""

    def leads(self, agent: Any) -> bool:
        place = here()
        return place is not None and not place.in_tool and any(agent is each for each in self.team)


running: ContextVar[Run | None] = ContextVar("rejoinder.sdk_run", default=None)


def install() -> None:
    get_model, get_tools = run_loop.get_model, agents.AgentBase.get_all_tools
    invoke = tool_execution._invoke_function_tool_with_metadata

    @wraps(get_model)
    def saving_model(agent: Any, *more: Any) -> Any:
        model, place, run = get_model(agent, *more), here(), running.get()
        if place is None or run is None:
            return model
        saving = copy.copy(model)  # The SDK looks at a model's class.
        vars(saving).update(
            get_response=partial(_get_response, place, agent, model),
            stream_response=partial(_stream_response, place, run, agent, model),
        )
        return saving

    @wraps(get_tools)
    async def with_outside_tools(agent: Any, *more: Any) -> Any:
        tools, run = await get_tools(agent, *more), running.get()
        return [*tools, *run.tools] if run is not None and run.leads(agent) else tools

    @wraps(invoke)
    async def saving_tool(**named: Any) -> Any:
        place, run, tool = here(), running.get(), named["function_tool"]
        if place is None or run is None or any(tool is each for each in run.tools):
            return await invoke(**named)
        return await _call_tool(place, run.own_context, partial(invoke, **named), **named)

    run_loop.get_model = saving_model
    agents.AgentBase.get_all_tools = with_outside_tools
    tool_execution._invoke_function_tool_with_metadata = saving_tool


def _model_call(
    place: Place, agent: Any, system_instructions: Any, input: Any, *_: Any, **__: Any
) -> ModelCall:
    return place.agent_call(agent.name, input if isinstance(input, str) else input[:1])


async def _get_response(place: Place, agent: Any, model: Any, *given: Any, **named: Any) -> Any:
    """A reply that is not streamed: a guardrail's, or that of an agent used as a tool."""
    call = _model_call(place, agent, *given, **named)
    if call.done:
        output, response_id = call.result
        items = [construct_type(value=item, type_=ResponseOutputItem) for item in output]
        return agents.ModelResponse(items, agents.Usage(), response_id)
    with call.running():
        response = await model.get_response(*given, **named)
    output = [item.model_dump(mode="json", exclude_unset=True) for item in response.output]
    await _save(call, [output, response.response_id], response.usage)
    return response


async def _stream_response(
    place: Place, run: Run, agent: Any, model: Any, *given: Any, **named: Any
) -> AsyncIterator[Any]:
    call = _model_call(place, agent, *given, **named)
    if call.done:
        yield _completed(call.result)
        return
    speaks = run.leads(agent) and not run.holds_text and agent.output_type in (None, str)
    voice = Voice(place.attempt, agent.name)
    with call.running(voice):
        async for event in _events(model, *given, **named):
            if speaks and event.type in ("response.output_text.delta", "response.refusal.delta"):
                voice.write(event.delta)
            elif event.type == "response.completed":
                response = event.response
                voice.end(response.output_text if speaks else "")
                saved = response.model_dump(
                    mode="json", include={"id", "output", "status"}, exclude_unset=True
                )
                await _save(call, saved, response.usage)
            yield event


async def _events(model: Any, *given: Any, **named: Any) -> AsyncIterator[Any]:
    try:
        async for event in model.stream_response(*given, **named):
            yield event
    except NotImplementedError:  # A model of the user's own, written for `Runner.run`.
        whole = await model.get_response(*given, **named)
        usage = {name: getattr(whole.usage, name) for name in ResponseUsage.model_fields}
        yield _completed({"id": whole.response_id, "output": whole.output, "usage": usage})


def _completed(response: dict[str, Any]) -> Any:
    built = construct_type(value=response, type_=Response)
    return ResponseCompletedEvent.model_construct(
        type="response.completed", response=built, sequence_number=0
    )


async def _save(call: ModelCall, saved: Any, usage: Any) -> None:
    given, made = (getattr(usage, f"{kind}_tokens_details", None) for kind in ("input", "output"))
    details = ((given, "cached_tokens"), (given, "cache_write_tokens"), (made, "reasoning_tokens"))
    more = [getattr(holder, name, None) or 0 for holder, name in details]
    call.finish(saved, usage and Usage(usage.input_tokens, usage.output_tokens, *more))
    await call.attempt.commit()


async def _call_tool(
    place: Place,
    own_context: Any,
    invoke: Callable[[], Any],
    function_tool: Any,
    context: Any,
    arguments: str,
    **_: Any,
) -> Any:
    run = place.tool_call(ToolCall(context.tool_call_id, function_tool.name, arguments))
    if run.done:
        output, is_error, context_after = run.result
        if own_context is not None and context_after is not None:
            vars(own_context).update(vars(context_after))
        return _FunctionToolInvocationResult(output, is_error)
    with run.running():
        result = await invoke()
    output = result.output
    if not function_tool._is_agent_tool:
        # Of any other object the model reads the text, so that is all that a later attempt needs.
        saved = output if place.attempt.storage.can_store(output) else str(output)
        run.finish([saved, result.is_sdk_generated_error, own_context], str(output))
    elif output is not None:
        # Only its own calls are saved: the SDK learns that it has paused by running it.
        run.record(str(output))
    await place.attempt.commit()
    return result
