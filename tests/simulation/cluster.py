"""The replicas, and the network between them, their store and their clients."""

import asyncio
import contextvars
from dataclasses import replace

import orjson

from rejoinder.server.stores import StoreUnavailable

from . import seams
from .store import Data, MemoryStore
from .world import Loop


class Cluster:
    def __init__(self, scene):
        self.scene, self.world, self.data = scene, scene.world, Data()
        self.replicas = []
        """Those that take connections."""
        self.starts = 0
        self.traps = []
        """Each is shown every store operation as it is sent, and may spoil it: see `Trip`."""
        self.lag = scene.plan.lag
        """The chance that a message is held up for long."""

    def start_replica(self):
        app = seams.apps[self.scene.history.has_services][self.starts]
        self.replicas.append(Replica(self, "ABCDEFGH"[self.starts], app))
        self.starts += 1

    def latency(self):
        draw = self.world.random.random()
        if draw < self.lag:
            return 0.1 * (draw / self.lag) ** 2
        return 0.0001 + 0.002 * draw**4


class Replica:
    def __init__(self, cluster, name, app):
        self.cluster, self.name, self.app = cluster, name, app
        self.loop = Loop(cluster.world, host=self)
        self.store = RemoteStore(self)
        self.outside = cluster.scene.outside
        self.connections = []
        self.dead = False
        self.on_exit = None
        self._signals = asyncio.Queue()
        self._signals.put_nowait({"type": "lifespan.startup"})
        self.spawn(app({"type": "lifespan", "state": {}}, self._signals.get, self._on_lifespan))

    def spawn(self, work):
        self.loop.create_task(work, context=contextvars.Context())

    async def _on_lifespan(self, message):
        if message["type"] == "lifespan.shutdown.complete":
            self.kill()

    def stop(self):
        """As on SIGTERM: it hands over its turns, and then exits."""
        self._signals.put_nowait({"type": "lifespan.shutdown"})

    def kill(self):
        if self.dead or self.cluster.world.over:
            return
        self.dead = True
        self.loop.suspend()
        self.cluster.replicas.remove(self)
        for connection in self.connections:
            connection.close()
        if self.on_exit is not None:
            self.on_exit()

    def thaw(self):
        if not self.dead:
            self.loop.resume()


class Trip:
    """One store operation on its way there and back. A trap may change any of its fields."""

    __slots__ = ("args", "back", "deliveries", "error", "future", "operation", "replica", "there")

    def __init__(self, replica, operation, args):
        self.replica, self.operation, self.args = replica, operation, args
        self.there, self.back = replica.cluster.latency(), replica.cluster.latency()
        self.deliveries = 1
        """How often it reaches the store."""
        self.error = None
        """What the replica gets in place of the result."""
        self.future = replica.loop.create_future()

    @property
    def changes(self):
        return self.operation.__name__ in ("write", "erase", "add_entries", "remove_entries")

    def arrive(self):
        result, after = None, self.replica.cluster.world.after
        if self.deliveries:
            self.deliveries -= 1
            try:
                result = self.operation(*self.args)
            except ValueError as error:
                self.error = error
        if self.deliveries:
            after(self.back + self.there, self.arrive)
        else:
            after(self.back, self._return, result)

    def _return(self, result):
        if self.future.done():
            return
        if self.error is None:
            self.future.set_result(result)
        else:
            self.future.set_exception(self.error)


class RemoteStore(MemoryStore):
    """An operation that has been sent takes effect even if its sender is cancelled or killed."""

    def __init__(self, replica):
        super().__init__(replica.cluster.data, shared=replica.cluster.scene.plan.replicas > 1)
        self._replica = replica

    def carry(self, operation, *args):
        cluster = self._replica.cluster
        if cluster.world.over:
            raise StoreUnavailable("The history is over.")
        trip = Trip(self._replica, operation, args)
        for trap in tuple(cluster.traps):
            trap(trip)
        cluster.world.after(trip.there, trip.arrive)
        return trip.future

    async def write(self, key, write):
        # A copy, as if it had been put on the wire: its sender may change it while it travels.
        sent = replace(
            write, expect=dict(write.expect), put=dict(write.put), delete=[*write.delete]
        )
        return await super().write(key, sent)


class Connection:
    """One exchange with a replica, which is called as an ASGI server would call it."""

    def __init__(self, replica, exchange, on_response):
        self._replica, self._exchange, self._on_response = replica, exchange, on_response
        self._body = b"" if exchange.body is None else orjson.dumps(exchange.body)
        self._status, self._streams = None, False
        self._gone = replica.loop.create_future()
        self.closed = asyncio.get_running_loop().create_future()
        self.deaf = False
        """Whatever the replica sends is lost, and then the connection breaks."""
        replica.connections.append(self)
        replica.cluster.world.after(replica.cluster.latency(), self._arrive)

    def close(self):
        for future in (self.closed, self._gone):
            if not future.done():
                future.set_result(None)

    def _arrive(self):
        if not self._replica.dead:
            self._replica.spawn(self._serve())

    async def _serve(self):
        exchange = self._exchange
        path, _, query = exchange.path.partition("?")
        headers = [
            (b"authorization", f"Bearer {exchange.who.key}".encode()),
            (b"content-type", b"application/json"),
            (b"content-length", b"%d" % len(self._body)),
        ]
        if exchange.key is not None:
            headers.append((b"idempotency-key", exchange.key.encode()))
        if exchange.name is not None:
            headers.append((b"x-rejoinder-chat", exchange.name.encode()))
        scope = {
            "type": "http",
            "method": exchange.method,
            "path": path,
            "query_string": query.encode(),
            "headers": headers,
        }
        try:
            await self._replica.app(scope, self._receive, self._send)
        except Exception as error:
            if not self._replica.cluster.world.over:
                self._replica.cluster.scene.history.errors.append(("The app raised.", error))
        finally:
            self.close()

    async def _receive(self):
        if self._body is not None:
            body, self._body = self._body, None
            return {"type": "http.request", "body": body}
        await asyncio.shield(self._gone)
        return {"type": "http.disconnect"}

    async def _send(self, message):
        exchange = self._exchange
        exchange.status_sent = message.get("status", exchange.status_sent)
        if self.deaf or self.closed.done():
            return self.close()
        if message["type"] == "http.response.start":
            self._status = message["status"]
            self._streams = b"event-stream" in dict(message["headers"])[b"content-type"]
            return
        exchange.status, data = self._status, message.get("body", b"")
        if self._streams:
            lines = (line[6:] for line in data.split(b"\n") if line.startswith(b"data: {"))
            exchange.events += (events := list(map(orjson.loads, lines)))
            responses = [event["response"] for event in events if "response" in event]
        else:
            exchange.reply = orjson.loads(data)
            responses = [exchange.reply] if exchange.reply.get("object") == "response" else []
        if responses:
            exchange.response = responses[-1]
            self._on_response(exchange)
