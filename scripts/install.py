"""Usage: install.py [GROUP]. Installs Rejoinder, or one of its dependency groups, as pinned.

It adds to the environment that runs it, and leaves alone what is there already. It reads the groups
itself because the pip that comes with Python 3.11 cannot.
"""

import subprocess
import sys
import tomllib
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def run(*arguments: str, quiet: bool = False) -> None:
    output = subprocess.DEVNULL if quiet else None
    if subprocess.call([sys.executable, "-m", *arguments], cwd=ROOT, stdout=output):
        sys.exit(f"{arguments[0]} failed, for the reason above. Mend that, and run make again.")


def install(*requirements: str) -> None:
    options = ("--quiet", "--disable-pip-version-check", "--constraint", "constraints.txt")
    run("pip", "install", *options, *requirements)


def main(group: str | None = None) -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    print(f"Installing the {group or 'run-time'} dependencies into {sys.prefix}", flush=True)
    if not find_spec("pip"):
        run("ensurepip", quiet=True)
    install(*(project["dependency-groups"][group] if group else project["project"]["dependencies"]))
    if not find_spec("rejoinder"):
        install("--no-deps", "--editable", ".")


if __name__ == "__main__":
    main(*sys.argv[1:])
