"""Usage: python -m tests.support.clock DAYS COMMAND... Runs it with the clock DAYS ahead."""

import os
import sys
from datetime import timedelta

from ..processes import find_program
from . import ahead_by

if not find_program("faketime"):
    sys.exit("Moving the clock needs faketime. Install it: apt-get install faketime")
days, *command = sys.argv[1:]
os.execvpe(command[0], command, os.environ | ahead_by(timedelta(days=int(days))))
