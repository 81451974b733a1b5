"""The errors that the engine raises on purpose."""


class Refusal(Exception):
    """A run was refused before anything happened; its checkpoint is as it was."""


class InvalidAnswer(Refusal):
    """An answer does not fit its request, or names no pending request."""

    reason: str | None = None
    """Why the answer does not fit, for whoever typed it. None if the fault is another."""

    def __init__(self, message: str, request_id: str | None = None, field: str | None = None):
        super().__init__(message)
        self.request_id = request_id
        self.field = field
        """The dotted place inside a structured answer that is at fault, if one is."""


class InvalidInput(Refusal):
    """A turn's text cannot be read as the type that the workflow takes."""


class WorkflowChanged(Refusal):
    """The code no longer makes the calls that the checkpoint recorded."""


class VersionMissing(WorkflowChanged):
    """The checkpoint holds an unfinished call of a version that is not at hand."""


class CheckpointUnreadable(Refusal):
    """Stored bytes are damaged, of a later format, or name a type that is not allowed."""


class LaterFormat(CheckpointUnreadable):
    """A later release wrote this data. It is not damaged: leave it for a replica that reads it."""


class NotStorable(TypeError):
    """A value would not come back equal from a checkpoint, so it is not written."""


class UsageError(RuntimeError):
    """A `ctx` call was made where it could not be replayed."""


class RequestWithdrawn(Exception):
    """Raised by an ask whose request was withdrawn. Uncaught, it ends the turn quietly."""


class PublicError(Exception):
    """A failure whose text the client may read. The text of any other goes only to the log."""


class Decline(PublicError):
    """Uncaught, it ends the turn with its text as the reply, which the client gets as a refusal."""


def clip(text: object, limit: int = 80) -> str:
    """Quote somebody else's text in a message: short, and on one line."""
    whole = text if isinstance(text, str) else repr(text)
    short = whole if len(whole) <= limit else whole[:limit] + "…"
    return repr(short) if isinstance(text, str) else short
