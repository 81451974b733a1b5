"""Failures are found and resumed by their ids, and people and their chats are erased."""

import asyncio

from .. import seams
from ..history import Exchange, operator_of, stored_value
from . import act, begun


def _has_failed(chat):
    return any((sent.response or {}).get("status") == "failed" for sent in chat.sent)


@act(8, _has_failed)
async def resume_by_id(client):
    """By an operator, who may be one of two at once, or by the chat's owner."""
    chat, operator = client.chat, operator_of(client.chat.owner)
    listing = await client.call(
        "GET", f"/responses?status=failed&user={chat.owner.user}", who=operator
    )
    ids = [
        sent.response["id"] for sent in chat.sent if (sent.response or {}).get("status") == "failed"
    ]
    ids += [entry["id"] for entry in listing.reply["data"]] if listing.ok else []
    path = f"/responses/{client.recent(ids)}/resume"
    if client.chance(0.3):
        client.scene.launch(client.call("POST", path, who=operator))
    mine = any(id[5:29] in path for id in chat.turns)
    await client.call("POST", path, who=chat.owner if mine and client.chance(0.3) else operator)


@act(0.5, begun)
async def list_chats(client):
    """A reader removes the stale entries that it meets, which races with those who write them."""
    await client.call("GET", "/conversations")
    await client.call("GET", "/responses", who=operator_of(client.chat.owner))


@act(0.4, lambda chat: begun(chat) and not chat.conversation)
async def delete_chat(client):
    await client.call("DELETE", f"/conversations/conv_{client.chat.tip.id[5:29]}")


@act(0.4, begun)
async def erase_user(client):
    """The checks see it as the deletion of each conversation that the user had when it began."""
    scene, who = client.scene, client.chat.owner
    if not scene.cluster.replicas:
        return
    replica, deletions = client.dice.choice(scene.cluster.replicas), []
    done = asyncio.get_running_loop().create_future()

    began, reserved = scene.world.now, []

    def note_deletion(key):
        deletion = Exchange(who, "DELETE", f"/conversations/conv_{key.name}")
        deletion.chat, deletion.purpose = client.chat.number, client.purpose
        deletion.began, deletion.ended = began, float("inf")
        deletions.append(deletion)
        scene.history.exchanges.append(deletion)

    def note(keys):
        for key in keys:
            record = scene.cluster.data.records.get(key, {})
            owned = [
                stored_value(v) for name, v in record.items() if name == "c" or name[:2] == "r:"
            ]
            if not owned and "-" not in key.name:
                reserved.append(key)  # Its first turn may be stored before the erasure gets to it.
            # A window's named chat is left out: its next message rightly makes that id anew.
            if any(v.get("owner") == who.user and v.get("model") != "counter" for v in owned):
                note_deletion(key)

    async def command():
        finished = await seams.erase_user(replica.store, who, note)
        for key in reserved:
            if key not in scene.cluster.data.records:
                note_deletion(key)
        if finished:
            for deletion in deletions:
                deletion.status, deletion.reply, deletion.ended = 200, {}, scene.world.now
        done.set_result(None)

    replica.spawn(command())  # so that the replica's faults hit it too
    await asyncio.wait([done], timeout=4)
