"""Real Redis servers: one, a Cluster, and a master with a replica under Sentinel."""

from __future__ import annotations

import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from .processes import Process, free_port, require_program, wait_until


def make_certificate(folder: Path) -> tuple[Path, Path]:
    """A self-signed certificate for 127.0.0.1, and its key."""
    certificate, key = folder / "redis.crt", folder / "redis.key"
    options = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 "
        "-subj /CN=redis -addext subjectAltName=IP:127.0.0.1"
    )
    command = [require_program("openssl"), *options.split(), "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    return certificate, key


class RedisServer(Process):
    """Each `config` is a line of redis.conf, such as "appendfsync always".

    The append-only file is on unless a line turns it off, so `restart()` keeps the data.
    """

    defaults: Sequence[str] = ('save ""', "appendonly yes", "repl-diskless-sync-delay 0")

    def __init__(
        self,
        folder: Path,
        *config: str,
        program: str = "redis-server",
        password: str | None = None,
        tls: bool = False,
        env: Mapping[str, str] | None = None,
    ) -> None:
        port, file = free_port(), folder / "redis.conf"
        super().__init__([require_program(program), file], port, env=env)
        folder.mkdir(parents=True, exist_ok=True)
        self.address = f"127.0.0.1:{port}"
        login = f":{password}@" if password else ""
        self.url = f"redis{'s' * tls}://{login}{self.address}/0"
        lines = ["bind 127.0.0.1", f'dir "{folder}"', f"port {0 if tls else port}"]
        if password:
            lines += [f"requirepass {password}"]
        if tls:
            certificate, key = make_certificate(folder)
            self.url += f"?ssl_ca_certs={certificate}&ssl_certfile={certificate}&ssl_keyfile={key}"
            lines += [f"tls-port {port}", f'tls-key-file "{key}"']
            lines += [f'tls-cert-file "{certificate}"', f'tls-ca-cert-file "{certificate}"']
        file.write_text("\n".join([*lines, *self.defaults, *config, ""]))

    @cached_property
    def client(self) -> redis.Redis:
        return redis.Redis.from_url(self.url, protocol=2, retry=Retry(NoBackoff(), 1))

    def command(self, *words: Any) -> Any:
        """Redis's own reply, which redis-py does not reshape."""
        pool = self.client.connection_pool
        connection = pool.get_connection()
        try:
            connection.send_command(*words)
            return connection.read_response()
        finally:
            pool.release(connection)

    def ready(self) -> bool:
        with suppress(redis.RedisError):
            return super().ready() and bool(self.client.ping())
        return False

    def kill(self) -> None:
        super().kill()
        self.client.connection_pool.disconnect()

    def flush(self) -> None:
        self.client.flushall()

    def follows(self, master: RedisServer) -> bool:
        """Whether this is a replica of `master`, and has confirmed that it is in step."""
        link = self.client.info("replication")
        if link.get("master_port") != master.port or link["master_link_status"] != "up":
            return False
        # PUBLISH is replicated, and leaves no key behind.
        pipeline = master.client.pipeline(transaction=False)
        if "cluster_enabled:1" not in master.command("INFO", "cluster").decode():
            pipeline.publish("replication-check", "")
        return pipeline.wait(1, 200).execute()[-1] >= 1


class _Group:
    """Servers that start and end together."""

    nodes: list[RedisServer]

    def __enter__(self) -> Self:
        return self if any(node.running for node in self.nodes) else self.start()

    def __exit__(self, *exception: object) -> None:
        self.kill()

    def start(self) -> Self:
        try:
            for node in self.nodes:
                node.start()
            self._form()
        except BaseException:
            self.kill()
            raise
        return self

    def kill(self) -> None:
        for node in self.nodes:
            node.kill()

    def _form(self) -> None:
        raise NotImplementedError


class RedisCluster(_Group):
    """Three masters, and with `replicas` one replica of each."""

    def __init__(self, folder: Path, *config: str, replicas: bool = False) -> None:
        self._bus_ports = [free_port() for _ in range(6 if replicas else 3)]
        self.nodes = [
            RedisServer(
                folder / f"node{number}",
                "cluster-enabled yes",
                f"cluster-port {bus_port}",
                "cluster-node-timeout 3000",
                "repl-ping-replica-period 1",
                *config,
            )
            for number, bus_port in enumerate(self._bus_ports)
        ]
        self.masters, self.replicas = self.nodes[:3], self.nodes[3:]
        self.url = "redis+cluster://" + ",".join(node.address for node in self.masters)

    def flush(self) -> None:
        for node in self.masters:
            node.flush()

    def slot(self, key: str | bytes) -> int:
        return self.masters[0].command("CLUSTER", "KEYSLOT", key)

    def owner(self, slot: int) -> RedisServer:
        ranges = self.masters[0].command("CLUSTER", "SLOTS")
        port = next(master[1] for first, last, master, *_ in ranges if first <= slot <= last)
        return next(node for node in self.nodes if node.port == port)

    def begin_move(self, slot: int) -> tuple[RedisServer, RedisServer]:
        """Mark a slot as on its way to another master. Returns the source and the target."""
        source = self.owner(slot)
        target = next(node for node in self.masters if node is not source)
        target.command("CLUSTER", "SETSLOT", slot, "IMPORTING", source.command("CLUSTER", "MYID"))
        source.command("CLUSTER", "SETSLOT", slot, "MIGRATING", target.command("CLUSTER", "MYID"))
        return source, target

    def move_keys(self, slot: int, source: RedisServer, target: RedisServer) -> None:
        while keys := source.command("CLUSTER", "GETKEYSINSLOT", slot, 100):
            source.command("MIGRATE", "127.0.0.1", target.port, "", 0, 5000, "KEYS", *keys)

    def finish_move(self, slot: int, source: RedisServer, target: RedisServer) -> None:
        self.move_keys(slot, source, target)
        for node in dict.fromkeys([target, source, *self.masters]):
            node.command("CLUSTER", "SETSLOT", slot, "NODE", target.command("CLUSTER", "MYID"))

        def epochs(node: RedisServer) -> frozenset[tuple[bytes, bytes]]:
            rows = map(bytes.split, node.command("CLUSTER", "NODES").splitlines())
            return frozenset((row[0], row[6]) for row in rows if b"master" in row[2])

        # Moved again before the new epoch has spread, a slot can end up with no agreed owner.
        wait_until(lambda: len(set(map(epochs, self.masters))) == 1, "the masters to agree")

    def move_slot(self, slot: int) -> None:
        self.finish_move(slot, *self.begin_move(slot))

    def _form(self) -> None:
        for number, node in enumerate(self.masters):
            first, end = 16384 * number // 3, 16384 * (number + 1) // 3
            node.command("CLUSTER", "ADDSLOTSRANGE", first, end - 1)
        for number, node in enumerate(self.nodes):
            node.command("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
        for number, node in enumerate(self.nodes):
            for other, bus_port in zip(self.nodes[:number], self._bus_ports, strict=False):
                node.command("CLUSTER", "MEET", "127.0.0.1", other.port, bus_port)

        def everywhere(subcommand: str, text: bytes, times: int) -> bool:
            return all(n.command("CLUSTER", subcommand).count(text) == times for n in self.nodes)

        wait_until(lambda: everywhere("INFO", b"cluster_state:ok", 1), "the Cluster to form")
        pairs = list(zip(self.replicas, self.masters, strict=False))
        for replica, master in pairs:
            replica.command("CLUSTER", "REPLICATE", master.command("CLUSTER", "MYID"))
        wait_until(lambda: all(r.follows(m) for r, m in pairs), "the replicas to catch up")
        wait_until(lambda: everywhere("NODES", b"slave", len(pairs)), "all to know the replicas")


class _Sentinel(RedisServer):
    defaults = ()

    def __init__(self, folder: Path, *config: str, password: str | None) -> None:
        super().__init__(folder, *config, password=password)
        self.command_line.append("--sentinel")


class RedisSentinel(_Group):
    """A master, a replica and three Sentinels. With `password`, all of them require it."""

    service = "main"

    def __init__(
        self, folder: Path, *config: str, password: str | None = None, down_after_ms: int = 2000
    ) -> None:
        config = (*config, f"masterauth {password}") if password else config
        master = RedisServer(folder / "first", *config, password=password)
        follow = f"replicaof 127.0.0.1 {master.port}"
        self.servers = [master, RedisServer(folder / "second", *config, follow, password=password)]
        watch = [
            f"sentinel monitor {self.service} 127.0.0.1 {master.port} 2",
            f"sentinel down-after-milliseconds {self.service} {down_after_ms}",
            f"sentinel failover-timeout {self.service} 4000",
            *([f"sentinel auth-pass {self.service} {password}"] if password else []),
        ]
        self.sentinels = [
            _Sentinel(folder / f"sentinel{number}", *watch, password=password)
            for number in range(3)
        ]
        self.nodes = [*self.servers, *self.sentinels]
        hosts = ",".join(node.address for node in self.sentinels)
        self.url = (
            f"redis+sentinel://:{password}@{hosts}/{self.service}?sentinel_password={password}"
            if password
            else f"redis+sentinel://{hosts}/{self.service}"
        )

    @property
    def master(self) -> RedisServer:
        _, port = self.sentinels[-1].command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self.service)
        return next(node for node in self.servers if node.port == int(port))

    @property
    def replica(self) -> RedisServer:
        master = self.master
        return next(node for node in self.servers if node is not master)

    def flush(self) -> None:
        self.master.flush()

    def failover(self, how: str = "kill") -> RedisServer:
        """Have the replica promoted, and return the old master.

        `how` is "kill" or "freeze", done to the master, or "ask", which leaves it running.
        """
        old = self.master
        if how == "ask":
            self.sentinels[-1].command("SENTINEL", "FAILOVER", self.service)
        else:
            {"kill": old.kill, "freeze": old.freeze}[how]()
        wait_until(lambda: self.master is not old, "Sentinel to promote the replica")
        return old

    def _form(self) -> None:
        def informed(sentinel: RedisServer) -> bool:
            replicas = sentinel.client.sentinel_slaves(self.service)
            linked = any(replica.get("master-link-status") == "ok" for replica in replicas)
            return linked and len(sentinel.client.sentinel_sentinels(self.service)) == 2

        wait_until(lambda: self.replica.follows(self.master), "the replica to catch up")
        wait_until(lambda: all(map(informed, self.sentinels)), "the Sentinels to find everybody")
