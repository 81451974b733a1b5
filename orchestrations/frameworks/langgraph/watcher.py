"""What a graph says: its models' replies as they stream, and the messages that its nodes add.

LangChain calls a `Watcher` inline, in the task or thread of the node. So a message has ended before
LangGraph saves the node that made it, and no crash can leave a finished node unheard.
"""

from __future__ import annotations

from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage

from ..attempt import Attempt, ModelCall, Place, Voice, digest, here
from .values import to_usage

running: ContextVar[Watcher | None] = ContextVar("rejoinder.watcher", default=None)


class Telling(Enum):
    """How what a graph's models say reaches the client."""

    LIVE = auto()
    AT_THE_END = auto()
    """From the final state, since middleware may yet change it."""
    IN_NOTES = auto()
    """The graph is no chat, and its answer is its state."""


@dataclass
class _Reply:
    """A model call that is under way."""

    call: ModelCall
    voice: Voice | None
    answers_for: str | None
    """The namespace of its node, if its words are part of the answer."""
    shown: ExitStack


class Watcher(BaseCallbackHandler):
    run_inline = raise_error = True

    def __init__(self, attempt: Attempt, telling: Telling) -> None:
        self._attempt, self._telling = attempt, telling
        self.replies: dict[UUID, _Reply] = {}
        self._said: dict[str, list[str]] = {}
        """By text, the namespaces of the nodes whose models said it."""

    def on_chain_start(self, serialized: Any, inputs: Any, **about: Any) -> None:
        is_node = any(tag.startswith("graph:step:") for tag in about.get("tags") or ())
        if (
            is_node
            and (place := here())
            and about.get("name") == about["metadata"]["langgraph_node"]
        ):
            place.begin_again()  # A retry policy may be running it a second time.

    def on_chat_model_start(
        self, serialized: Any, messages: Any, *, run_id: UUID, **about: Any
    ) -> None:
        if (place := here()) is None:
            return
        metadata, tags = about.get("metadata") or {}, about.get("tags") or ()
        is_hidden = "nostream" in tags or self._telling is Telling.AT_THE_END
        call = place.model_call(digest(*(m.text for m in messages[0] if m.type != "system")))
        is_answer = self._telling is Telling.LIVE and not is_hidden
        is_answer = is_answer and _is_for_the_user(place, about)
        voice, shown = None, ExitStack()
        if not call.done:
            if not is_hidden:
                voice = Voice(self._attempt, metadata.get("lc_agent_name"), note=not is_answer)
            shown.enter_context(call.running(voice))
        namespace = metadata.get("langgraph_checkpoint_ns") if is_answer else None
        self.replies[run_id] = _Reply(call, voice, namespace, shown)

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **_: Any) -> None:
        reply = self.replies.get(run_id)
        if reply is not None and reply.voice is not None and hasattr(chunk, "message"):
            reply.voice.write(str(chunk.message.text))

    def on_llm_end(self, response: Any, *, run_id: UUID, **_: Any) -> None:
        if run_id in self.replies:  # The node called `stream`, which no hook saves.
            message = response.generations[0][0].message
            self.finish(run_id, message).report(to_usage(message))

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        if reply := self.replies.pop(run_id, None):
            reply.shown.__exit__(type(error), error, error.__traceback__)

    def finish(self, run_id: UUID, message: Any) -> ModelCall:
        reply, text = self.replies.pop(run_id), str(message.text)
        if reply.answers_for is not None:
            self._said.setdefault(text, []).append(reply.answers_for)
        if reply.voice is not None:
            reply.voice.end(text)
        reply.shown.close()
        return reply.call

    def say_written(self, task_id: str, messages: list[Any]) -> None:
        """Say the replies that a node has added to the chat, unless its model has said them."""
        for message in messages if self._telling is Telling.LIVE else ():
            sayers = self._said.get(text := str(message.text), ())
            if isinstance(message, AIMessage) and not any(task_id in each for each in sayers):
                self._attempt.say(text, message.name)


def _is_for_the_user(place: Place, about: dict[str, Any]) -> bool:
    """A tool's, a middleware's or a router's model works for the graph. Its words are notes."""
    node = (about.get("metadata") or {}).get("langgraph_node", "")
    options = {**(about.get("options") or {}), **(about.get("invocation_params") or {})}
    is_structured = options.get("ls_structured_output_format") or options.get("response_format")
    return not (place.in_tool or is_structured or ".before_" in node or ".after_" in node)
