"""How the stored programs are served, when their runs are paused and when they are resumed.

A sample is opened as of the day it was made, so nothing in it has expired, however old it is. That
goes for Redis's clock too, since Redis drops expired keys as it loads a dump.
"""

import json
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

from tests.support import clock
from tests.support.processes import Server, clean_environment
from tests.support.redis import RedisServer
from tests.support.strict import checked_client

HERE = Path(__file__).parent
PROGRAMS = {"format-1": "app.py", "format-2": "app_2.py", "format-2-hosted": "app_2_hosted.py"}
STORES = ("sqlite", "redis")
KEYS = [
    *("shop/customer:customer", "shop/m/manager:manager", "shop/f/finance:finance"),
    *("shop/sam/senior:sam", "shop/sue/senior:sue", "shop/sid/senior:sid"),
    *("shop:backend", "cron:cron"),
]
ENCRYPTION_KEY = "c2FtcGxlLXNhbXBsZS1zYW1wbGUtc2FtcGxlLTEyMzQ="
WEBHOOK_SECRET = f"whsec_{ENCRYPTION_KEY}"
WEATHER = {"type": "function", "name": "weather", "parameters": {"type": "object"}}


def server(name, store, effects, **env):
    settings = {
        "REJOINDER_API_KEYS": ",".join(KEYS),
        "REJOINDER_RETENTION_SECONDS": str(100 * 365 * 86400),
        "REJOINDER_EVENT_LOG_SECONDS": str(100 * 365 * 86400),
        "EFFECTS": str(effects),
    }
    return Server(HERE / PROGRAMS[name], store=store, env=settings | env)


def client(served, key="customer"):
    return checked_client(f"{served.url}/v1", key)


def answer(call_id, output):
    return [{"type": "function_call_output", "call_id": call_id, "output": output}]


class Opened:
    def __init__(self, served, responses, effects, made_at):
        self.served, self.responses, self._effects = served, responses, effects
        self.made_at, self.customer = made_at, client(served)

    def effects(self):
        return self._effects.read_text().splitlines()

    def take_effects(self):
        done = self.effects()
        self._effects.write_text("")
        return done


@contextmanager
def opened(name, kind, copy, commands=(), after=timedelta(minutes=1), **settings):
    """Serves a copy of a sample, `after` it was made. The `commands` are run on it first."""
    shutil.copytree(HERE / name, copy, dirs_exist_ok=True)
    (effects := copy / "effects").touch()
    responses = json.loads((copy / "responses.json").read_text())[kind]
    made_at = max(each["created_at"] for each in responses.values())
    that_day = clock.starting_at(datetime.fromtimestamp(made_at, UTC) + after)
    with ExitStack() as stack:
        url = f"sqlite:///{copy}/store.sqlite"
        if kind == "redis":
            url = stack.enter_context(RedisServer(copy, "appendonly no", env=that_day)).url
        env = that_day | settings | {"REJOINDER_ALLOW_DATA_LOSS": "true"}  # it loads a snapshot
        for command in commands:
            line = [sys.executable, "-m", "rejoinder.server", *command.split(), "--store", url]
            subprocess.run(line, env=clean_environment(env), check=True)
        served = stack.enter_context(server(name, url, effects, COURIER="delivered", **env))
        yield Opened(served, responses, effects, made_at)
