"""The examples' model: a real one if OPENAI_API_KEY or OPENAI_BASE_URL is set, else a script.

A script is a function of the prompt alone, so it survives a restart and takes any input.
"""

import os
from collections.abc import Callable

from rejoinder.engine import ToolCall, ToolResult
from rejoinder.orchestrations import Model, OpenAIChat, Prompt
from rejoinder.testing import ScriptedModel

LABEL = "[scripted model]"

call = ScriptedModel.call


def is_scripted() -> bool:
    return not (os.environ.get("OPENAI_API_KEY") or os.environ.get("OPENAI_BASE_URL"))


def model(script: Callable[[Prompt], str | ToolCall]) -> Model:
    if not is_scripted():
        return OpenAIChat(os.environ.get("OPENAI_MODEL") or "gpt-4.1-mini")

    def labelled(prompt: Prompt) -> str | ToolCall:
        line = script(prompt)
        is_prose = isinstance(line, str) and not line.startswith("{")
        return f"{line} {LABEL}" if is_prose else line

    return ScriptedModel(labelled, delay=0.01, keep=0)


def user_said(prompt: Prompt) -> str:
    """The user's latest words. What colleagues and reviewers wrote has an author."""
    said = (m.text for m in reversed(prompt.messages) if m.role == "user" and m.author is None)
    return next(said, "")[:200]


def this_turn(prompt: Prompt, author: str) -> list[str]:
    """What a colleague, or the "reviewer", has written since the user last spoke."""
    texts: list[str] = []
    for message in prompt.messages:
        if message.role == "user" and message.author is None:
            texts.clear()
        elif message.author == author and message.text:
            texts.append(message.text.removeprefix(f"[{author}] ").removesuffix(f" {LABEL}"))
    return texts


def tool_said(prompt: Prompt) -> str:
    """The tool output that the prompt ends with, if it does."""
    parts = prompt.messages[-1].content
    return "".join(part.output for part in parts if isinstance(part, ToolResult))
