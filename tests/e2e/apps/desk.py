"""How tests watch and steer a served workflow: through files in $DESK, under a name they make up.

`Job`, in protocol/wire.py, is the test's side of this.
"""

import asyncio
import os
from pathlib import Path

DESK = Path(os.environ["DESK"])


def record(name, line):
    with (DESK / f"{name}.effects").open("a") as effects:
        print(line, file=effects)


async def passage(name):
    """Waits while the test holds the name, and fails while it has broken it."""
    while (DESK / f"{name}.held").exists():
        await asyncio.sleep(0.02)
    if (DESK / f"{name}.broken").exists():
        raise RuntimeError("the secret cause")


async def effect(name, line):
    await passage(name)
    record(name, line)
