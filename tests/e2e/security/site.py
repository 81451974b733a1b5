"""A store with its servers, the people who call them, and a look at what is stored."""

import sqlite3
import uuid
from contextlib import ExitStack, closing
from pathlib import Path

from tests.support.processes import Server
from tests.support.redis import RedisServer

from ..protocol.wire import Api, Job

APP = Path(__file__).parents[1] / "apps" / "guarded.py"
SECRET = "the-gateway's-secret"

_ROWS = """
SELECT tenant, name FROM records
UNION ALL SELECT tenant, field || value FROM fields LEFT JOIN records ON record = id
UNION ALL SELECT tenant, name || ':log:' || log FROM logs
UNION ALL SELECT tenant, ':log:' || data FROM entries LEFT JOIN logs ON entries.log = id
UNION ALL SELECT name, member FROM hints
"""


class Site:
    """Its servers take a gateway's word for who calls, so each test can have tenants of its own."""

    def __init__(self, kind, folder, app=APP, env=None):
        self.app, self._env = app, env or {}
        self.folder, self._stack, self.servers = folder, ExitStack(), []
        self.redis = None
        self.url = f"sqlite:///{folder / 'store.db'}"
        if kind == "redis":
            self.redis = self._stack.enter_context(RedisServer(folder, "appendfsync no"))
            self.url = self.redis.url

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stack.close()

    def start(self, *, replicas=1, **settings):
        """SQLite has one server, however many `replicas` are asked for."""
        settings = {"gateway_secret": SECRET} | settings
        env = {
            f"REJOINDER_{name.upper()}": str(value)
            for name, value in settings.items()
            if value is not None
        }
        count = replicas if self.redis else 1
        env |= {"DESK": str(self.folder), **self._env}
        servers = [Server(self.app, store=self.url, env=env) for _ in range(count)]
        for server in servers:
            self._stack.enter_context(server.start(wait=False))
        self.servers += [server.wait_ready() for server in servers]
        return self

    def caller(self, tenant, user=None, *roles, replica=0):
        api = self._stack.enter_context(Api(self.servers[replica % len(self.servers)]))
        named = {"gateway-secret": SECRET, "tenant": tenant, "user": user, "roles": ",".join(roles)}
        api.http.headers.update(
            {f"x-rejoinder-{name}".encode(): text.encode() for name, text in named.items() if text}
        )
        return api

    def job(self):
        return Job(self.folder)

    def output(self):
        return "".join(server.output() for server in self.servers)

    def stored(self, tenant=""):
        """Every key, field, log entry and index entry that names the tenant, or has no owner."""
        rows = self._keys() if self.redis else self._rows()
        return sorted(row for row in rows if tenant.encode() in row or row.startswith(b"orphan"))

    def _rows(self):
        with closing(sqlite3.connect(f"file:{self.folder / 'store.db'}?mode=ro", uri=True)) as db:
            db.text_factory = bytes
            return [(owner or b"orphan") + b" " + rest for owner, rest in db.execute(_ROWS)]

    def _keys(self):
        client, rows = self.redis.client, []
        for key in client.scan_iter(count=10_000):
            match client.type(key):
                case b"hash":
                    parts = [field + value for field, value in client.hgetall(key).items()]
                case b"stream":
                    parts = [entry[b"data"] for _, entry in client.xrange(key)]
                case b"zset":
                    parts = client.zrange(key, 0, -1)
                case kind:
                    parts = [] if kind == b"none" else [kind]
            rows += [key + b" " + part for part in parts]
        return rows


def fresh():
    return uuid.uuid4().hex[:16]


def inbox(api, **query):
    return api.get("/requests", **query)["data"]
