"""The runbook's backup and restore, and the lists on a Cluster."""

import sqlite3
import subprocess
from contextlib import ExitStack, closing

import pytest

from tests.support.processes import require_program
from tests.support.redis import RedisCluster, RedisServer

from ..protocol.wire import answers, at, output, ref, text
from ..security.site import Site
from .conftest import APP, OLD, run


def back_up(site, folder):
    if site.redis:
        command = [require_program("redis-cli"), "-p", str(site.redis.port), "--rdb", "dump.rdb"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    else:
        with closing(sqlite3.connect(site.folder / "store.db")) as database:
            database.execute("VACUUM INTO ?", [str(folder / "store.db")])


def test_an_encrypted_backup_is_restored_with_its_lists_and_pauses(own_site, tmp_path_factory):
    paused = own_site.start(encryption_keys=OLD).caller("shop", "ann").create("notes", "Kept.")
    back_up(own_site, folder := tmp_path_factory.mktemp("restored"))

    with ExitStack() as stack:
        restored = stack.enter_context(Site("sqlite", folder, APP))
        if own_site.redis:
            redis = stack.enter_context(RedisServer(folder, "appendonly no"))
            redis.client.config_set("appendonly", "yes")
            restored.url = redis.url
        ann = restored.start(encryption_keys=OLD).caller("shop", "ann")
        assert [chat["title"] for chat in ann.get("/conversations")["data"]] == ["Kept."]
        assert text(ann.go_on(paused, answers(paused, "yes"))) == "Kept."


@pytest.mark.slow
def test_on_a_cluster_the_lists_work_and_are_rebuilt(tmp_path):
    with RedisCluster(tmp_path) as cluster, Site("sqlite", tmp_path, APP) as site:
        site.url, job = cluster.url, site.job()
        site.start(encryption_keys=OLD)
        ann, backend = site.caller("shop", "ann"), site.caller("shop")
        manager, store = (
            site.caller("shop", "max", "manager"),
            {"store": site.url, "encryption_keys": OLD},
        )
        asked = [ann.create("payout", f"{job.name} {n}") for n in range(9)]
        with job.broken():
            failed = [manager.create(None, [output(ref(each), "yes")]) for each in asked[:4]]

        def sizes():
            lists = "conversations?", "responses?status=failed", "responses?status=waiting"
            found = [backend.http.get(f"/{path}") for path in (*lists, "requests?status=settled")]
            return [len(reply.json()["data"]) for reply in (*found, manager.http.get("/requests"))]

        assert sizes() == [9, 4, 5, 4, 5]
        for node in cluster.masters:
            for index in node.client.keys("rejoinder:index:*"):
                node.client.delete(index)
        assert sizes() == [0, 0, 0, 0, 0]
        assert run("reindex", "--json", **store) == {"conversations": 9, "unreadable": []}
        assert sizes() == [9, 4, 5, 4, 5]

        assert backend.http.post(at(failed[0], "/resume")).json()["status"] == "completed"
        assert sizes() == [9, 3, 5, 4, 5]
        run("erase-user", "shop", "ann", "--yes", **store)
        assert [node.client.dbsize() for node in cluster.masters] == [0, 0, 0]
