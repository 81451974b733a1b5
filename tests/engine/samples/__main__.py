"""Write each sample that has no file yet."""

import asyncio
from pathlib import Path

from . import MAKERS

for name, make in MAKERS.items():
    path = Path(__file__).with_name(f"{name}.checkpoint")
    if not path.exists():
        path.write_bytes(asyncio.run(make()).checkpoint.dumps())
