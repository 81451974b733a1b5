"""Models behind the Responses API."""

from __future__ import annotations

from collections.abc import Iterator

from rejoinder.engine import Declined, File, Image, Message, Text, ToolCall, ToolResult

from ..parts import attachments, tool_calls
from . import ModelError, Prompt
from .endpoint import Draft, Endpoint, Json, present, read_usage, short_id

_MAX_CALL_ID = 64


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
        memos = self._memos(prompt)
        return dict(prompt.settings) | present(
            instructions=prompt.instructions or None,
            input=[item for message in prompt.messages for item in _items(message, memos)],
            tools=tools or None,
            store=False,
        )

    def _read(self, event: Json, draft: Draft) -> None:
        match event.get("type"):
            case "response.output_text.delta":
                draft.add(event.get("delta"))
            case "response.refusal.delta":
                draft.add(event.get("delta"), refusal=True)
            case "response.output_item.done":
                _take(event["item"], draft)
            case "response.completed" | "response.incomplete" as kind:
                response = event.get("response") or {}
                # Some servers stream little or nothing, and give the whole reply here.
                for item in () if draft.calls else response.get("output") or ():
                    _take(item, draft)
                if usage := response.get("usage"):
                    draft.usage = read_usage(usage, "input_tokens", "output_tokens")
                reason = (response.get("incomplete_details") or {}).get("reason")
                cut = reason if reason == "content_filter" else "length"
                draft.stop = "stop" if kind == "response.completed" else cut
            case "response.failed" | "error":
                error = (event.get("response") or {}).get("error") or event
                raise ModelError(f"{self!r} failed: {error.get('message') or 'it gave no reason'}")


def _take(item: Json, draft: Draft) -> None:
    """Add a finished item to the draft."""
    match item.get("type"):
        case "function_call":
            call = {"name": item["name"], "arguments": item.get("arguments") or ""}
            draft.calls.append({"id": item.get("call_id") or "", **call})
        # Nothing is stored at the provider, so an item that is only an id could not be sent back.
        case "reasoning" if item.get("encrypted_content") or item.get("content"):
            if all(item.get("id") != known.get("id") for known in draft.reasoning):
                draft.reasoning.append(present(**item | {"status": None}))
        case "message" if not draft.text:
            for part in item.get("content") or ():
                draft.add(part.get("text"))
                draft.add(part.get("refusal"), refusal=True)


def _items(message: Message, memos: dict[str, Json]) -> Iterator[Json]:
    role, parts = message.role, message.content
    if len(parts) == 1 and isinstance(parts[0], Text):
        yield {"type": "message", "role": role, "content": parts[0].text}
        return
    calls, attached = tool_calls(message), attachments(parts)
    if calls:
        yield from memos.get(calls[0].id, {}).get("reasoning", ())
    if attached and role in ("user", "system"):
        content = [_part(part) for part in parts if not isinstance(part, ToolCall | ToolResult)]
        yield {"type": "message", "role": role, "content": content}
    elif message.text:
        yield {"type": "message", "role": role, "content": message.text}
    for part in parts:
        if isinstance(part, ToolCall):
            call = {"name": part.name, "arguments": part.arguments}
            yield {"type": "function_call", "call_id": short_id(part.id, _MAX_CALL_ID), **call}
        elif isinstance(part, ToolResult):
            yield {
                "type": "function_call_output",
                "call_id": short_id(part.call_id, _MAX_CALL_ID),
                "output": [*map(_part, [Text(part.output), *attached])]
                if attached
                else part.output,
            }


def _part(part: Text | Declined | Image | File) -> Json:
    if isinstance(part, Image):
        detail = part.detail or "auto"
        return present(type="input_image", image_url=part.url, file_id=part.file_id, detail=detail)
    if isinstance(part, File):
        source = present(file_data=part.data, file_url=part.url, file_id=part.file_id)
        return present(type="input_file", filename=part.filename, **source)
    return {"type": "input_text", "text": part.text}
