"""What a seed decides before its history begins."""

from dataclasses import dataclass
from random import Random
from typing import NamedTuple

from .acts import ACTS
from .agents import SCRIPTS
from .clients import STYLES
from .history import CUSTOMERS, Person


class Step(NamedTuple):
    chat: int
    salt: int
    """Seeds the act's choices and the timing that follows, so that other steps can be left out."""
    delay: float | None
    """How long after the last step began. None: once all earlier ones have ended."""
    act: str | None = None
    """None until it has been played: it is drawn from the acts that make sense by then."""


@dataclass(frozen=True)
class Plan:
    seed: int
    replicas: int
    """One alone has a store of its own, as with SQLite."""
    lag: float
    chats: tuple[tuple[Person, str], ...]
    scripts: tuple[str, ...]
    weights: dict[str, float]
    steps: tuple[Step, ...]
    timing: int = 0
    """Another number gives the same acts other latencies."""


def plan_of(seed, focus=()):
    """Each seed favours a few scripts and acts, which so meet more often than in an even mix.

    `focus` narrows the choice to the acts, scripts and styles that it names, of each kind.
    """
    if unknown := set(focus).difference(ACTS, SCRIPTS, STYLES):
        raise ValueError(f"There is no act, script or style {min(unknown)!r}.")

    def among(names):
        return [name for name in names if name in focus] or list(names)

    dice = Random(seed)
    trouble = dice.choice((0, 0.3, 0.7))
    weights = {"send": 1} | {  # `send` always makes sense, so there is always an act to draw
        name: ACTS[name].weight
        * dice.choice((0.1, 1, 1, 3))
        * (trouble if ACTS[name].fault and not focus else 1)
        for name in among(sorted(ACTS))
    }
    styles = among((*STYLES, "previous", "conversation"))
    chats = tuple(
        (dice.choice(CUSTOMERS), dice.choice(styles))
        for _ in range(dice.choice((1, 1, 1, 2, 2, 3)))
    )
    haste = dice.choice((0.1, 0.3, 0.6))
    steps = tuple(
        Step(
            dice.randrange(len(chats)),
            dice.getrandbits(32),
            dice.random() ** 2 * 0.03 if dice.random() < haste else None,
        )
        for _ in range(dice.randint(5, 10))
    )
    scripts = dice.choices(among(sorted(SCRIPTS)), k=dice.randint(1, 2))
    if not SCRIPTS.keys() & set(focus):
        scripts.append(dice.choice(("chat", "offer")))
    replicas, lag = dice.choice((1, 2, 2, 2, 3)), dice.choice((0, 0.02, 0.1))
    return Plan(seed, replicas, lag, chats, tuple(scripts), weights, steps)
