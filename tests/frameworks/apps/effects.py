"""The tools of each framework's `desk`. A job is a folder, in which they leave their marks."""

import asyncio
from pathlib import Path

from rejoinder import step_key
from rejoinder.orchestrations import hosted_context


def mark(job: str, what: str) -> None:
    with Path(job, "effects").open("a") as file:
        file.write(f"{what} {step_key()}\n")


def marks(job) -> list[tuple[str, str]]:
    """What was done, each with its step key."""
    file = Path(job, "effects")
    return [tuple(line.split()) for line in file.read_text().splitlines()] if file.exists() else []


def pay(job: str, amount: int) -> str:
    """Pay an amount."""
    mark(job, f"pay{amount}")
    return f"paid {amount}"


def look(job: str, order: str) -> str:
    """Look up an order."""
    mark(job, order)
    return f"found {order}"


async def wait(job: str) -> str:
    """Wait until the job's gate is open."""
    mark(job, "wait")
    while not Path(job, "open").exists():
        await asyncio.sleep(0.02)
    return "waited"


async def whoami() -> str:
    """Say who is asking."""
    ctx = hosted_context()
    return f"{ctx.caller.user} with {ctx.deps}"
