"""What goes wrong. A fault waits for one of the next writes, so that it hits work in flight."""

from rejoinder.server.stores import StoreUnavailable

from ..agents import LATER
from ..seams import LEASE_SECONDS, MOST_STARTS
from . import act


def _at_a_write(client, strike):
    """Call `strike(trip)` as one of the next few changes to the store is sent."""
    traps, left = client.scene.cluster.traps, client.dice.randrange(6)

    def trap(trip):
        nonlocal left
        left -= trip.changes
        if left < 0:
            traps.remove(trap)
            strike(trip)

    traps.append(trap)


def _replace(scene, replica, seconds):
    """Have another replica start after this one has gone. False if it must stay."""
    if replica.on_exit is not None or scene.plan.replicas + scene.replaced >= MOST_STARTS:
        return False
    scene.replaced += 1
    # A process with a store of its own leaves nothing in flight for its successor to meet.
    seconds += 0 if replica.store.shared else 0.2
    replica.on_exit = lambda: scene.world.after(seconds, scene.cluster.start_replica)
    return True


@act(3, fault=True)
async def kill(client):
    scene, sent, downtime = client.scene, client.chance(0.6), client.dice.uniform(0.01, 0.3)

    def strike(trip):
        if _replace(scene, trip.replica, downtime):
            trip.deliveries = int(sent)
            scene.fault(f"{trip.replica.name} is killed {'after' if sent else 'before'} a write")
            trip.replica.kill()

    _at_a_write(client, strike)


@act(1, fault=True)
async def redeploy(client):
    def strike(trip):
        if _replace(client.scene, trip.replica, 0.01):
            client.scene.fault(f"{trip.replica.name} is told to stop")
            trip.replica.stop()

    _at_a_write(client, strike)


@act(3, fault=True)
async def freeze(client):
    scene, seconds = client.scene, client.dice.uniform(0.1, 2 * LEASE_SECONDS)
    held_up = client.chance(0.5)

    def strike(trip):
        scene.fault(f"{trip.replica.name} freezes for {seconds:.2f} s")
        trip.there += seconds * held_up  # it froze with the write still in its buffer
        trip.replica.loop.suspend()
        scene.world.after(seconds, trip.replica.thaw)

    _at_a_write(client, strike)


@act(3, fault=True)
async def lose_store_reply(client):
    """The write is applied. As the Redis client does, one with a proof may be sent again."""
    again, delay = client.chance(0.5), client.dice.random() ** 2 * 0.1

    def strike(trip):
        trip.back += delay
        if again and getattr(trip.args[-1], "proof", None):
            trip.deliveries = 2
        else:
            trip.error = StoreUnavailable("The reply was lost.")
        then = ", and it writes again" if trip.error is None else ""
        client.scene.fault(f"{trip.replica.name} loses the reply to a write{then}")

    _at_a_write(client, strike)


def _refuse(trip):
    trip.deliveries, trip.error = 0, StoreUnavailable("The store refused.")


@act(2, fault=True)
async def refuse_write(client):
    def strike(trip):
        client.scene.fault(f"the store refuses a write of {trip.replica.name}")
        _refuse(trip)

    _at_a_write(client, strike)


@act(1, fault=True)
async def outage(client):
    """The store is away or, like a full Redis, only answers reads."""
    scene, seconds, full = client.scene, client.dice.uniform(0.01, 0.4), client.chance(0.5)

    def strike(first):
        scene.fault(f"the store is {'full' if full else 'away'} for {seconds:.2f} s")
        until = scene.world.now + seconds

        def trap(trip):
            if scene.world.now < until and (trip.changes or not full):
                _refuse(trip)

        scene.cluster.traps.append(trap)
        trap(first)

    _at_a_write(client, strike)


@act(2, fault=True)
async def jump_clock(client):
    """Past a lease, a deadline or an event log's life, but never past a key's."""
    scene, seconds = client.scene, client.dice.choice((1, 1, LATER + 1, 3700))

    def strike(trip=None):
        scene.fault(f"the clock jumps {seconds} s")
        scene.world.now += seconds

    if client.chance(0.5):
        strike()
    else:
        _at_a_write(client, strike)


@act(3, fault=True)
async def lose_reply(client):
    """The next client that changes anything hears nothing back, or hangs up part of the way."""
    scene, seconds = client.scene, client.dice.choice((None, client.dice.uniform(0, 0.03)))

    def trap(connection):
        scene.fault("the next connection breaks")
        if seconds is None:
            connection.deaf = True
        else:
            scene.world.after(seconds, connection.close)

    scene.connection_traps.append(trap)
