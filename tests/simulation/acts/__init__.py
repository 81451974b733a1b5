"""What clients and the world can do. Every module here is loaded, and adds its acts with `@act`."""

import importlib
import pkgutil
from collections.abc import Callable
from typing import NamedTuple


class Act(NamedTuple):
    play: Callable
    """An async function of a `Client`."""
    weight: float
    when: Callable
    """Whether it makes sense in a `Chat` as that stands."""
    fault: bool


ACTS: dict[str, Act] = {}


def act(weight, when=lambda chat: True, *, fault=False):
    def register(play):
        ACTS[play.__name__] = Act(play, weight, when, fault)
        return play

    return register


def begun(chat):
    return chat.tip is not None


for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
