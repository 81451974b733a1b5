"""Models behind the Responses API."""

from __future__ import annotations

from collections.abc import Iterator

from rejoinder.engine import Declined, File, Image, Message, Text, ToolCall, ToolResult

from .endpoint import Draft, Endpoint, Json, present, read_usage
from .models import ModelError, Prompt


class OpenAIResponses(Endpoint):
    """A model at OpenAI, Azure OpenAI or any server that speaks `/responses`.

    Every call sends the whole prompt, with `store: false`: the transcript is the only memory.
    """

    _path = "/responses"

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
        return dict(prompt.settings) | present(
            instructions=prompt.instructions or None,
            input=[item for message in prompt.messages for item in _items(message)],
            tools=tools or None,
            store=False,
        )

    def _read(self, event: Json, draft: Draft) -> None:
        match event.get("type"):
            case "response.output_text.delta":
                draft.add(event.get("delta"))
            case "response.refusal.delta":
                draft.add(event.get("delta"), refusal=True)
            case "response.output_item.done" if event["item"].get("type") == "function_call":
                item = event["item"]
                call = {"name": item["name"], "arguments": item.get("arguments") or ""}
                draft.calls.append({"id": item.get("call_id") or "", **call})
            case "response.completed" | "response.incomplete" as kind:
                response = event.get("response") or {}
                if usage := response.get("usage"):
                    draft.usage = read_usage(usage, "input_tokens", "output_tokens")
                reason = (response.get("incomplete_details") or {}).get("reason")
                cut = reason if reason == "content_filter" else "length"
                draft.stop = "stop" if kind == "response.completed" else cut
            case "response.failed" | "error":
                error = (event.get("response") or {}).get("error") or event
                raise ModelError(f"{self!r} failed: {error.get('message') or 'it gave no reason'}")


def _items(message: Message) -> Iterator[Json]:
    parts = message.content
    if message.role != "assistant" and any(isinstance(part, Image | File) for part in parts):
        content = [_part(part) for part in parts if not isinstance(part, ToolCall | ToolResult)]
        yield {"type": "message", "role": message.role, "content": content}
    elif message.text:
        yield {"type": "message", "role": message.role, "content": message.text}
    for part in parts:
        if isinstance(part, ToolCall):
            call = {"call_id": part.id, "name": part.name, "arguments": part.arguments}
            yield {"type": "function_call", **call}
        elif isinstance(part, ToolResult):
            yield {"type": "function_call_output", "call_id": part.call_id, "output": part.output}


def _part(part: Text | Declined | Image | File) -> Json:
    if isinstance(part, Image):
        detail = part.detail or "auto"
        return present(type="input_image", image_url=part.url, file_id=part.file_id, detail=detail)
    if isinstance(part, File):
        source = present(file_data=part.data, file_url=part.url, file_id=part.file_id)
        return present(type="input_file", filename=part.filename, **source)
    return {"type": "input_text", "text": part.text}
