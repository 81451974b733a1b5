"""The invariants. Every module here is loaded, and adds its own with `@check`.

They judge a `History` by what the manual promises, and import nothing of Rejoinder.
"""

import importlib
import pkgutil
from typing import NamedTuple

from .facts import Facts

CHECKS = {}


class Violation(NamedTuple):
    check: str
    text: str


def check(function):
    """Register a function of `Facts` that yields a sentence for each thing that is wrong."""
    CHECKS[function.__name__] = function
    return function


def judge(history):
    facts = Facts(history)
    return [Violation(name, text) for name, each in CHECKS.items() for text in each(facts)]


for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
