"""Running one leg of a LangGraph graph."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterable
from contextlib import aclosing, suppress
from itertools import takewhile
from typing import Any

from langchain_core.messages import BaseMessage, convert_to_messages
from langgraph.errors import GraphBubbleUp, ParentCommand
from langgraph.graph import START, StateGraph
from langgraph.pregel import Pregel
from langgraph.types import Command

from ...schemas import as_text
from ...tools.handoffs import Transfer
from ..adapter import Adapter, Asked, Custom, Leg, Outcome, by_default
from ..attempt import here
from ..declared import classes_of
from ..storage import as_json
from . import hooks, inputs, structure, values, watcher
from .saver import ROOT, Saver, Writes, held_by, pending
from .watcher import Telling

hooks.install()

_MESSAGES, _STRUCTURED, _BREAKPOINT = "messages", "structured_response", "breakpoint"


def adapt(
    target: Any, build: Callable[[], Any] | None, output: Callable[[Any], Any] | None
) -> Adapter | None:
    graph = target.compile() if isinstance(target, StateGraph) else target
    return GraphAdapter(graph, output) if isinstance(graph, Pregel) else None


class GraphAdapter(Adapter):
    signals = (GraphBubbleUp,)

    def __init__(self, graph: Any, output: Callable[[Any], Any] | None) -> None:
        super().__init__(output)
        self._graph = graph
        self._telling = _telling(graph)
        name = graph.name if hasattr(graph, "builder") else next(iter(graph.nodes))  # an entrypoint
        self.name = None if name == "LangGraph" else name
        self.outline = structure.outline("", graph)
        self.forms, self.classes = values.FORMS, values.CLASSES
        self.code = list(structure.code_of(graph))
        self._user_classes = classes_of(self.code)

    async def run(self, leg: Leg) -> Outcome:
        state = leg.state or {"thread": str(uuid.uuid4()), "spaces": {}}
        run = _Run(self._graph, leg, state, self._telling)
        if leg.answers.get(_BREAKPOINT) is False:
            return Outcome(state, result=f"Stopped before {' and '.join(await run.next_nodes())}.")
        try:
            final = await run.play()
        except ParentCommand as command:  # LangGraph's own way to hand off to another agent.
            return Outcome(None, result=Transfer(str(command.args[0].goto)))
        if asked := await run.asked(self._user_classes):
            return Outcome(state, asked)
        return Outcome(state, result=self._result(leg, final))

    def _result(self, leg: Leg, final: Any) -> Any:
        if self.output is not None:
            return self.output(final)
        if self._telling is not Telling.IN_NOTES:
            state = final if isinstance(final, dict) else {}
            if self._telling is Telling.AT_THE_END and state.get(_STRUCTURED) is None:
                for message in _last_replies(state.get(_MESSAGES, [])):
                    leg.attempt.say_last(str(message.text), message.name)
            return state.get(_STRUCTURED)
        if isinstance(final, list) and final and isinstance(final[-1], BaseMessage):
            final = final[-1]
        return str(final.text) if isinstance(final, BaseMessage) else final


class _Run:
    """One attempt at a leg. It changes `state` as the graph goes on."""

    def __init__(self, graph: Any, leg: Leg, state: dict[str, Any], telling: Telling) -> None:
        self._leg, attempt, spaces = leg, leg.attempt, state["spaces"]
        self._watcher = watcher.Watcher(attempt, telling)
        self._is_chat = telling is not Telling.IN_NOTES
        began_at = _root_id(spaces)
        self._answered = pending(spaces) if leg.answers else []
        self._saver = Saver(attempt, spaces, self._say_new_messages)
        self._has_moved = _root_id(spaces) != began_at
        """An earlier attempt at this leg got as far as a checkpoint."""
        self._graph = graph.copy({"checkpointer": self._saver})
        given = {"thread_id": state["thread"], "user_id": attempt.ctx.caller.user}
        self._config = {"configurable": given, "callbacks": [self._watcher]}

    async def play(self) -> Any:
        """Run until the graph pauses or ends, and return its output."""
        attempt, final = self._leg.attempt, None
        if self._has_moved and await self._is_at_breakpoint():
            return None
        watcher.running.set(self._watcher)
        context = attempt.ctx.deps
        stream = self._graph.astream(
            self._resume() if self._leg.answers or self._has_moved else self._input(),
            self._config,
            context=by_default(self._graph.context_schema) if context is None else context,
            # Asking for messages is what makes models stream. The watcher hears them first.
            stream_mode=["values", "custom", "messages"],
            subgraphs=True,
            durability="sync",
        )
        async with aclosing(stream):
            async for namespace, mode, data in stream:
                if mode == "custom":
                    attempt.say(as_text(as_json(data)), note=True)
                elif mode == "values" and not namespace:
                    final = data
        return final

    def _input(self) -> Any:
        root = self._saver.spaces.get(ROOT)
        earlier = (root and held_by(root, _MESSAGES)[0]) or []
        return inputs.input_of(self._graph, self._leg, earlier if self._is_chat else None)

    def _resume(self) -> Any:
        """The answers that no earlier attempt used. A used one would answer the next too."""
        waiting = {(name, interrupt.id) for name, interrupt in pending(self._saver.spaces)}
        unused = {
            interrupt.id: values.to_resume(interrupt, self._leg.answers)
            for name, interrupt in self._answered
            if (name, interrupt.id) in waiting
        }
        return Command(resume=unused) if unused else None

    async def _is_at_breakpoint(self) -> bool:
        """To go on with no input is also how one passes a breakpoint, which must be asked first."""
        stops = self._graph.interrupt_before_nodes
        return bool(stops) and any(
            stops == "*" or node in stops for node in await self.next_nodes()
        )

    async def next_nodes(self) -> tuple[str, ...]:
        return tuple((await self._graph.aget_state(self._config)).next)

    async def asked(self, classes: list[type]) -> list[Asked]:
        if interrupts := pending(self._saver.spaces):
            return [asked for _, each in interrupts for asked in values.to_asked(each, classes)]
        if nodes := await self.next_nodes():
            fields = {"prompt": f"Go on to {' and '.join(nodes)}?", "next": list(nodes)}
            return [Asked(_BREAKPOINT, Custom(_BREAKPOINT, fields), bool)]
        return []

    def _say_new_messages(self, task_id: str, task_path: str, writes: Writes) -> None:
        written = _messages(value for channel, value in writes if channel == _MESSAGES)
        place, is_typed = here(), any(channel == _STRUCTURED for channel, _ in writes)
        if not written or is_typed or task_path.endswith(START) or not place or place.in_tool:
            return
        spaces = self._saver.spaces.values()
        known = _messages(value for space in spaces for value in held_by(space, _MESSAGES))
        self._watcher.say_written(task_id, [m for key, m in written.items() if key not in known])


def _telling(graph: Any) -> Telling:
    if not structure.is_chat(graph):
        return Telling.IN_NOTES
    return Telling.AT_THE_END if structure.may_rewrite_replies(graph) else Telling.LIVE


def _last_replies(messages: list[Any]) -> list[Any]:
    since = takewhile(lambda message: message.type != "human", reversed(messages))
    return [message for message in since if message.type == "ai"][::-1]


def _root_id(spaces: dict[str, Any]) -> str | None:
    return spaces[ROOT]["checkpoint"]["id"] if ROOT in spaces else None


def _messages(values: Iterable[Any]) -> dict[str | int, Any]:
    """The messages in some values of a channel, each under its id or else its object's."""
    found: dict[str | int, Any] = {}
    for each in values:
        value = getattr(each, "value", each)  # an Overwrite, or a snapshot
        for item in value if isinstance(value, list) else [value]:
            # The channel is the user's, and need not hold anything that reads as a message.
            with suppress(ValueError, NotImplementedError):
                [message] = [item] if isinstance(item, BaseMessage) else convert_to_messages([item])
                found[message.id or id(item)] = message
    return found
