"""`python -m tests.simulation`: run many histories, or tell the story of one."""

import argparse
import os
import sys
import time
from collections import defaultdict
from functools import partial

from . import batch
from .plan import plan_of
from .plants import PLANTS

_CHUNK = 50
_REPORT_SECONDS = 5


def main():
    parser = argparse.ArgumentParser(prog="make simulate ARGS=", description=__doc__)
    parser.add_argument("--histories", type=int, default=10_000, help="how many (10,000)")
    parser.add_argument("--start", type=int, default=0, help="the first seed (0)")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes (one a core)")
    parser.add_argument("--seed", type=int, help="tell this seed's story, shrunk if it fails")
    parser.add_argument("--whole", action="store_true", help="with --seed: do not shrink it")
    parser.add_argument("--plant", choices=sorted(PLANTS), help="put this fault into the server")
    parser.add_argument(
        "--focus", nargs="+", default=(), metavar="NAME", help="only these acts, scripts or styles"
    )
    options = parser.parse_args()
    try:
        plan_of(0, options.focus)
    except ValueError as error:
        parser.error(str(error))
    run = partial(batch.run, plant=options.plant, focus=options.focus)
    explain = partial(batch.explain, plant=options.plant, focus=options.focus)
    if min(options.histories, options.jobs) < 1:
        parser.error("--histories and --jobs must be at least 1")
    with batch.workers(options.jobs) as pool:
        if options.seed is None:
            failures = _run(pool, run, options)
        else:
            failures = pool.submit(run, [options.seed]).result().failures
            if options.whole or not failures:
                print(pool.submit(explain, options.seed).result())
                return bool(failures)
        _explain(pool, explain, failures)
    return bool(failures)


def _run(pool, run, options):
    seeds = range(options.start, options.start + options.histories)
    chunks = [seeds[at : at + _CHUNK] for at in range(0, len(seeds), _CHUNK)]
    total, began = batch.Tally(), time.monotonic()
    reported = began
    for tally in pool.map(run, chunks):
        total.add(tally)
        now = time.monotonic()
        if now - reported > _REPORT_SECONDS or total.histories == len(seeds):
            reported, failed = now, sorted({seed for seed, _ in total.failures})
            print(
                f"{total.histories:,} of {len(seeds):,} histories, "
                f"{total.histories / (now - began):.0f} a second, "
                f"{1000 * total.cpu_seconds / total.histories:.1f} ms of CPU each, "
                f"{len(failed):,} failed" + (f" (last: seed {failed[-1]})" if failed else ""),
                flush=True,
            )
    print(", ".join(f"{count:,} {name}" for name, count in total.counts.most_common()))
    return total.failures


def _explain(pool, explain, failures):
    """One story for each check that failed."""
    seeds = defaultdict(list)
    for seed, check in failures:
        seeds[check].append(seed)
    for check, found in seeds.items():
        print(f"\n{check} fails in {len(found):,}, such as {', '.join(map(str, found[:8]))}.")
        print(pool.submit(explain, found[0], check).result(), flush=True)


if __name__ == "__main__":
    sys.exit(main())
