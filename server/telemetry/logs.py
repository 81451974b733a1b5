"""Logs as JSON lines, or as text for a person. No record's text can pass for another record."""

from __future__ import annotations

import asyncio
import json
import logging
import sys
import time
from collections.abc import Mapping
from contextlib import nullcontext
from contextvars import ContextVar
from functools import lru_cache
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import orjson

if TYPE_CHECKING:
    from rejoinder.server.settings import Settings

log_context: ContextVar[Mapping[str, object]] = ContextVar(
    "log_context", default=MappingProxyType({})
)
"""Fields for every line that this task, and the tasks that it starts, log."""

TURNS = "rejoinder.turns"
"""The logger of the lines that every turn writes."""

_NOT_EXTRA = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}
# These log each model call or superstep and, when debugging, prompts, headers and arguments.
_TALKATIVE = (
    *("openai", "anthropic", "google_genai", "botocore", "mcp"),
    *("httpx", "httpx2", "httpcore", "httpcore2"),
    *("agent_framework", "agent_framework_orchestrations"),
)
_CONTROLS = {
    code: ascii(chr(code))[1:-1] for code in (*range(0x20), *range(0x7F, 0xA0), 0x2028, 0x2029)
}


def bind(**fields: object) -> None:
    """Add fields, such as `response_id` and `tenant`, to what this task logs from now on."""
    log_context.set({**log_context.get(), **fields})


def configure_logging(settings: Settings) -> None:
    """Send all logs of this process to standard error.

    What a user or an agent said belongs in `extra={"content": ...}`, which is left out unless
    `log_content` is set.
    """
    as_text = settings.log_format == "text" or (
        settings.log_format == "auto" and sys.stderr.isatty()
    )
    handler = _Lines()
    handler.setFormatter((_Text if as_text else _Json)(settings.log_content))
    logging.basicConfig(level=settings.log_level.upper(), handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False  # never shown
    logging._srcfile = None  # nor is the calling line; this is logging's documented switch for it
    for name in _TALKATIVE:
        floor = max(logging.WARNING, logging.root.level)
        logging.getLogger(name).setLevel(logging.NOTSET if settings.log_content else floor)


class _Lines(logging.Handler):
    """The turns' lines of one pass of the event loop share a write. No other line waits."""

    def __init__(self) -> None:
        super().__init__()
        self._waiting: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._waiting.append(f"{self.format(record)}\n")
            if record.name != TURNS:
                self.flush()
            elif len(self._waiting) == 1:
                asyncio.get_running_loop().call_soon(self.flush)
        except Exception:
            self.handleError(record)

    def flush(self) -> None:
        with self.lock or nullcontext():
            lines, self._waiting = self._waiting, []
            sys.stderr.write("".join(lines))
            sys.stderr.flush()


class _Formatter(logging.Formatter):
    def __init__(self, log_content: bool) -> None:
        super().__init__()
        self._hidden = _NOT_EXTRA if log_content else _NOT_EXTRA | {"content"}

    def fields(self, record: logging.LogRecord) -> dict[str, Any]:
        own = vars(record)
        extra = {name: own[name] for name in sorted(own.keys() - self._hidden)}
        return {**log_context.get(), **extra}

    def traceback(self, record: logging.LogRecord) -> str:
        return self.formatException(record.exc_info) if record.exc_info else ""


class _Json(_Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": f"{_second(int(record.created))}.{int(record.msecs):03}+00:00",
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        line = {**line, **self.fields(record), **line}  # ours come first, and none is replaced
        if traceback := self.traceback(record):
            line["exception"] = traceback
        # All ASCII, so that no reader finds a line break or a bad encoding in it.
        try:
            if (data := orjson.dumps(line, option=orjson.OPT_PASSTHROUGH_DATACLASS)).isascii():
                return data.decode()
        except orjson.JSONEncodeError:
            pass  # a value that only the slower encoder takes
        return json.dumps(line, default=str, skipkeys=True, separators=(",", ":"))


@lru_cache(maxsize=1)
def _second(timestamp: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(timestamp))


class _Text(_Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = "".join(f" {name}={value}" for name, value in self.fields(record).items())
        clock = self.formatTime(record, "%H:%M:%S")
        lines = [f"{clock} {record.levelname:<7} {record.getMessage().rstrip()}{fields}"]
        if traceback := self.traceback(record):
            lines += [f"  | {line}" for line in traceback.split("\n")]
        return "\n".join(line.translate(_CONTROLS) for line in lines)
