"""The refusals that more than one step of admission can give."""

from __future__ import annotations

from collections.abc import Collection

from rejoinder.engine import Caller

from ..errors import ApiError, quote
from ..ledger.format.pending import PendingRequest
from ..ledger.format.records import Response
from ..ledger.reader import Link
from .history.rounds import outcome_of


def not_allowed(request: PendingRequest) -> ApiError:
    if request.to is None:
        message = "This request must be answered by a named user who is not excluded from it."
        return ApiError("not_allowed", message, param="input")
    message = (
        f"This request must be answered by someone with the role {quote(str(request.to))}, "
        "other than the user who began the turn"
    )
    message += " and those who are excluded from it." if request.exclude else "."
    return ApiError("not_allowed", message, param="input")


def no_conversation(given: str) -> ApiError:
    message = f"Conversation {quote(given)} was not found. It may have expired."
    return ApiError("not_found", message, param="conversation")


def locked(running: Response) -> ApiError:
    id = running.id.response
    message = f"The conversation is busy with {id}. Wait for it to end."
    return ApiError("conversation_locked", message, param="conversation", response_id=id)


def in_progress(running: Response, caller: Caller) -> ApiError:
    if not running.visible_to(caller):
        return ApiError("response_in_progress", "Another turn is still running. Try again.")
    id = running.id.response
    message = f"Response {id} is still running. Wait for it to end, or cancel it."
    return ApiError("response_in_progress", message, response_id=id)


def already_continued(link: Link, answering: Collection[str] = ()) -> ApiError:
    """Its reason is how one of the requests that the caller is `answering` was settled."""
    assert link.successor is not None
    settles = link.successor.settles
    call_id = next((id for id in settles if id in answering), next(iter(settles), None))
    successor = link.response.id.sibling(link.successor.id).response
    return ApiError(
        "already_continued",
        "This pause holds a request that is answered only once, and has already been continued "
        f"by {successor}. Continue from there.",
        response_id=successor,
        reason=call_id and outcome_of(link.successor, call_id),
    )


def keeps_changing() -> ApiError:
    return ApiError("unavailable", "Other requests keep changing this conversation. Try again.")


def too_large(limit: int) -> str:
    return (
        f"This conversation's checkpoint is larger than {limit:,} bytes (max_checkpoint_bytes). "
        "Begin a new conversation, or raise REJOINDER_MAX_CHECKPOINT_BYTES on the server."
    )
