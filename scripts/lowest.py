"""Usage: lowest.py [EXTRA ...]. Prints each dependency, pinned at its lower bound.

It fails if any dependency, of any extra or group, has no such bound.
"""

import re
import sys
import tomllib
from pathlib import Path

PYPROJECT = Path(__file__).resolve().parents[1] / "pyproject.toml"


def at_lower_bound(requirement: str) -> str:
    found = re.fullmatch(r"([^<>=;]+)>=([\w.]+)[^;]*(;.*)?", requirement)
    if found is None:
        sys.exit(f"{requirement} has no lower bound. Give it one in pyproject.toml, as NAME>=1.2.")
    return f"{found[1]}=={found[2]}{found[3] or ''}"


def main(*extras: str) -> None:
    file = tomllib.loads(PYPROJECT.read_text())
    groups = {"": file["project"]["dependencies"], **file["project"]["optional-dependencies"]}
    groups |= {**file["dependency-groups"], "build": file["build-system"]["requires"]}
    pins = {name: [*map(at_lower_bound, group)] for name, group in groups.items()}
    print(*(pin for name in ("", *extras) for pin in pins[name]), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
