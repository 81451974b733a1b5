"""What people and clients send, read as typed values; and values, shown to them as plain JSON."""

from .messages import read_messages
from .parse import Typed, answer_schema, parse_answer, parse_input, takes_text
from .plain import to_json_text, to_plain
from .spellings import read_yes_no

__all__ = [
    "Typed",
    "answer_schema",
    "parse_answer",
    "parse_input",
    "read_messages",
    "read_yes_no",
    "takes_text",
    "to_json_text",
    "to_plain",
]
