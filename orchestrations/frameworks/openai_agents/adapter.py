"""Running one leg of an agent of the OpenAI Agents SDK.

A pause is stored as the SDK's own `RunState`. Between turns there is only the list of input items,
the name of the agent that spoke last, and the context if it is the conversation's own.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import agents
from agents import exceptions

from rejoinder.engine import Declined

from ...models import ToolSpec
from ...requests import Approval, ClientTool, ToolApproval
from ..adapter import Adapter, Asked, Leg, Outcome, Outline, by_default, named_arguments
from ..storage import as_json
from . import hooks
from .hooks import Run
from .items import to_items, user_items
from .team import McpServers, context_class, targets, team_of

hooks.install()

_TRIPWIRES = (
    exceptions.InputGuardrailTripwireTriggered,
    exceptions.OutputGuardrailTripwireTriggered,
)


def adapt(
    target: Any, build: Callable[[], Any] | None, output: Callable[[Any], Any] | None
) -> Adapter | None:
    return SdkAdapter(target, output) if isinstance(target, agents.Agent) else None


class SdkAdapter(Adapter):
    def __init__(self, agent: Any, output: Callable[[Any], Any] | None) -> None:
        super().__init__(output)
        self._team = team = team_of(agent)
        self.name, self.description = agent.name, agent.handoff_description
        edges = [(each.name, to.name, "handoff") for each in team for to in targets(each)]
        self.outline = Outline("", [Outline(each.name) for each in team if edges], edges)
        self.classes = (agents.ToolOutputText, agents.ToolOutputImage, agents.ToolOutputFileContent)
        tools = [tool for each in team for tool in each.tools]
        self.tool_names = frozenset(tool.name for tool in tools)
        functions = [tool.__wrapped__ for tool in tools if hasattr(tool, "__wrapped__")]
        self._context_class, self._mcp = context_class(team, functions), McpServers(team)
        self.code = [
            self._context_class,
            *(getattr(each.output_type, "output_type", each.output_type) for each in team),
            *functions,
        ]

    async def run(self, leg: Leg) -> Outcome:
        await self._mcp.connect()
        state, context, own_context = leg.state or {}, leg.attempt.ctx.deps, None
        if context is None:
            context = state.get("context") or by_default(self._context_class)
            # One that holds a live object, such as a client, is made afresh for each leg.
            own_context = context if leg.attempt.storage.can_store(context) else None
        agent = next((a for a in self._team if a.name == state.get("agent")), self._team[0])
        earlier = [] if leg.rewritten else state.get("items", [])
        outputs: dict[str, str] = {}
        is_guarded = bool(agent.input_guardrails) or any(a.output_guardrails for a in self._team)
        outside_tools = [_outside_tool(spec, outputs) for spec in leg.tools]
        hooks.running.set(run := Run(self._team, outside_tools, is_guarded, own_context))
        kept = {"agent": agent.name, "items": earlier, "context": own_context}
        if leg.answers:
            wrapped = agents.RunContextWrapper(context)
            given = await agents.RunState.from_json(
                agent, state["paused"], context_override=wrapped
            )
            _decide(given, leg, outputs)
        else:
            given = [*earlier, *to_items(leg.prompt)]
            given = given if leg.value is None else [*earlier, *user_items(leg.value[0])]
        result = agents.Runner.run_streamed(agent, given, context=context)
        try:
            async for _ in result.stream_events():
                pass
        except _TRIPWIRES as tripped:
            name = tripped.guardrail_result.guardrail.get_name()
            # What was refused stays out of the history, where it would trip the guardrail again.
            return Outcome(kept, result=Declined(f"The guardrail {name} refused this."))
        finally:
            result.cancel()
        if not result.interruptions:
            kept |= {"agent": result.last_agent.name, "items": as_json(result.to_input_list())}
            return Outcome(kept, result=self._result(leg, run, result))
        paused, outside = result.to_state(), {spec.name for spec in leg.tools}
        asked = [_asked(item, outside) for item in paused.get_interruptions()]
        saved = _without_context(paused.to_json(context_serializer=lambda _: {}))
        return Outcome(kept | {"paused": saved}, asked)

    def _result(self, leg: Leg, run: Run, result: Any) -> Any:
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
    """The context may be `deps`, which is never stored. An agent used as a tool has a copy too."""
    if type(saved) is list:
        return [_without_context(item) for item in saved]
    if type(saved) is not dict:
        return saved
    blanked = {**saved, "context": None} if "context_meta" in saved else saved
    return {key: _without_context(value) for key, value in blanked.items()}


def _outside_tool(spec: ToolSpec, outputs: dict[str, str]) -> Any:
    """The SDK pauses only for approval. So this tool needs that, and then returns the answer."""

    async def answer(context: Any, arguments: str) -> str:
        return outputs[context.tool_call_id]

    schema = dict(spec.parameters)
    return agents.FunctionTool(
        spec.name, spec.description, schema, answer, strict_json_schema=False, needs_approval=True
    )


def _id_of(item: Any) -> str:
    return f"{item.agent.name} {item.call_id}"


def _asked(item: Any, outside: set[str]) -> Asked:
    id, name, text = _id_of(item), item.name or "tool", item.arguments or "{}"
    if name in outside:
        return Asked(id, ClientTool(name=name, arguments=text), call_id=item.call_id)
    return Asked(id, ToolApproval(tool=name, arguments=named_arguments(text)), call_id=item.call_id)


def _decide(state: Any, leg: Leg, outputs: dict[str, str]) -> None:
    for item in state.get_interruptions():
        answer = leg.answers[_id_of(item)]
        if not isinstance(answer, Approval):
            outputs[item.call_id] = answer
        if isinstance(answer, Approval) and not answer.approved:
            state.reject(item, rejection_message=answer.reason)
        else:
            state.approve(item)
