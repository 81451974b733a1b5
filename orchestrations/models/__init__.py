"""What an agent needs of a language model."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from rejoinder.engine import Message, Usage


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """A tool as a model is told of it. `parameters` is the JSON Schema of its arguments."""

    name: str
    description: str
    parameters: Mapping[str, Any]
    strict: bool = False


@dataclass(frozen=True, slots=True)
class Prompt:
    """Everything that one model call is given."""

    instructions: str = ""
    messages: Sequence[Message] = ()
    """Each tool call is followed at once by a `tool` message that holds its one result, and
    after that any images and files that the tool returned."""
    tools: Sequence[ToolSpec] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    """As the Responses API spells them: `temperature`, `tool_choice`, `text` and so on."""
    agent: str = ""
    """The name of the agent that is asking."""


@dataclass(frozen=True, slots=True)
class Reply:
    message: Message
    """An assistant message: text, a refusal, tool calls."""
    usage: Usage | None = None


class Model(Protocol):
    """A language model. One object serves many runs at once, on any event loop."""

    async def reply(self, prompt: Prompt, write: Callable[[str], None]) -> Reply:
        """Answer the prompt, passing the text to `write` as it is made (or none of it)."""
        ...


class ModelError(Exception):
    """A model gave no usable reply. The run fails, and resuming it calls the model again."""
