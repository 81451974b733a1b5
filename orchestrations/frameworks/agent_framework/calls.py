"""Saving each model call and tool call of Agent Framework's chat clients.

Two pieces of middleware do it. They are added to every request of a client that a hosted run makes,
after the user's own, so that theirs run as usual around a result that was saved.
"""

from __future__ import annotations

import json
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import wraps
from typing import Any

import agent_framework as af

from rejoinder.engine import ToolCall

from ..attempt import ModelCall, Place, digest, here
from ..storage import as_json
from .sessions import tool_state
from .values import to_usage

Next = Callable[[], Awaitable[None]]

SIGNALS = (af.MiddlewareException, af.UserInputRequiredException)

refusals: ContextVar[Mapping[str, str]] = ContextVar("rejoinder.refusals")
"""By call id, why a call was not approved. The framework has no way to tell the model that."""
end_message: ContextVar[Callable[[], None]] = ContextVar("rejoinder.end_message")
"""Ends what the running node has said so far."""


def install() -> None:
    layer = af.FunctionInvocationLayer
    original, ours = layer.get_response, (_SavedReplies(), _SavedTools())

    @wraps(original)
    def get_response(self: Any, messages: Any, **options: Any) -> Any:
        if here() is not None:
            options["middleware"] = [*(options.get("middleware") or ()), *ours]
        return original(self, messages, **options)

    layer.get_response = get_response


def _end_message(place: Place) -> None:
    if not place.in_tool and (end := end_message.get(None)):
        end()


class _SavedReplies(af.ChatMiddleware):
    async def process(self, context: Any, call_next: Next) -> None:
        if (place := here()) is None:
            return await call_next()
        if place.last_reply is not None:  # An agent speaks twice in a row.
            _end_message(place)
        if reasons := refusals.get(None):
            _give_reasons(context.messages, reasons)
        # One node may call several agents at once. Instructions may tell the time, so they do
        # not count.
        said = (message.text for message in context.messages if message.role != "system")
        call = place.model_call(digest(*said))
        if call.done:
            context.result = _replayed(context, call.result)
        elif context.stream:
            await call_next()
            stream = context.result
            context.result = af.ResponseStream(
                _relayed(call, stream), finalizer=lambda _: stream.get_final_response()
            )
        else:
            with call.running():
                await call_next()
            await _save(call, context.result)


async def _relayed(call: ModelCall, stream: Any) -> AsyncIterator[Any]:
    with call.running():
        async for update in stream:
            yield update
        response = await stream.get_final_response()
    await _save(call, response)


async def _save(call: ModelCall, response: Any) -> None:
    # The format is a class that may be made on the spot, and the request gives it again.
    saved = af.ChatResponse()
    vars(saved).update(vars(response), _response_format=None, _value=None, _value_parsed=False)
    call.finish(saved, to_usage(response.usage_details))
    await call.attempt.commit()


def _replayed(context: Any, response: Any) -> Any:
    response._response_format = (context.options or {}).get("response_format")
    if not context.stream:
        return response

    async def updates() -> AsyncIterator[Any]:
        for message in response.messages:
            yield af.ChatResponseUpdate(
                contents=message.contents,
                role=message.role,
                message_id=message.message_id,
                response_id=response.response_id,
                conversation_id=response.conversation_id,
                finish_reason=response.finish_reason,
            )

    return af.ResponseStream(updates(), finalizer=lambda _: response)


def _give_reasons(messages: Sequence[Any], reasons: Mapping[str, str]) -> None:
    for message in messages:
        for content in message.contents:
            if content.type == "function_result" and content.call_id in reasons:
                content.result = reasons[content.call_id]
                content.items = [af.Content.from_text(content.result)]


class _SavedTools(af.FunctionMiddleware):
    async def process(self, context: Any, call_next: Next) -> None:
        if (place := here()) is None:
            return await call_next()
        _end_message(place)
        arguments = json.dumps(as_json(context.arguments), ensure_ascii=False)
        run = place.tool_call(
            ToolCall(context.metadata["call_id"], context.function.name, arguments)
        )
        storage = run.attempt.storage
        if run.done:
            failure, context.result, changed = run.result
            for key, value in changed.items():
                context.session.state[key] = storage.thaw(value)
            if failure is not None:
                raise af.exceptions.ToolException(failure)
            return None
        before = tool_state(context.session, storage)

        async def finish(failure: str | None, result: Any, output: str) -> None:
            after = tool_state(context.session, storage)
            changed = {key: value for key, value in after.items() if value != before.get(key)}
            run.finish([failure, result, changed], output)
            await run.attempt.commit()

        try:
            with run.running():
                await call_next()
        except SIGNALS:
            raise
        except Exception as error:
            # The model is told, and goes on from there. So this too is a finished call.
            await finish(str(error), None, f"Error: {type(error).__name__}")
            raise
        output = af.Content.from_function_result("", result=context.result).result
        await finish(None, context.result, output)
