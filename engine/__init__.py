"""Workflows, the journal, graphs and the codec. No HTTP, no store, no model."""

from .answers import read_messages, read_yes_no
from .caller import Caller
from .checkpoint import Checkpoint
from .context import Context
from .errors import (
    CheckpointUnreadable,
    InvalidAnswer,
    InvalidInput,
    NotStorable,
    PublicError,
    RequestWithdrawn,
    UsageError,
    WorkflowChanged,
    clip,
)
from .events import (
    AnswerEvent,
    CallEvent,
    DeltaEvent,
    Event,
    MessageEvent,
    NoteEvent,
    RequestEvent,
    StatusEvent,
    StepEvent,
    Usage,
    UsageEvent,
)
from .graph import Graph
from .messages import Declined, File, Image, Message, Part, Text, ToolCall, ToolResult, Transcript
from .requests import Pending, Question, Request
from .result import Result
from .steps import Retry, step_key
from .workflow import Workflow, WorkflowTool, workflow

__all__ = [
    "AnswerEvent",
    "CallEvent",
    "Caller",
    "Checkpoint",
    "CheckpointUnreadable",
    "Context",
    "Declined",
    "DeltaEvent",
    "Event",
    "File",
    "Graph",
    "Image",
    "InvalidAnswer",
    "InvalidInput",
    "Message",
    "MessageEvent",
    "NotStorable",
    "NoteEvent",
    "Part",
    "Pending",
    "PublicError",
    "Question",
    "Request",
    "RequestEvent",
    "RequestWithdrawn",
    "Result",
    "Retry",
    "StatusEvent",
    "StepEvent",
    "Text",
    "ToolCall",
    "ToolResult",
    "Transcript",
    "Usage",
    "UsageError",
    "UsageEvent",
    "Workflow",
    "WorkflowChanged",
    "WorkflowTool",
    "clip",
    "read_messages",
    "read_yes_no",
    "step_key",
    "workflow",
]
