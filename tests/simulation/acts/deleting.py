"""Responses, items and conversations are deleted, in any state."""

import asyncio

from . import act, begun


@act(1.5, begun)
async def delete_response(client):
    await client.call("DELETE", f"/responses/{client.recent(client.chat.turns)}")


@act(0.5)
async def delete_between_twins(client):
    """A response is deleted as soon as one copy of its request has had it."""
    chat = client.chat
    draft = client.draft([client.message()], client.recent([*chat.turns.values(), None]))
    draft.key = client.scene.new_key(chat.owner)
    copies = [client.scene.launch(client.post(draft)) for _ in range(2)]
    for copy in asyncio.as_completed(copies):
        if response := (await copy).response:
            return await client.call("DELETE", f"/responses/{response['id']}")


@act(4, lambda chat: chat.conversation and begun(chat))
async def delete_item(client):
    items = f"/conversations/{client.chat.conversation}/items"
    listing = await client.call("GET", f"{items}?limit=100&order=asc")
    if listing.ok and listing.reply["data"]:
        await client.call("DELETE", f"{items}/{client.dice.choice(listing.reply['data'])['id']}")


@act(2, lambda chat: chat.conversation and chat.sent)
async def delete_conversation(client):
    """Half the time, just as a turn begins in it."""
    chat = client.chat
    if client.chance(0.5):
        draft = client.draft([client.message()], chat.tip)
        draft.body["stream"] = client.chance(0.7)
        client.scene.launch(client.post(draft))
        await asyncio.sleep(client.dice.random() * 0.004)
    await client.call("DELETE", f"/conversations/{chat.conversation}")
