"""Running one leg of an Agent Framework workflow. An agent is a workflow of one executor."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import agent_framework as af

from ...requests import Approval
from ..adapter import UNNAMED, Adapter, Asked, Leg, Outcome, Outline
from ..declared import classes_of, plain_classes_of
from ..storage import of_plain_class
from . import calls, functional, instances, nodes, sessions, values
from .speech import result_of

calls.install()
functional.install()
instances.install()
nodes.install()

_EXECUTOR_STATES = "_executor_state"
_DEFAULT_NAMES = re.compile(r"\w+-[0-9a-f-]{36}|Sequential|Concurrent|Handoff|GroupChat|Magentic")


def adapt(
    target: Any, build: Callable[[], Any] | None, output: Callable[[Any], Any] | None
) -> Adapter | None:
    if isinstance(target, af.FunctionalWorkflowDefinition | af.FunctionalWorkflow):
        return functional.FunctionalAdapter(target, output)
    if isinstance(target, af.FunctionalWorkflowAgent):
        return _named_as(target, functional.FunctionalAdapter(target._workflow, output))
    if (workflow := _workflow_of(target)) is not None:
        adapter = WorkflowAdapter(workflow, build and (lambda: _workflow_of(build())), output)
        is_renamed = isinstance(target, af.WorkflowAgent) and target.name != workflow.name
        return _named_as(target, adapter) if is_renamed else adapter
    return AgentAdapter(target, build, output) if isinstance(target, af.SupportsAgentRun) else None


def _named_as(agent: Any, adapter: Adapter) -> Adapter:
    adapter.name, adapter.description = agent.name, agent.description
    return adapter


def _workflow_of(target: Any) -> Any:
    if type(target).__name__.endswith("Builder"):
        target = target.build()
    if isinstance(target, af.WorkflowAgent):
        target = target.workflow
    return target if isinstance(target, af.Workflow) else None


class WorkflowAdapter(Adapter):
    signals = calls.SIGNALS

    def __init__(
        self, specimen: Any, build: Callable[[], Any] | None, output: Callable[[Any], Any] | None
    ) -> None:
        super().__init__(output)
        self._make = instances.maker(specimen, build)
        self._originals = {path: executor for path, executor, _ in instances.walk(specimen)}
        executors = list(self._originals.values())
        agents = [e.agent for e in executors if isinstance(e, af.AgentExecutor)]
        self._has_agents = bool(agents)
        self.name = None if _DEFAULT_NAMES.fullmatch(specimen.name) else specimen.name
        self.description = specimen.description
        self.outline = _outline("", specimen)
        self.shape = repr(self.outline)
        self.code = [*_code_of(executors), *_code_of_agents(agents)]
        self.forms, self.classes = values.forms(), list(values.classes())
        taken = {form.cls.__name__ for form in self.forms}
        sent = plain_classes_of(self.code, _message_types(executors))
        self.forms += [of_plain_class(cls) for cls in sent if cls.__name__ not in taken]
        sessions.register_models(classes_of(self.code) if agents else ())
        self.tool_names = frozenset(tool.name for tool in _tools_of(agents))

    async def run(self, leg: Leg) -> Outcome:
        attempt, workflow = leg.attempt, self._make()
        instances.prepare(workflow, self._originals, attempt.storage)
        # There is no taking one message out of what the agents remember: they begin again.
        checkpoint = None if leg.rewritten and self._has_agents else leg.state
        pending = checkpoint.pending_request_info_events if checkpoint else {}
        if checkpoint is not None:
            if not pending:
                _count_afresh(workflow, checkpoint)
            await workflow._runner.restore_checkpoint(_fitted(checkpoint, workflow))
        executors = nodes.Nodes(attempt, workflow)
        await executors.catch_up()
        nodes.running.set(executors)
        tools = [
            af.FunctionTool(name=t.name, description=t.description, input_model=dict(t.parameters))
            for t in leg.tools
        ]
        if pending:
            # With no answers, the handoff was waiting for the message that begins this turn.
            answers = leg.answers or dict.fromkeys(pending, leg.input)
            calls.refusals.set(dict(_refusals(pending, answers)))
            responses = {id: values.to_response(pending[id], each) for id, each in answers.items()}
            await workflow.run(responses=responses, tools=tools or None)
        else:
            takes = _input_types(workflow)
            await workflow.run(values.to_input(leg, takes, self._has_agents), tools=tools or None)
        checkpoint = await workflow._runner.build_checkpoint()
        requests = executors.in_order(checkpoint.pending_request_info_events.values())
        asked = [_in_group(values.to_asked(event, executors.all), event) for event in requests]
        return Outcome(
            checkpoint, asked, result_of(leg, executors.results, self.output, bool(asked))
        )


class AgentAdapter(WorkflowAdapter):
    def __init__(
        self, agent: Any, build: Callable[[], Any] | None, output: Callable[[Any], Any] | None
    ) -> None:
        def wrap(agent_of: Callable[[], Any]) -> Any:
            executor = af.AgentExecutor(agent_of(), id=agent.name or UNNAMED)
            return af.WorkflowBuilder(start_executor=executor).build()

        super().__init__(wrap(lambda: agent), partial(wrap, build or (lambda: agent)), output)
        self.name, self.description = agent.name, agent.description


def _in_group(asked: Asked, event: Any) -> Asked:
    """An agent needs the answers to all of its calls. Any other answer can be used at once."""
    return replace(asked, group=asked.id if asked.call_id is None else event.source_executor_id)


def _input_types(workflow: Any) -> list[Any]:
    start, patterns = workflow.get_start_executor(), values.orchestrations()
    # Magentic declares a list of messages, but refuses one that is longer than one.
    is_magentic = patterns and isinstance(start, patterns.MagenticOrchestrator)
    return [af.Message] if is_magentic else list(start.input_types)


def _refusals(pending: dict[str, Any], answers: Any) -> Iterator[tuple[str, str]]:
    for id, answer in answers.items():
        if isinstance(answer, Approval) and answer.reason and not answer.approved:
            yield pending[id].data.function_call.call_id, answer.reason


def _count_afresh(workflow: Any, checkpoint: Any) -> None:
    """Let an orchestration that has ended take a new task. Its agents keep their memory."""
    states, patterns = checkpoint.state.get(_EXECUTOR_STATES, {}), values.orchestrations()
    for id, executor in workflow.executors.items() if patterns else ():
        if isinstance(executor, patterns.BaseGroupChatOrchestrator):
            states.pop(id, None)
        elif isinstance(executor, patterns.HandoffAgentExecutor) and id in states:
            states[id]["full_conversation"] = []


def _fitted(checkpoint: Any, workflow: Any) -> Any:
    """A checkpoint that the framework will restore, although a deploy has changed the workflow.

    It would refuse even a renamed class or module, and so end every conversation. A change of
    executors or edges during a pause is refused before this, by the adapter's `shape`.
    """
    checkpoint.graph_signature_hash = workflow.graph_signature_hash
    states = checkpoint.state.get(_EXECUTOR_STATES, {})
    for id, state in list(states.items()):
        if id not in workflow.executors:
            del states[id]
        elif isinstance(workflow.executors[id], af.WorkflowExecutor):
            for inner in state.values():
                if isinstance(inner, af.WorkflowCheckpoint):
                    _fitted(inner, workflow.executors[id].workflow)
    return checkpoint


def _outline(name: str, workflow: Any) -> Outline:
    executors = workflow.executors
    parts = [
        _outline(id, e.workflow) if isinstance(e, af.WorkflowExecutor) else Outline(id)
        for id, e in sorted(executors.items())
    ]
    edges = {(edge.source_id, edge.target_id, "") for g in workflow.edge_groups for edge in g.edges}
    return Outline(name, parts, sorted(edge for edge in edges if edge[0] in executors))


def _code_of(executors: list[Any]) -> Iterator[Any]:
    yield from _message_types(executors)
    for executor in executors:
        yield from (type(executor), getattr(executor, "_original_func", None))
        yield from executor.workflow_output_types
        yield from getattr(executor, "_response_handlers", ())


def _message_types(executors: list[Any]) -> Iterator[Any]:
    for executor in executors:
        yield from (*executor.input_types, *executor.output_types)


def _code_of_agents(agents: list[Any]) -> Iterator[Any]:
    yield from (tool.func for tool in _tools_of(agents))
    for agent in agents:
        yield from (type(agent), getattr(agent, "default_options", {}).get("response_format"))
        for extension in ("context_providers", "middleware"):
            for each in getattr(agent, extension, None) or ():
                yield from (each, type(each))


def _tools_of(agents: list[Any]) -> Iterator[Any]:
    for agent in agents:
        tools = getattr(agent, "default_options", {}).get("tools") or ()
        yield from (tool for tool in tools if isinstance(tool, af.FunctionTool))
