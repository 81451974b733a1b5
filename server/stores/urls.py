"""Store URLs. No error quotes one: in a malformed URL, any part may be a piece of the password."""

from __future__ import annotations

import re
from pathlib import Path

_SCHEME = re.compile(r"sqlite|unix|rediss?(\+sentinel|\+cluster)?")


def redact(url: str) -> str:
    """`url` with its passwords replaced by `***`, for logs and messages."""
    if url.startswith("sqlite:"):
        return url
    url = re.sub(r"(?i)([?&]\w*password=)[^&]*", r"\1***", url)
    return re.sub(r"(?s)^([\w+]+:/+)?([^:@]*:)?.*@", r"\1\2***@", url)


def split_scheme(url: str) -> tuple[str, str]:
    """The scheme in lower case, and what follows `://`."""
    scheme, separator, rest = url.strip().partition("://")
    if not (separator and _SCHEME.fullmatch(scheme.lower())):
        raise ValueError(
            "The store URL must start with sqlite:///, redis://, unix://, redis+sentinel:// or "
            "redis+cluster:// (rediss for TLS)."
        )
    return scheme.lower(), rest


def sqlite_path(rest: str) -> Path:
    if not rest.startswith("/") or rest.endswith("/") or "?" in rest or rest == "/:memory:":
        raise ValueError(
            "The store URL must name a file, with no options: "
            "sqlite:///relative.db or sqlite:////absolute.db."
        )
    return Path(rest[1:]).absolute()
