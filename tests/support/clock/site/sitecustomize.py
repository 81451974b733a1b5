"""Keeps `time.sleep` working under libfaketime 0.9.10.

Python sleeps until a time on the monotonic clock. libfaketime shifts that time although it was told
to leave that clock alone, so the sleep fails or lasts for years. `select` takes a duration instead.
"""

import select
import time


def sleep(seconds):
    select.select([], [], [], seconds)


time.sleep = sleep
