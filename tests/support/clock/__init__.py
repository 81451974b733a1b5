"""Real processes on another date, by libfaketime.

Only the wall clock moves. The monotonic clock, which times every wait, and the dates of files,
by which Python trusts its compiled modules, stay as they are.
"""

from __future__ import annotations

import os
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

from ..processes import require_program


def starting_at(moment: datetime) -> dict[str, str]:
    """The environment of a process whose clock reads `moment` when it starts, and runs on."""
    return _environment(f"@{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S}") | {"TZ": "UTC"}


def ahead_by(span: timedelta) -> dict[str, str]:
    """The environment of a process that, with all that it starts, is ahead of the real clock."""
    return _environment(f"{span.total_seconds():+.0f}")


def _environment(faketime: str) -> dict[str, str]:
    # The program knows where its library is. `-m` names the one that is safe with threads.
    ask = [require_program("faketime"), "-m", "-f", "+0", "printenv", "LD_PRELOAD"]
    library = subprocess.check_output(ask, env={"PATH": os.defpath}, text=True).strip()
    paths = [str(Path(__file__).with_name("site")), os.environ.get("PYTHONPATH")]
    return {
        # With libc here, its malloc is used in place of Redis's jemalloc. That reads the clock as
        # it starts, libfaketime allocates as it starts, and each would wait for the other.
        "LD_PRELOAD": f"{library} libc.so.6",
        "FAKETIME": faketime,
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "FAKETIME_FORCE_MONOTONIC_FIX": "0",
        "NO_FAKE_STAT": "1",
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
    }
