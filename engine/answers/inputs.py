"""Fitting a value to the parameter of the workflow that gets it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from ..values.messages import Message, Transcript
from .parse import parse_input


def bare(annotation: Any) -> Any:
    return get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation


def alternatives(annotation: Any) -> tuple[Any, ...]:
    annotation = bare(annotation)
    if get_origin(annotation) in (Union, UnionType):
        return tuple(each for member in get_args(annotation) for each in alternatives(member))
    return (NoneType if annotation is None else annotation,)


def _element(annotation: Any) -> Any:
    is_list = get_origin(annotation) in (list, Sequence) and get_args(annotation)
    return bare(get_args(annotation)[0]) if is_list else None


def is_text(annotation: Any) -> bool:
    """Whether this is one of the forms of a message, which convert into one another."""
    return annotation in (str, Message, Transcript) or _element(annotation) is Message


def as_messages(value: Any) -> list[Message] | None:
    """The messages that a value stands for; None if it is not text or messages."""
    if isinstance(value, str):
        return [Message("user", value)]
    if isinstance(value, Message):
        return [value]
    if isinstance(value, list | Transcript) and all(isinstance(m, Message) for m in value):
        return list(value)
    return None


def text_of(messages: Sequence[Message]) -> str:
    return "\n".join([message.text for message in messages])


def _to_text(value: Any) -> Any:
    messages = None if isinstance(value, str) else as_messages(value)
    return value if messages is None else text_of(messages)


def _to_messages(value: Any) -> Any:
    return as_messages(value) if isinstance(value, str | Message) else value


def _to_message(value: Any) -> Any:
    messages = as_messages(value)
    if messages is None:
        return value
    parts = [part for message in messages for part in message.content]
    return messages[0] if len(messages) == 1 else Message("user", parts)


def _only(annotation: Any) -> Any:
    kinds = [kind for kind in alternatives(annotation) if kind is not NoneType]
    return kinds[0] if len(kinds) == 1 else None


def adapter(annotation: Any) -> Callable[[Any], Any] | None:
    """What converts text and messages into the form that a parameter declares, if it needs one."""
    kind = _only(annotation)
    element = _element(kind)
    if kind is str:
        return _to_text
    if kind is Message:
        return _to_message
    if element is Message:
        return lambda value: _each(_to_message, _to_messages(value))
    if element is str:  # a join of agents, say
        return lambda value: _each(_to_text, value)
    return None


def _each(convert: Callable[[Any], Any], value: Any) -> Any:
    return [convert(item) for item in value] if isinstance(value, list) else value


def reader(annotation: Any) -> Callable[[Sequence[Message]], Any]:
    """What makes a served workflow's input, as its parameter picks: messages, text, or JSON."""
    kinds = alternatives(annotation)
    if any(is_text(kind) and kind is not str for kind in kinds):
        return list
    if kinds == (NoneType,):
        return lambda messages: None
    if any(kind in (str, Any, object) for kind in kinds):
        return text_of
    return lambda messages: parse_input(text_of(messages), annotation)
