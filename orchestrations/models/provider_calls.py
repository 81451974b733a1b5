"""A prompt in pydantic-ai's types, and its response in ours. Importing this loads that library."""

from __future__ import annotations

import mimetypes
from collections.abc import Iterable, Iterator
from typing import Any, cast

from pydantic import TypeAdapter
from pydantic_ai import direct, exceptions
from pydantic_ai import messages as ai
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.usage import UsageBase

from rejoinder.engine import Citation, File, Image, Message, ToolResult, Usage

from ..parts import attachments, tool_calls
from . import ModelError, Prompt
from .conform import wants_json
from .draft import Draft, Json, Stop, mend
from .faults import Interrupted, Rejected, status_fault

_THOUGHTS = TypeAdapter(list[ai.ThinkingPart])
_CALL_FIELDS = {"id", "provider_name", "provider_details"}
_CALL = TypeAdapter(ai.ToolCallPart)
_STOPS = {"length": Stop.LENGTH, "content_filter": Stop.FILTER}
_LASTING = (exceptions.ModelAuthenticationError, exceptions.ModelQuotaExceededError)


def history(
    prompt: Prompt, messages: Iterable[tuple[Message, list[Json]]]
) -> list[ai.ModelMessage]:
    """`messages` are the prompt's, each with the memos of its calls."""
    names: dict[str, str] = {}
    spelled: list[ai.ModelMessage] = []
    for message, memos in messages:
        if message.role == "assistant":
            names |= {call.id: call.name for call in tool_calls(message)}
            spelled.append(_response(message, memos))
            continue
        part = _request_part(message, names)
        if spelled and isinstance(last := spelled[-1], ai.ModelRequest):
            last.parts = [*last.parts, part]  # Gemini wants all of a round's results together.
        else:
            spelled.append(ai.ModelRequest([part], instructions=mend(prompt.instructions) or None))
    return spelled


def _response(message: Message, memos: list[Json]) -> ai.ModelResponse:
    first = memos[0] if memos else {}
    parts: list[ai.ModelResponsePart] = [*_THOUGHTS.validate_python(first.get("thoughts", []))]
    if message.text.strip() or not memos:
        parts.append(ai.TextPart(_words(message)))
    for call, memo in zip(tool_calls(message), memos, strict=True):
        parts.append(ai.ToolCallPart(call.name, call.arguments, call.id, **memo.get("call", {})))
    return ai.ModelResponse(parts, **first.get("response", {}))


def _request_part(message: Message, names: dict[str, str]) -> ai.ModelRequestPart:
    attached = [_attachment(part) for part in attachments(message.content)]
    if isinstance(result := message.content[0], ToolResult):
        output = mend(result.output)
        return ai.ToolReturnPart(
            names[result.call_id],
            [output, *attached] if attached else output,
            result.call_id,
            outcome="failed" if result.error else "success",
        )
    if attached and not message.text.strip():
        return ai.UserPromptPart(attached)
    return ai.UserPromptPart([_words(message), *attached] if attached else _words(message))


def _words(message: Message) -> str:
    """Anthropic and Bedrock refuse blank text."""
    return mend(message.text) if message.text.strip() else "(nothing)"


def _attachment(part: Image | File) -> ai.BinaryContent | ai.ImageUrl | ai.DocumentUrl:
    source = (part.data if isinstance(part, File) else None) or part.url or ""
    if isinstance(part, File) and part.data and not source.startswith("data:"):
        kind = mimetypes.guess_type(part.filename or "")[0] or "application/pdf"
        source = f"data:{kind};base64,{source}"
    try:
        if source.startswith("data:"):
            return ai.BinaryContent.from_data_uri(source)
    except ValueError as error:
        raise Rejected(f"an attachment cannot be read: {error}") from error
    return ai.ImageUrl(source) if isinstance(part, Image) else ai.DocumentUrl(source)


def _settings(prompt: Prompt) -> ModelSettings:
    """A setting with no counterpart passes as it is, so a provider's own can be given too."""
    settings = {name: value for name, value in prompt.settings.items() if name != "text"}
    if (limit := settings.pop("max_output_tokens", None)) is not None:
        settings["max_tokens"] = limit
    if effort := (settings.pop("reasoning", None) or {}).get("effort"):
        settings["thinking"] = False if effort == "none" else effort
    if (choice := settings.pop("tool_choice", None)) and prompt.tools:
        settings["tool_choice"] = choice if isinstance(choice, str) else [choice["name"]]
    # Retries are counted in one place: some providers' clients make their own, and others none.
    return cast(ModelSettings, {"max_retries": 0} | settings)


def _parameters(model: Model, prompt: Prompt) -> ModelRequestParameters:
    tools = [
        ToolDefinition(
            name=tool.name,
            description=tool.description or None,
            parameters_json_schema=dict(tool.parameters),
            strict=tool.strict or None,
        )
        for tool in prompt.tools
    ]
    if not wants_json(prompt):
        return ModelRequestParameters(function_tools=tools)
    form = prompt.settings["text"]["format"]
    # Several providers cannot enforce a schema beside tools. It is then asked for in words.
    native = "schema" in form and not tools and model.profile.get("supports_json_schema_output")
    schema = dict(form.get("schema", {"type": "object"}))
    return ModelRequestParameters(
        function_tools=tools,
        output_mode="native" if native else "prompted",
        output_object=OutputObjectDefinition(schema, form.get("name"), form.get("description")),
    )


async def call(model: Model, prompt: Prompt, messages: list[ai.ModelMessage], draft: Draft) -> None:
    """Make one request, and read its response into the draft."""
    options: Json = {
        "model_settings": _settings(prompt),
        "model_request_parameters": _parameters(model, prompt),
    }
    try:
        if _streams(model):
            async with direct.model_request_stream(model, messages, **options) as stream:
                async for event in stream:
                    _read(event, draft)
            response = stream.get()
        else:
            response = await direct.model_request(model, messages, **options)
            for n, part in enumerate(response.parts):
                _read(ai.PartStartEvent(index=n, part=part), draft)
    except exceptions.ContentFilterError:
        draft.stop = Stop.FILTER
    except ModelError:
        raise
    except Exception as error:
        raise _fault(error) from error
    else:
        _finish(response, draft)


def _streams(model: Model) -> bool:
    """A `FunctionModel` overrides the method even if it was given no function to stream with."""
    overrides = type(model).request_stream is not Model.request_stream
    return overrides and getattr(model, "stream_function", True) is not None


def _fault(error: Exception) -> ModelError:
    said = f"{type(error).__name__}: {str(error)[:4000]}"
    if isinstance(error, exceptions.ModelContextWindowExceededError):
        return ModelError(f"the prompt is too long: {said}")
    if isinstance(error, _LASTING):
        return ModelError(said)
    if not isinstance(error, exceptions.AgentRunError):  # It could not even build the request.
        return Rejected(said)
    status, wait = getattr(error, "status_code", None), getattr(error, "retry_after", None)
    return status_fault(None if status == 200 else status, said, wait=wait)


def _read(event: ai.ModelResponseStreamEvent, draft: Draft) -> None:
    draft.reads += 1
    match event:
        case ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text)):
            if text:
                draft.add(text)
        case ai.PartStartEvent(part=ai.TextPart(content=text)):
            # Anthropic splits one sentence into several parts where it cites a source.
            if event.previous_part_kind not in (None, "text"):
                draft.begin_paragraph()
            if text:
                draft.add(text)
        case ai.PartDeltaEvent(delta=ai.ThinkingPartDelta(content_delta=str(text))):
            draft.count(text)
        case ai.PartDeltaEvent(delta=ai.ToolCallPartDelta(args_delta=str(text))):
            draft.count(text)
    draft.check_size()


def usage_of(used: UsageBase) -> Usage:
    return Usage(
        used.input_tokens,
        used.output_tokens,
        used.cache_read_tokens,
        used.cache_write_tokens,
        used.output_reasoning_tokens,
    )


def _citations(text: ai.TextPart) -> Iterator[Citation]:
    for cited in text.citations or ():
        span = (cited.anchor.start, cited.anchor.end) if cited.anchor else (0, len(text.content))
        for source in cited.sources:
            if isinstance(source, ai.WebCitationSource):
                yield Citation(*span, source.title or "", url=source.url)
            else:
                yield Citation(*span, source.title or "", file_id=source.document_id)


def _finish(response: ai.ModelResponse, draft: Draft) -> None:
    if response.finish_reason == "error" or response.state != "complete":
        details = response.provider_details or response.state
        raise Interrupted(f"it was cut short: the provider gave up ({details})")
    for part in response.tool_calls:
        made = draft.begin_call(part.tool_call_id, part.tool_name, part.args)
        made.memo["call"] = _CALL.dump_python(part, mode="json", include=_CALL_FIELDS)
    for text in response.parts:
        if isinstance(text, ai.TextPart):
            for citation in _citations(text):
                draft.cite(citation, text.content)
    for file in response.files:
        name = f"file{mimetypes.guess_extension(file.media_type) or ''}"
        uri = file.data_uri
        draft.files.append(Image(uri) if file.is_image else File(uri, filename=name))
    thoughts = [part for part in response.parts if isinstance(part, ai.ThinkingPart)]
    origin: dict[str, Any] = {
        name: getattr(response, name) for name in ("provider_name", "provider_url", "model_name")
    }
    draft.memo |= {"thoughts": _THOUGHTS.dump_python(thoughts, mode="json"), "response": origin}
    draft.usage = usage_of(response.usage)
    draft.stop = _STOPS.get(response.finish_reason or "", Stop.FINISHED)
