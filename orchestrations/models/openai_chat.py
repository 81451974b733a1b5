"""Models behind the Chat Completions API."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence

from rejoinder.engine import File, Image, Message, Part, Text, ToolCall, ToolResult

from ..parts import attachments, tool_calls
from . import Prompt
from .chat_stream import REASONING_FIELDS, ChatStream
from .conform import with_memos
from .draft import Draft, Json
from .endpoint import Endpoint, Reader, present
from .faults import Rejected


class OpenAIChat(Endpoint):
    """A model at OpenAI, Azure OpenAI or any server that speaks `/chat/completions`."""

    _path = "/chat/completions"
    _longest_id = 40
    _usual_token_limit = "max_completion_tokens"

    def _request(self, prompt: Prompt) -> Json:
        system = [{"role": "system", "content": prompt.instructions}] if prompt.instructions else []
        tools = [
            present(
                name=tool.name,
                description=tool.description or None,
                parameters=tool.parameters,
                strict=tool.strict or None,
            )
            for tool in prompt.tools
        ]
        return _settings(dict(prompt.settings)) | present(
            messages=[*system, *self._messages(prompt.messages)],
            tools=[{"type": "function", "function": tool} for tool in tools] or None,
            stream_options={"include_usage": True},
        )

    def _reader(self, prompt: Prompt, draft: Draft) -> Reader:
        return ChatStream(draft).read

    def _cannot_carry(self, part: Image | File) -> str | None:
        if isinstance(part, Image) and part.url is None:
            return "This agent's model takes an image by image_url, not by file_id."
        if isinstance(part, File) and part.data is None and part.file_id is None:
            return "This agent's model takes a file by file_data or file_id, not by URL."
        return None

    def _plainer(self, prompt: Prompt, rejection: Rejected) -> Prompt:
        """DeepSeek and Kimi want reasoning with every call, even one that another model made."""
        firsts = [calls[0] for message in prompt.messages if (calls := tool_calls(message))]
        bare = {call for call in firsts if "reasoning" not in self._memo(call)}
        if not bare or REASONING_FIELDS[0] not in str(rejection):
            return super()._plainer(prompt, rejection)
        blank = self._signature + json.dumps({"reasoning": [" "]})
        return with_memos(prompt, lambda call: blank if call in bare else call.memo)

    def _messages(self, messages: Sequence[Message]) -> Iterator[Json]:
        returned: list[Image | File] = []
        for n, (message, memos) in enumerate(self._with_open_memos(messages), 1):
            role, parts = message.role, message.content
            if memos:
                yield self._calling(message, memos)
            elif parts and isinstance(result := parts[0], ToolResult):
                yield {"role": "tool", "tool_call_id": result.call_id, "content": result.output}
                # A tool's message holds only text here, and nothing may come between two of them.
                returned += attachments(parts)
                if returned and (n == len(messages) or messages[n].role != "tool"):
                    yield _user([Text("The tools also returned:"), *returned])
                    returned = []
            elif role == "user" and attachments(parts):
                yield _user(parts)
            else:
                yield {"role": role, "content": message.text}

    def _calling(self, message: Message, memos: list[Json]) -> Json:
        calls = tool_calls(message)
        spelled = {
            "role": "assistant",
            "content": message.text or None,
            "tool_calls": list(map(self._call, calls, memos)),
        }
        # Reasoning in words is never spent: thinking models want it back in later turns too.
        if thoughts := (first := self._memo(calls[0])).get("reasoning"):
            spelled[first.get("field", REASONING_FIELDS[0])] = "".join(thoughts)
        return spelled | present(reasoning_details=memos[0].get("details"))

    def _call(self, call: ToolCall, memo: Json) -> Json:
        function = {"name": call.name, "arguments": call.arguments}
        extra = self._signed(memo)
        return present(id=call.id, type="function", function=function, extra_content=extra)


def _settings(settings: Json) -> Json:
    text = settings.pop("text", None) or {}
    form = dict(text.get("format") or {"type": "text"})
    if form["type"] == "json_schema":
        form = {"type": form.pop("type"), "json_schema": present(**form)}
    choice = settings.pop("tool_choice", None)
    if isinstance(choice, dict):
        choice = {"type": "function", "function": {"name": choice["name"]}}
    renamed = present(
        tool_choice=choice,
        response_format=None if form["type"] == "text" else form,
        verbosity=text.get("verbosity"),
        reasoning_effort=(settings.pop("reasoning", None) or {}).get("effort"),
    )
    return settings | renamed


def _user(parts: Sequence[Part]) -> Json:
    return {"role": "user", "content": [_part(part) for part in parts]}


def _part(part: Part) -> Json:
    if isinstance(part, Image):
        return {"type": "image_url", "image_url": present(url=part.url, detail=part.detail)}
    if isinstance(part, File):
        file = present(file_data=part.data, file_id=part.file_id, filename=part.filename)
        return {"type": "file", "file": file}
    return {"type": "text", "text": Message("user", [part]).text}
