"""Every error that a client can be given, and its status."""

from __future__ import annotations

import math
from typing import NamedTuple, Self

import orjson


class _Kind(NamedTuple):
    status: int
    type: str = "invalid_request_error"
    retry: bool = False
    """The same request may succeed later."""


CODES: dict[str, _Kind] = {
    "invalid_request": _Kind(400),
    "invalid_json": _Kind(400),
    "unsupported_parameter": _Kind(400),
    "previous_response_not_found": _Kind(400),
    "model_not_found": _Kind(400),
    "mutually_exclusive_parameters": _Kind(400),
    "conversation_locked": _Kind(400, retry=True),
    "unknown_call_id": _Kind(400),
    "invalid_answer": _Kind(400),
    "idempotency_key_reused": _Kind(400),
    "steering_not_supported": _Kind(400),
    "invalid_api_key": _Kind(401, "authentication_error"),
    "not_allowed": _Kind(403, "permission_error"),
    "not_found": _Kind(404),
    "method_not_allowed": _Kind(405),
    "response_in_progress": _Kind(409, retry=True),
    "already_continued": _Kind(409),
    "response_already_completed": _Kind(409),
    "response_not_active": _Kind(409),
    "response_id_taken": _Kind(409),
    "workflow_changed": _Kind(409),
    "request_too_large": _Kind(413),
    "unsupported_encoding": _Kind(415),
    "rate_limit_exceeded": _Kind(429, "rate_limit_error", retry=True),
    "too_many_pending_steers": _Kind(429, "rate_limit_error"),
    "server_error": _Kind(500, "server_error"),
    "checkpoint_unreadable": _Kind(500, "server_error"),
    "unavailable": _Kind(503, "server_error", retry=True),
}

_LONGEST_MESSAGE = 2000


class ApiError(Exception):
    """A refusal that is safe to show to the client."""

    def __init__(
        self,
        code: str,
        message: str,
        *,
        param: str | None = None,
        response_id: str | None = None,
        reason: str | None = None,
        retry_after: float | None = None,
    ) -> None:
        self.status, self.type, self._retry = CODES[code]
        self.code = code
        self.message = _cut(message, _LONGEST_MESSAGE)
        self.param = param and _cut(param, 200)
        self.response_id, self.reason = response_id, reason
        self.retry_after = retry_after
        super().__init__(self.message)

    def body(self) -> bytes:
        error = {"message": self.message, "type": self.type, "param": self.param, "code": self.code}
        if self.response_id is not None:
            error["response_id"] = self.response_id
        if self.reason is not None:
            error["reason"] = self.reason
        return orjson.dumps({"error": error})

    def naming(self, params: dict[str, str]) -> Self:
        """This error, with its parameter under the name that another wire has for it."""
        for ours, theirs in params.items():
            if self.param and self.param.startswith(ours):
                self.param = theirs + self.param.removeprefix(ours)
                self.message = self.message.replace(f"'{ours}", f"'{theirs}")
                break
        return self

    def headers(self) -> dict[str, str]:
        headers = {}
        if not self._retry:
            headers["x-should-retry"] = "false"
        if self.retry_after is not None or self.status in (429, 503):
            headers["retry-after"] = str(max(1, math.ceil(self.retry_after or 0)))
        if self.status == 401:
            headers["www-authenticate"] = "Bearer"
        return headers


def unknown_call(call_id: str, param: str = "input") -> ApiError:
    return ApiError(
        "unknown_call_id",
        f"No call {quote(call_id)} is pending here. It may have been answered, or have expired.",
        param=param,
    )


def unknown_cursor(after: str) -> ApiError:
    return ApiError("invalid_request", f"{quote(after)} is not in this list.", param="after")


def quote(text: str, limit: int = 80) -> str:
    """A client's text as a message may show it: short, on one line and in quotes."""
    return repr(_cut(text, limit))


def _cut(text: str, limit: int) -> str:
    if len(text) > limit:
        text = text[:limit] + "…"
    # Half a surrogate pair cannot be written as JSON.
    return text.encode(errors="replace").decode()
