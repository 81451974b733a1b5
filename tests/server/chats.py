"""Chats that are written straight into a store."""

from rejoinder.engine import Message, Transcript
from rejoinder.engine.host import assemble
from rejoinder.server.ledger.checkpoints import Base, place_after
from rejoinder.server.ledger.format import fields
from rejoinder.server.ledger.format.ids import Id, mint
from rejoinder.server.ledger.format.records import Response
from rejoinder.server.stores import Write


def response_after(parent=None, *, first=True, **more):
    id = Id(parent.id.conversation if parent else mint(), mint())
    lines, depth = place_after(parent, id.own, first=first)
    own = parent and parent.id.own
    return Response("shop", id, "chat", 1, 0, "completed", lines, depth, own, **more)


async def turn(store, cache, parent, said, **options):
    response = response_after(parent, **options)
    base = await cache.load(parent)
    checkpoint = assemble({}, Transcript([*base.transcript, Message("user", said)]))
    put = cache.pack(response, checkpoint, Base(parent, base))
    put[fields.RESPONSE + response.id.own] = response.dump()
    assert await store.write(response.key, Write(put=put))
    cache.committed(response, checkpoint)
    return response


async def chat(store, cache, turns, **options):
    made = [None]
    for number in range(turns):
        made.append(await turn(store, cache, made[-1], str(number), **options))
    return made[1:]
