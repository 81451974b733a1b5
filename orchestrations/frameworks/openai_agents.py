"""The OpenAI Agents SDK.

A pause is stored as the SDK's own `RunState`. Between turns there is only the list of input items
and the name of the agent that spoke last. After a crash the leg runs again, and hooks give it the
replies and tool results that were saved, those of guardrails and of agents used as tools included.
"""

from __future__ import annotations

import copy
import json
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any

import agents
from agents import exceptions
from agents.run_internal import run_loop, tool_execution
from agents.tool import _FunctionToolInvocationResult
from openai._models import construct_type
from openai.types.responses import Response, ResponseCompletedEvent, ResponseOutputItem

from rejoinder.engine import Declined, File, Image, Message, Part, ToolCall, ToolResult, Usage

from ..agent.views import prompting
from ..models import ToolSpec
from ..requests import Approval, ClientTool, ToolApproval
from ..schemas import as_text
from .adapter import Adapter, Asked, Leg, Outcome, Outline
from .attempt import ModelCall, Place, Voice, here
from .storage import as_json

_TRIPWIRES = (
    exceptions.InputGuardrailTripwireTriggered,
    exceptions.OutputGuardrailTripwireTriggered,
)


def adapt(
    target: Any, build: Callable[[], Any] | None, output: Callable[[Any], Any] | None
) -> Adapter | None:
    return SdkAdapter(target, output) if isinstance(target, agents.Agent) else None


@dataclass
class _Run:
    """What the hooks need to know of the leg."""

    team: list[Any]
    """The agents that may talk to the user."""
    tools: list[Any]
    holds_text: bool = False
    """A guardrail may yet refuse what is being said, so none of it is streamed."""

    def leads(self, agent: Any) -> bool:
        place = here()
        return place is not None and not place.in_tool and any(agent is each for each in self.team)


_running: ContextVar[_Run | None] = ContextVar("rejoinder.sdk_run", default=None)


class SdkAdapter(Adapter):
    def __init__(self, agent: Any, output: Callable[[Any], Any] | None) -> None:
        super().__init__(output)
        self._team = team = _team(agent)
        self.name, self.description = agent.name, agent.handoff_description
        edges = [(each.name, to.name, "handoff") for each in team for to in _targets(each)]
        self.outline = Outline("", [Outline(each.name) for each in team if edges], edges)
        self.classes = (agents.ToolOutputText, agents.ToolOutputImage, agents.ToolOutputFileContent)
        tools = [tool for each in team for tool in each.tools]
        self.tool_names = frozenset(tool.name for tool in tools)
        self.code = [
            *(getattr(each.output_type, "output_type", each.output_type) for each in team),
            *(getattr(tool, "__wrapped__", None) for tool in tools),
        ]

    async def run(self, leg: Leg) -> Outcome:
        state, context = leg.state or {}, leg.attempt.ctx.deps
        agent = next((a for a in self._team if a.name == state.get("agent")), self._team[0])
        earlier = [] if leg.rewritten else state.get("items", [])
        outputs: dict[str, str] = {}
        run = _Run(self._team, [_outside_tool(spec, outputs) for spec in leg.tools])
        run.holds_text = bool(agent.input_guardrails) or any(
            a.output_guardrails for a in self._team
        )
        _running.set(run)
        if leg.answers:
            wrapped = agents.RunContextWrapper(context)
            given = await agents.RunState.from_json(
                agent, state["paused"], context_override=wrapped
            )
            _decide(given, leg, outputs)
        else:
            given = [*earlier, *_items(prompting(list(leg.messages)))]
            given = given if leg.value is None else [*earlier, *_user_items(leg.value[0])]
        result = agents.Runner.run_streamed(agent, given, context=context)
        try:
            async for _ in result.stream_events():
                pass
        except _TRIPWIRES as tripped:
            name = tripped.guardrail_result.guardrail.get_name()
            # What was refused stays out of the history, where it would trip the guardrail again.
            kept = {"agent": agent.name, "items": earlier}
            return Outcome(kept, result=Declined(f"The guardrail {name} refused this."))
        finally:
            result.cancel()
        if not result.interruptions:
            kept = {"agent": result.last_agent.name, "items": as_json(result.to_input_list())}
            return Outcome(kept, result=self._result(leg, run, result))
        paused, outside = result.to_state(), {spec.name for spec in leg.tools}
        asked = [_asked(item, outside) for item in paused.get_interruptions()]
        saved = _without_context(paused.to_json(context_serializer=lambda _: {}))
        return Outcome({"agent": agent.name, "items": earlier, "paused": saved}, asked)

    def _result(self, leg: Leg, run: _Run, result: Any) -> Any:
        final = result.final_output
        if self.output is not None:
            return self.output(final)
        if not isinstance(final, str):
            return final
        last = next(reversed(result.new_items), None)
        if run.holds_text or not isinstance(last, agents.MessageOutputItem):
            leg.attempt.say_last(final, result.last_agent.name)
        return None


def _without_context(saved: Any) -> Any:
    """The context is `deps`, which is never stored. An agent used as a tool has a copy too."""
    if type(saved) is list:
        return [_without_context(item) for item in saved]
    if type(saved) is not dict:
        return saved
    blanked = {**saved, "context": None} if "context_meta" in saved else saved
    return {key: _without_context(value) for key, value in blanked.items()}


def _targets(agent: Any) -> Iterator[Any]:
    for each in agent.handoffs:
        target = each if isinstance(each, agents.Agent) else each._agent_ref and each._agent_ref()
        if target is not None:
            yield target


def _team(first: Any) -> list[Any]:
    team = [first]
    for agent in team:
        team += [to for to in _targets(agent) if not any(to is each for each in team)]
    return team


# Requests.


def _outside_tool(spec: ToolSpec, outputs: dict[str, str]) -> Any:
    """The SDK pauses only for approval. So this tool needs that, and then returns the answer."""

    async def answer(context: Any, arguments: str) -> str:
        return outputs[context.tool_call_id]

    schema = dict(spec.parameters)
    return agents.FunctionTool(
        spec.name, spec.description, schema, answer, strict_json_schema=False, needs_approval=True
    )


def _asked(item: Any, outside: set[str]) -> Asked:
    id, name, text = (
        f"{item.agent.name} {item.call_id}",
        item.name or "tool",
        item.arguments or "{}",
    )
    if name in outside:
        return Asked(id, ClientTool(name=name, arguments=text), call_id=item.call_id)
    try:
        arguments = json.loads(text)
    except ValueError:
        arguments = text
    named = arguments if isinstance(arguments, dict) else {"input": arguments}
    return Asked(id, ToolApproval(tool=name, arguments=named), call_id=item.call_id)


def _decide(state: Any, leg: Leg, outputs: dict[str, str]) -> None:
    for item in state.get_interruptions():
        answer = leg.answers[_asked(item, set()).id]
        if not isinstance(answer, Approval):
            outputs[item.call_id] = answer
        if isinstance(answer, Approval) and not answer.approved:
            state.reject(item, rejection_message=answer.reason)
        else:
            state.approve(item)


# Messages.


def _user_items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [{"role": "user", "content": as_text(value)}]


def _items(messages: Iterable[Message]) -> Iterator[dict[str, Any]]:
    for message in messages:
        if (
            any(isinstance(part, Image | File) for part in message.content)
            and message.role == "user"
        ):
            yield {"role": "user", "content": [_content(part) for part in message.content]}
        elif message.text:
            yield {"role": message.role, "content": message.text}
        for part in message.content:
            if isinstance(part, ToolCall):
                call = {"call_id": part.id, "name": part.name, "arguments": part.arguments}
                yield {"type": "function_call", **call}
            elif isinstance(part, ToolResult):
                yield {
                    "type": "function_call_output",
                    "call_id": part.call_id,
                    "output": part.output,
                }


def _content(part: Part) -> dict[str, Any]:
    fields: dict[str, Any]
    if isinstance(part, Image):
        fields = {"type": "input_image", "image_url": part.url, "detail": part.detail or "auto"}
    elif isinstance(part, File):
        fields = {"type": "input_file", "file_data": part.data, "file_url": part.url}
        fields["filename"] = part.filename
    else:
        return {"type": "input_text", "text": getattr(part, "text", "")}
    return {name: value for name, value in {**fields, "file_id": part.file_id}.items() if value}


# Hooks.


def _install() -> None:
    get_model, get_tools = run_loop.get_model, agents.AgentBase.get_all_tools
    invoke = tool_execution._invoke_function_tool_with_metadata

    @wraps(get_model)
    def saving_model(agent: Any, *more: Any) -> Any:
        model, place, run = get_model(agent, *more), here(), _running.get()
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
        tools, run = await get_tools(agent, *more), _running.get()
        return [*tools, *run.tools] if run is not None and run.leads(agent) else tools

    @wraps(invoke)
    async def saving_tool(**named: Any) -> Any:
        place, run, tool = here(), _running.get(), named["function_tool"]
        if place is None or run is None or any(tool is each for each in run.tools):
            return await invoke(**named)
        return await _call_tool(place, partial(invoke, **named), **named)

    run_loop.get_model = saving_model
    agents.AgentBase.get_all_tools = with_outside_tools
    tool_execution._invoke_function_tool_with_metadata = saving_tool


async def _get_response(place: Place, agent: Any, model: Any, *given: Any, **named: Any) -> Any:
    """A reply that is not streamed: a guardrail's, or that of an agent used as a tool."""
    call = place.model_call(agent.name)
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
    place: Place, run: _Run, agent: Any, model: Any, *given: Any, **named: Any
) -> AsyncIterator[Any]:
    call = place.model_call(agent.name)
    if call.done:
        response = construct_type(value=call.result, type_=Response)
        yield ResponseCompletedEvent.model_construct(
            type="response.completed", response=response, sequence_number=0
        )
        return
    speaks = run.leads(agent) and not run.holds_text and agent.output_type in (None, str)
    voice = Voice(place.attempt, agent.name)
    with call.running(voice):
        async for event in model.stream_response(*given, **named):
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


async def _save(call: ModelCall, saved: Any, usage: Any) -> None:
    given, made = (getattr(usage, f"{kind}_tokens_details", None) for kind in ("input", "output"))
    details = ((given, "cached_tokens"), (given, "cache_write_tokens"), (made, "reasoning_tokens"))
    more = [getattr(holder, name, None) or 0 for holder, name in details]
    call.finish(saved, usage and Usage(usage.input_tokens, usage.output_tokens, *more))
    await call.attempt.commit()


async def _call_tool(
    place: Place,
    invoke: Callable[[], Any],
    function_tool: Any,
    context: Any,
    arguments: str,
    **_: Any,
) -> Any:
    run = place.tool_call(ToolCall(context.tool_call_id, function_tool.name, arguments))
    if run.done:
        return _FunctionToolInvocationResult(*run.result)
    with run.running():
        result = await invoke()
    output = result.output
    if not function_tool._is_agent_tool:
        # Of any other object the model reads the text, so that is all that a later attempt needs.
        saved = output if place.attempt.storage.can_store(output) else str(output)
        run.finish([saved, result.is_sdk_generated_error], str(output))
    elif output is not None:
        # Only its own calls are saved: the SDK learns that it has paused by running it.
        run.record(str(output))
    await place.attempt.commit()
    return result


_install()
