"""Hosting, tested against the real frameworks. `make test-frameworks` installs them."""

import os

from tests.support.telemetry import QUIET

os.environ.update(QUIET)  # Before any of them is imported.
