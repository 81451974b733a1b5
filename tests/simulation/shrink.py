"""Making a failing plan as small as it can be, while the same check still fails."""

from dataclasses import replace

_TIMINGS = 4
"""Leaving out a step shifts the timing of the rest, so each smaller plan gets several tries."""


def shrink(plan, fails):
    """`fails(plan)` plays a plan, and says whether the failure is still there."""
    while True:
        tries = (
            replace(smaller, timing=plan.timing + timing)
            for smaller in _smaller(plan)
            for timing in range(_TIMINGS)
        )
        if (found := next(filter(fails, tries), None)) is None:
            return plan
        plan = found


def _smaller(plan):
    steps = plan.steps
    for size in (len(steps) // 2, 2, 1):
        for start in range(len(steps) - size, -1, -size) if size else ():
            yield replace(plan, steps=steps[:start] + steps[start + size :])
    if plan.lag:
        yield replace(plan, lag=0)
    if plan.replicas > 2:
        yield replace(plan, replicas=2)
    for at, step in enumerate(steps):
        if step.delay is not None:
            yield replace(plan, steps=(*steps[:at], step._replace(delay=None), *steps[at + 1 :]))
