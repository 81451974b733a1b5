"""Usage: python -m tests.stored.make NAME. Stores a paused run of each kind in a new folder here.

Run it once for each version of the stored format. The folders of earlier versions stay as they are.
"""

import json
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tests.support.redis import RedisServer

from .serving import HERE, WEATHER, answer, client, server


def pause_all(served):
    customer, manager = client(served), client(served, "manager")
    create, made = customer.responses.create, {}
    for name in ("clerk", "slogan", "research", "flaky"):
        made[name] = create(model=name, input="Go.")
    made["caller"] = create(model="caller", input="Go.", tools=[WEATHER])
    *_, last = create(model="delivery", input="Go.", stream=True)
    made["delivery"] = last.response

    made["refund"] = create(model="refund", input="A17", extra_headers={"Idempotency-Key": "A17"})
    [request] = manager.get("/requests", cast_to=object)["data"]
    manager.responses.create(input=answer(request["call_id"], "yes"))

    both = create(model="outer", input="Go.")
    made["outer"] = create(previous_response_id=both.id, input=answer(both.output[-1].call_id, "2"))

    conversation = customer.conversations.create(metadata={"topic": "diary"})
    for text in "abcde?":
        made["diary"] = create(model="diary", input=text, conversation=conversation.id)
    return {name: customer.responses.retrieve(each.id).to_dict() for name, each in made.items()}


def main(name):
    (folder := HERE / name).mkdir()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        with server(f"sqlite:///{scratch}/store.db", scratch / "effects") as served:
            responses = {"sqlite": pause_all(served)}
        with closing(sqlite3.connect(scratch / "store.db")) as database:
            database.execute("VACUUM INTO ?", [str(folder / "store.sqlite")])
        with RedisServer(scratch) as redis, server(redis.url, scratch / "effects") as served:
            responses["redis"] = pause_all(served)
            redis.client.save()
        shutil.copy(scratch / "dump.rdb", folder)
    (folder / "responses.json").write_text(json.dumps(responses, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
