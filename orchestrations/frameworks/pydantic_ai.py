"""pydantic-ai.

Its state is the message history, whether or not calls are deferred. After a crash the leg runs
again, and a capability gives it the replies and tool results that were saved. Every agent that
runs within the leg gets that capability, so one that a tool delegates to is saved as well.
"""

from __future__ import annotations

import copy
import json
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Any

import pydantic_ai as ai
from pydantic_ai import messages as parts
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import ToolRetryError
from pydantic_ai.models.function import FunctionModel

from rejoinder.engine import Message, ToolCall

from ..models import Prompt, provider_calls
from ..parts import tool_calls
from ..requests import Approval, ClientTool, ToolApproval
from ..schemas import as_text
from .adapter import Adapter, Asked, Leg, Outcome, by_default
from .attempt import Place, Voice, here
from .declared import is_storable_class
from .storage import as_json

_HISTORY = parts.ModelMessagesTypeAdapter


def adapt(
    target: Any, build: Callable[[], Any] | None, output: Callable[[Any], Any] | None
) -> Adapter | None:
    return AgentAdapter(target, output) if isinstance(target, ai.Agent) else None


class AgentAdapter(Adapter):
    signals = (ai.ApprovalRequired, ai.CallDeferred)

    def __init__(self, agent: Any, output: Callable[[Any], Any] | None) -> None:
        super().__init__(output)
        self._agent = agent
        self.name, self.description = agent.name, agent.description
        tools = [
            tool for toolset in agent.toolsets for tool in getattr(toolset, "tools", {}).values()
        ]
        self.tool_names = frozenset(tool.name for tool in tools)
        self.classes = (parts.ToolReturn, parts.BinaryContent, parts.BinaryImage, parts.ImageUrl)
        self.code = [*_output_types(agent.output_type), *(tool.function for tool in tools)]

    async def run(self, leg: Leg) -> Outcome:
        agent, place, deps = _deferring(self._agent), here(), leg.attempt.ctx.deps
        assert place is not None
        if deps is None and is_storable_class(agent.deps_type):
            deps = by_default(agent.deps_type)
        history = [] if leg.rewritten else _HISTORY.validate_python(leg.state or [])
        prompt, results = None, None
        if leg.answers:
            results = _results(leg)
        elif leg.value is not None:
            prompt = leg.value[0]
        else:
            # pydantic-ai adds an agent's `system_prompt` only to a run that has no history.
            first = [] if history else await agent.system_prompt_parts(deps=deps, prompt=leg.text)
            history += [*([parts.ModelRequest(first)] if first else []), *_to_history(leg.prompt)]
        specs = [
            ai.ToolDefinition(
                name=t.name, description=t.description, parameters_json_schema=dict(t.parameters)
            )
            for t in leg.tools
        ]
        saving = _Saving(place, speaks=_may_stream(agent))
        result = await agent.run(
            prompt,
            message_history=history,
            deferred_tool_results=results,
            deps=deps,
            toolsets=[ai.ExternalToolset(specs)] if specs else None,
            capabilities=[_Speaking(saving), saving] if saving.speaks else [saving],
            infer_name=False,
        )
        state, final = json.loads(result.all_messages_json()), result.output
        if isinstance(final, ai.DeferredToolRequests):
            return Outcome(state, list(_asked(final)))
        if self.output is not None:
            return Outcome(state, result=self.output(final))
        was_said = saving.speaks and final == result.response.text
        if isinstance(final, str) and not was_said:
            leg.attempt.say_last(final)
        return Outcome(state, result=None if isinstance(final, str) else final)


def _output_types(spec: Any) -> Iterator[Any]:
    for each in spec if isinstance(spec, list | tuple) else [spec]:
        wrapped = [getattr(each, name, None) for name in ("output", "outputs", "output_function")]
        inner = None if isinstance(each, type) else next(filter(None, wrapped), None)
        yield from [each] if inner is None else _output_types(inner)


def _deferring(agent: Any) -> Any:
    """The agent, able to end with deferred calls whatever its `output_type` says.

    To name another `output_type` for the run is refused if the agent has output validators.
    """
    twin = copy.copy(agent)
    twin._output_schema = copy.copy(agent._output_schema)
    twin._output_schema.allows_deferred_tools = True
    return twin


def _may_stream(agent: Any) -> bool:
    """Whether the model's text is the answer as it stands, and can be had piece by piece."""
    outputs = [
        each for each in _output_types(agent.output_type) if each is not ai.DeferredToolRequests
    ]
    is_mute = isinstance(agent.model, FunctionModel) and agent.model.stream_function is None
    return outputs == [str] and not agent._output_validators and not is_mute


def _to_history(messages: Sequence[Message]) -> list[Any]:
    system = [parts.SystemPromptPart(m.text) for m in messages if m.role == "system"]
    rest = [message for message in messages if message.role != "system"]
    said = provider_calls.history(Prompt(), ((m, [{} for _ in tool_calls(m)]) for m in rest))
    return [parts.ModelRequest(system), *said] if system else said


def _asked(deferred: Any) -> Iterator[Asked]:
    for call in deferred.approvals:
        request = ToolApproval(tool=call.tool_name, arguments=as_json(call.args_as_dict()))
        yield Asked(call.tool_call_id, request, call_id=call.tool_call_id)
    for call in deferred.calls:
        outside = ClientTool(name=call.tool_name, arguments=call.args_as_json_str())
        yield Asked(call.tool_call_id, outside, call_id=call.tool_call_id)


def _results(leg: Leg) -> Any:
    results = ai.DeferredToolResults()
    for id, answer in leg.answers.items():
        if isinstance(answer, Approval):
            results.approvals[id] = answer.approved or ai.ToolDenied(answer.reason or "")
        else:
            results.calls[id] = answer
    return results


@dataclass
class _Saving(AbstractCapability[Any]):
    """Saves the model calls and tool calls of one run of one agent."""

    place: Place
    speaks: bool = False
    voice: Voice | None = None

    async def wrap_model_request(self, ctx: Any, *, request_context: Any, handler: Any) -> Any:
        call = self.place.agent_call(getattr(ctx.agent, "name", None) or "", ctx.prompt)
        if call.done:
            return _HISTORY.validate_python(call.result)[0]
        self.voice = voice = Voice(call.attempt, None)
        try:
            with call.running(voice):
                response = await handler(request_context)
        finally:
            self.voice = None
        voice.end((response.text or "") if self.speaks else "")
        call.finish(
            json.loads(_HISTORY.dump_json([response])), provider_calls.usage_of(response.usage)
        )
        await call.attempt.commit()
        return response

    async def wrap_tool_execute(
        self, ctx: Any, *, call: Any, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        run = self.place.tool_call(
            ToolCall(call.tool_call_id, call.tool_name, call.args_as_json_str())
        )
        if run.done:
            retry, result = run.result
            if retry is not None:
                raise ai.ModelRetry(retry)
            return result
        try:
            with run.running():
                result = await handler(args)
        except (ai.ModelRetry, ToolRetryError) as retry:
            # The model is told, and goes on from there. So this too is a finished call.
            run.finish([str(retry), None], str(retry))
            await run.attempt.commit()
            raise
        saved = result if run.attempt.storage.can_store(result) else as_json(result)
        run.finish([None, saved], as_text(as_json(getattr(result, "return_value", result))))
        await run.attempt.commit()
        return result


@dataclass
class _Speaking(AbstractCapability[Any]):
    """Streams the text. It stands apart, since to have this method is to ask for streaming."""

    saving: _Saving

    async def wrap_run_event_stream(
        self, ctx: Any, *, stream: AsyncIterable[Any]
    ) -> AsyncIterator[Any]:
        async for event in stream:
            if (voice := self.saving.voice) is not None:
                match event:
                    case parts.PartStartEvent(part=parts.TextPart(content=text)):
                        voice.write(text)
                    case parts.PartDeltaEvent(delta=parts.TextPartDelta(content_delta=text)):
                        voice.write(text)
            yield event


def _install() -> None:
    original = ai.Agent.iter

    @wraps(original)
    def iter(self: Any, *given: Any, **named: Any) -> Any:
        own = named.get("capabilities") or ()
        if (place := here()) is not None and not any(isinstance(each, _Saving) for each in own):
            named["capabilities"] = [*own, _Saving(place)]
        return original(self, *given, **named)

    ai.Agent.iter = iter  # type: ignore[method-assign]


_install()
