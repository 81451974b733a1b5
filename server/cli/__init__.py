"""The command line."""

from __future__ import annotations

import argparse

import uvicorn

from ..app import build_app
from ..settings import load_settings
from ..telemetry.logs import configure_logging
from .targets import load_targets


def main() -> None:
    parser = argparse.ArgumentParser("rejoinder")
    parser.add_argument("command", choices=["serve"])
    parser.add_argument("targets", nargs="+")
    for flag in ("--host", "--port", "--store", "--lease-seconds"):
        parser.add_argument(flag)
    given = vars(parser.parse_args())
    del given["command"]
    served, settings = load_targets(given.pop("targets")), load_settings(**given)
    configure_logging(settings)
    app = build_app(served.agents, settings, served.deps, served.authenticate)
    uvicorn.run(app, host=settings.host, port=settings.port, log_config=None, access_log=False)
