"""What a host, such as the server, needs beyond the public names in order to drive and store runs.

It is the only other module of the engine that a host imports. It is not for users' programs.
"""

from typing import Any, TypeAlias

from .answers import Typed, to_json_text, to_plain
from .codec import dumps, loads, seal, unseal
from .diagram import outline
from .errors import InvalidInput, LaterFormat, Refusal, VersionMissing
from .journal.checkpoint import (
    assemble,
    break_running,
    broken_turns,
    is_held,
    open_requests,
    rows_of,
)
from .journal.erasure import replays, turn_values
from .journal.records import checked, is_beyond_first_release
from .journal.tree import STATE, Record, apply_changes, is_open, turn_of, written_order
from .runtime import catalog
from .runtime.run import Run, as_answer
from .runtime.turns import Input
from .runtime.waits import notice_of
from .runtime.wakeups import OpenEvent, event_key, event_name
from .values.growing import GrowingText
from .values.messages import Message, Role, dump_message, emptied, load_message
from .workflow import Workflow

Catalog: TypeAlias = catalog.Catalog[Workflow]


def input_text(workflow: Workflow, value: Any) -> str:
    """What a client would send to give a workflow this value. Raises `InvalidInput` if none fits.

    None stands for the workflow's default.
    """
    value = workflow._default if value is None else value
    text = value if isinstance(value, str) else "" if value is None else to_json_text(value)
    try:
        workflow._read_input([Message("user", text)])
    except InvalidInput:
        if value is not None:
            raise
        workflow._read_input([Message("user", text := "null")])
    return text


__all__ = [
    "STATE",
    "Catalog",
    "GrowingText",
    "Input",
    "LaterFormat",
    "OpenEvent",
    "Record",
    "Refusal",
    "Role",
    "Run",
    "Typed",
    "VersionMissing",
    "apply_changes",
    "as_answer",
    "assemble",
    "break_running",
    "broken_turns",
    "checked",
    "dump_message",
    "dumps",
    "emptied",
    "event_key",
    "event_name",
    "input_text",
    "is_beyond_first_release",
    "is_held",
    "is_open",
    "load_message",
    "loads",
    "notice_of",
    "open_requests",
    "outline",
    "replays",
    "rows_of",
    "seal",
    "to_plain",
    "turn_of",
    "turn_values",
    "unseal",
    "written_order",
]
