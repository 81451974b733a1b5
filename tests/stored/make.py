"""Usage: python -m tests.stored.make [NAME...]. Makes anew the samples of the coming release.

A released sample is never made again, so its recipe leaves this file with that release.
"""

import json
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

from tests.e2e.protocol.wire import Api, assistant, at, output, user
from tests.frameworks.model import Model, do, use
from tests.support.processes import free_port, wait_until
from tests.support.redis import RedisServer

from .serving import ENCRYPTION_KEY, HERE, WEBHOOK_SECRET, server


def format_2(serve):
    """A store part way through a change of keys: some of it is encrypted, and the rest is not."""
    with serve(REJOINDER_ENCRYPTION_KEYS=ENCRYPTION_KEY) as served, Api(served, "customer") as api:
        made = {
            f"encrypted {name}": each for name, each in _chats_and_events(api, "sealed").items()
        }

    settings = {
        "REJOINDER_ENCRYPTION_KEYS": f"clear,{ENCRYPTION_KEY}",
        "REJOINDER_TRACE_CONTENT": "true",
        "REJOINDER_WEBHOOK_URL": f"http://127.0.0.1:{free_port()}",  # nobody listens, so they queue
        "REJOINDER_WEBHOOK_SECRET": WEBHOOK_SECRET,
    }
    with serve(**settings) as served, Api(served, "customer") as api:
        made |= _chats_and_events(api, "plain")
        made |= {"short nap": api.create("nap", "1"), "long nap": api.create("nap", "100")}
        made |= {name: api.create(name, "Go.") for name in ("leave", "merger", "report")}
        for senior in map(api.as_, ("sam", "sue")):
            [request] = senior.get("/requests")["data"]
            senior.create(None, [output(request["id"], "yes")], metadata={"reason": "It pays."})
        chatter = [user("word " * 40), assistant("word " * 40)] * 9
        made["talker"] = api.create("talker", [*chatter, user("Pay.")])
        made["failed"] = api.create("mail", "fail")

        made["killed"] = running = api.create("mail", "hang", background=True)
        trace = partial(api.as_("backend").get, at(running, "/trace"))
        wait_until(lambda: "hang ann" in Path(served.env["EFFECTS"]).read_text(), "the first mail")
        wait_until(lambda: trace()["data"], "its commit")
        api.http.post(at(running, "/steer"), json={"input": "count"}).raise_for_status()
        return made


def _chats_and_events(api, word):
    """All whose stored names depend on the encryption key, and a log."""
    body = {"model": "tally", "messages": [user(word)]}
    for headers in ({}, {"x-rejoinder-chat": word}):
        api.http.post("/chat/completions", json=body, headers=headers).raise_for_status()
    event = {"name": "paid", "key": f"{word}-early", "data": {"amount": 7}}
    once = {"idempotency-key": word}
    api.as_("backend").http.post("/events", json=event, headers=once).raise_for_status()
    root = api.create("tally", word, stream=True)
    api.go_on(root, "left")
    return {
        "root": root,
        "branch": api.go_on(root, "right"),
        "invoice": api.create("invoice", word),
    }


def format_2_hosted(serve):
    """Each agent has had one whole turn, and in its second waits between two tools."""
    work = do(use("look", order="A1"), use("pay", amount=5))
    with Model() as model, serve(**model.env) as served, Api(served, "customer") as api:
        names = [each["id"] for each in api.get("/models")["data"]]
        return {name: api.go_on(api.create(name, "Hello"), work) for name in names}


RECIPES = {"format-2": format_2, "format-2-hosted": format_2_hosted}


def make(name):
    """Each recipe's servers end by kill -9."""
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        (sample := scratch / name).mkdir()

        def fill(url, effects):
            (scratch / effects).touch()
            return RECIPES[name](partial(server, name, url, scratch / effects))

        responses = {"sqlite": fill(f"sqlite:///{scratch}/store.db", "on-sqlite")}
        with closing(sqlite3.connect(scratch / "store.db")) as database:
            database.execute("VACUUM INTO ?", [str(sample / "store.sqlite")])
        with RedisServer(scratch) as redis:
            responses["redis"] = fill(redis.url, "on-redis")
            redis.client.save()
        shutil.copy(scratch / "dump.rdb", sample)
        (sample / "responses.json").write_text(json.dumps(responses, separators=(",", ":")) + "\n")
        shutil.copytree(sample, HERE / name, dirs_exist_ok=True)


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - RECIPES.keys():
        sys.exit(f"Only {' and '.join(RECIPES)} can be made, not {min(unknown)}.")
    for name in sys.argv[1:] or RECIPES:
        make(name)
