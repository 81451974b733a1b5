"""Workflows, the journal, graphs and the codec. No HTTP, no store, no model.

Each part imports only those listed before it, types included:

    errors      what the engine raises on purpose (recorded failures name this module: it stays)
    values/     messages, the caller, token counts
    codec/      values to bytes and back
    answers/    requests, and what a person typed read as a value
    journal/    records, their tree, a checkpoint
    runtime/    running code against a journal
    context, diagram, workflow      what a user holds
    graph/      workflows drawn as nodes and edges
    host        what a server holds
    rehearsal   what a test holds
"""

from .answers import read_messages, read_yes_no
from .answers.requests import Pending, Question, Request
from .context import Context
from .errors import (
    CheckpointUnreadable,
    Decline,
    InvalidAnswer,
    InvalidInput,
    NotStorable,
    PublicError,
    RequestWithdrawn,
    UsageError,
    WorkflowChanged,
    clip,
)
from .graph import Graph
from .journal.checkpoint import Checkpoint
from .runtime.events import (
    AnswerEvent,
    CallEvent,
    DeltaEvent,
    Event,
    MessageEvent,
    NoteEvent,
    RequestEvent,
    StatusEvent,
    StepEvent,
    UsageEvent,
    WaitEvent,
)
from .runtime.progress import Progress, Writer
from .runtime.result import Result
from .runtime.steps import Retry, in_thread, step_key, trace_step
from .values.caller import Caller
from .values.messages import (
    Citation,
    Declined,
    File,
    Image,
    Message,
    Part,
    Text,
    ToolCall,
    ToolResult,
    Transcript,
)
from .values.usage import Usage
from .values.waits import Signed, Waiting, Winner
from .workflow import Workflow, WorkflowTool, workflow

__all__ = [
    "AnswerEvent",
    "CallEvent",
    "Caller",
    "Checkpoint",
    "CheckpointUnreadable",
    "Citation",
    "Context",
    "Decline",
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
    "Progress",
    "PublicError",
    "Question",
    "Request",
    "RequestEvent",
    "RequestWithdrawn",
    "Result",
    "Retry",
    "Signed",
    "StatusEvent",
    "StepEvent",
    "Text",
    "ToolCall",
    "ToolResult",
    "Transcript",
    "Usage",
    "UsageError",
    "UsageEvent",
    "WaitEvent",
    "Waiting",
    "Winner",
    "Workflow",
    "WorkflowChanged",
    "WorkflowTool",
    "Writer",
    "clip",
    "in_thread",
    "read_messages",
    "read_yes_no",
    "step_key",
    "trace_step",
    "workflow",
]
