"""A site on which a test can also stage races, and change what is stored."""

import json
import math
import sqlite3
import time
import zlib
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path

from tests.support.processes import wait_until
from tests.support.turnstile import Turnstile

from ..security.site import Site, fresh

APP = Path(__file__).parents[1] / "apps" / "meeting.py"
_PATIENCE = 0.1
"""Seconds that an act gets to itself. It may rightly be waiting for the one that is stopped."""
_RECORD = "SELECT id FROM records WHERE tenant = ? AND name = ?"


class Venue(Site):
    def __init__(self, kind, folder, provider):
        super().__init__(kind, folder, APP, provider.env)

    def start_for_races(self, **settings):
        """On Redis two replicas, which each reach it through a turnstile."""
        if not self.redis:
            return self.start(**settings)
        self._turnstiles = [self._stack.enter_context(Turnstile(self.redis.port)) for _ in range(2)]
        for turnstile in self._turnstiles:
            self.url = f"redis://127.0.0.1:{turnstile.port}/0"
            self.start(**settings)
        return self

    def races(self, tenant, *, overtaken_within=0):
        """Yields functions that each run two acts against each other, and return both results.

        On Redis, the first act must call replica 0 and the second replica 1. The first is stopped
        before its first call to the store while the second runs; in the next race before its second
        call, and so on to its end. In further races the second is stopped too, after each of its
        first `overtaken_within` calls, while the first goes on.

        SQLite has no socket to stop, so there the acts are only staggered.
        """
        if not self.redis:
            for step in range(12):
                yield partial(_staggered, step / 3000)
            return
        for first_calls in count():
            for second_calls in (math.inf, *range(1, overtaken_within + 1)):
                yield partial(self._interleaved, tenant.encode(), first_calls, second_calls)
                if not self._first_was_stopped:
                    assert first_calls, "The first act never called the store."
                    return

    def _interleaved(self, marker, first_calls, second_calls, first, second):
        gates = self._turnstiles
        with (
            ThreadPoolExecutor(2) as pool,
            gates[1].closed(marker, after=second_calls) as second_stopped,
        ):
            with gates[0].closed(marker, after=first_calls) as first_stopped:
                one = pool.submit(first)
                self._first_was_stopped = _runs_until(first_stopped, one, seconds=60)
                other = pool.submit(second)
                _runs_until(second_stopped, other, seconds=_PATIENCE)
            wait([one], timeout=_PATIENCE)
        return one.result(), other.result()

    def let_the_sweepers_pass(self):
        """Returns once a deadline that was set just now has fired."""
        job = self.job()
        self.caller(fresh(), "ann").create("shop", f"claim {job.name} me 0.5")
        wait_until(lambda: job.effects, "a deadline elsewhere to fire", seconds=20)

    def holds(self, tenant, words):
        """Whether the words are anywhere in what is stored for the tenant, deflated or not."""
        for row in self.stored(tenant):
            plain, _, deflated = row.partition(b"RZ1:")
            if words.encode() in plain + (deflated and zlib.decompress(deflated)):
                return True
        return False

    def fields(self, tenant, response):
        """The record of a response's conversation, as docs/reference/storage.md describes it."""
        if self.redis:
            rows = self.redis.client.hgetall(_key(tenant, response)).items()
        else:
            query = f"SELECT field, value FROM fields WHERE record = ({_RECORD})"
            rows = self._sql(query, tenant.encode(), _name(response).encode())
        return {field.decode(): value for field, value in rows}

    def overwrite(self, tenant, response, fields):
        for field, value in fields.items():
            if self.redis:
                self.redis.client.hset(_key(tenant, response), field, value)
            else:
                statement = f"INSERT OR REPLACE INTO fields VALUES (({_RECORD}), ?, ?)"
                record = tenant.encode(), _name(response).encode()
                self._sql(statement, *record, field.encode(), value)

    def _sql(self, statement, *values):
        with closing(sqlite3.connect(self.folder / "store.db", timeout=30)) as db, db:
            return db.execute(statement, values).fetchall()


def _runs_until(stopped, act, seconds):
    """Whether the act was stopped, rather than ending or taking longer."""
    deadline = time.monotonic() + seconds
    while not (stopped.wait(0.002) or act.done() or time.monotonic() > deadline):
        pass
    return stopped.is_set()


def _staggered(lag, first, second):
    with ThreadPoolExecutor(1) as pool:
        one = pool.submit(first)
        time.sleep(lag)
        other = second()
        return one.result(), other


def _name(response):
    return response["id"].removeprefix("resp_")[:24]


def _key(tenant, response):
    return f"rejoinder:{{{tenant}:{_name(response)}}}"


def own(response):
    """The part of a response's id that names its fields."""
    return response["id"][-24:]


def sealed(value):
    body = json.dumps(value).encode()
    return b"RJ1:%08x:%s" % (zlib.crc32(body), body)
