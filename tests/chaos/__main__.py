"""Run conversations under faults, and check what came of them. Exits with 1 on any violation."""

import argparse
import asyncio
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from .checker import by_step, check, was_cut
from .history import History
from .rig import FAULTS
from .run import Plan, run


def parse_plan() -> Plan:
    parser = argparse.ArgumentParser("python -m tests.chaos", description=__doc__)
    for name in ("seed", "conversations", "faults", "clients"):
        default = getattr(Plan, name)
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    parser.add_argument("--kinds", nargs="+", choices=FAULTS, default=FAULTS, help="of fault")
    parser.add_argument(
        "--unfenced",
        dest="fenced",
        action="store_false",
        help="patch the fencing out of the replicas, to see the checker fail",
    )
    return Plan(**vars(parser.parse_args()))


def figures(history: History) -> dict[str, object]:
    kinds = ", ".join(f"{n} {kind}" for kind, n in sorted(Counter(history.faults).items()))
    steps = by_step(history)
    return {
        "conversations": history.conversations,
        "responses": len(history.acknowledged),
        "approvals": len(history.approved),
        "faults": f"{len(history.faults)} ({kinds})",
        "streams": len(history.streams),
        "tries at resuming a stream": history.resumed,
        "streams with a message cut off and said again": sum(map(was_cut, history.streams)),
        "turns given up, and resumed by their client": history.given_up,
        "steps": len(steps),
        "steps run again because they were in flight": sum(len(e) > 1 for e in steps.values()),
        "of those, with the same step_key() each time": sum(
            len(runs) > 1 and len({each.key for each in runs}) == 1 for runs in steps.values()
        ),
    }


def main() -> int:
    plan, began = parse_plan(), time.monotonic()
    folder = Path(tempfile.mkdtemp(prefix="rejoinder-chaos-"))
    print(f"Running {plan}, in {folder}", flush=True)
    history = asyncio.run(run(plan, folder))
    for name, figure in (figures(history) | {"seconds": round(time.monotonic() - began)}).items():
        print(f"{name:48}{figure}")
    verdict = check(history)
    for promise, violations in verdict.items():
        print(f"{promise:48}{f'BROKEN {len(violations)} times' if violations else 'holds'}")
        for violation in violations[:5]:
            print(f"    {violation:.600}")
    if any(verdict.values()):
        print(f"The replicas' logs and Redis's data are kept in {folder}.")
        return 1
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
