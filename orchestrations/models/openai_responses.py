"""Models behind the Responses API."""

from __future__ import annotations

from collections.abc import Iterator

from rejoinder.engine import Declined, File, Image, Message, Text, ToolCall, ToolResult

from ..parts import attachments, tool_calls
from . import Prompt
from .conform import wants_json
from .draft import Draft, Json
from .endpoint import Endpoint, Reader, present
from .responses_stream import ResponsesStream


class OpenAIResponses(Endpoint):
    """A model at OpenAI, Azure OpenAI or any server that speaks `/responses`.

    Every call sends the whole prompt, with `store: false`: the transcript is the only memory.
    """

    _path = "/responses"
    _longest_id = 64
    _usual_token_limit = "max_output_tokens"

    def _request(self, prompt: Prompt) -> Json:
        tools = [
            {
                "type": "function",
                "name": tool.name,
                "description": tool.description,
                "parameters": tool.parameters,
                "strict": tool.strict,
            }
            for tool in prompt.tools
        ]
        messages = self._with_open_memos(prompt.messages)
        return dict(prompt.settings) | present(
            instructions=prompt.instructions or None,
            input=[item for message, memos in messages for item in self._items(message, memos)],
            tools=tools or None,
            store=False,
        )

    def _reader(self, prompt: Prompt, draft: Draft) -> Reader:
        return ResponsesStream(draft, answer_only=wants_json(prompt)).read

    def _items(self, message: Message, memos: list[Json]) -> Iterator[Json]:
        role, parts = message.role, message.content
        attached, first = attachments(parts), memos[0] if memos else {}
        yield from first.get("reasoning", ())
        if attached and role == "user":
            content = [_part(part) for part in parts if not isinstance(part, ToolCall | ToolResult)]
            yield {"type": "message", "role": role, "content": content}
        elif text := message.text:
            yield present(type="message", role=role, content=text, phase=first.get("phase"))
        for call, memo in zip(tool_calls(message), memos, strict=True):
            yield present(
                type="function_call",
                call_id=call.id,
                name=call.name,
                arguments=call.arguments,
                extra_content=self._signed(memo),
            )
        for part in parts:
            if isinstance(part, ToolResult):
                output = [*map(_part, [Text(part.output), *attached])] if attached else part.output
                yield {"type": "function_call_output", "call_id": part.call_id, "output": output}


def _part(part: Text | Declined | Image | File) -> Json:
    if isinstance(part, Image):
        detail = part.detail or "auto"
        return present(type="input_image", image_url=part.url, file_id=part.file_id, detail=detail)
    if isinstance(part, File):
        source = present(file_data=part.data, file_url=part.url, file_id=part.file_id)
        return present(type="input_file", filename=part.filename, **source)
    return {"type": "input_text", "text": part.text}
