"""A customer sends messages, in every way that a client can name its place."""

import asyncio

from ..history import is_ended
from . import act, begun
from .answering import draft_answer, own_requests


@act(7)
async def send(client):
    await client.post(client.draft([client.message()], client.chat.tip))


@act(2, begun)
async def branch(client):
    chat = client.chat
    style = "previous" if chat.style == "conversation" else chat.style
    earlier = client.dice.choice(list(chat.turns.values()))
    await client.post(client.draft([client.message()], earlier, style=style))


@act(2, lambda chat: begun(chat) and chat.tip.items and chat.style != "conversation")
async def regenerate(client):
    """Ask again for the last reply, and keep any of those that there now are."""
    chat, last = client.chat, client.chat.tip
    for _ in range(client.dice.randint(1, 2)):
        await client.post(client.draft(last.items, last.parent))
    chat.tip = client.dice.choice([t for t in chat.turns.values() if t.parent is last.parent])
    if client.chance(0.5):
        await send(client)


@act(12, lambda chat: chat.style == "text" and chat.calls and not chat.tip.calls)
async def compare_offers(client):
    """Past its last reference, only the text of a reply says which one the client kept."""
    chat, items, parent = client.chat, [client.message("offer")], client.chat.tip
    for _ in range(3):
        await client.post(client.draft(items, parent))
    kept = client.dice.choice([t for t in chat.turns.values() if t.items is items] or [parent])
    await client.post(client.draft([client.message("chat")], kept))


@act(1, lambda chat: begun(chat) and chat.style == "previous")
async def resend_history(client):
    await client.post(client.draft([client.message()], client.chat.tip, style="history"))


def _broken(chat):
    return [t for t in chat.turns.values() if t.response["status"] in ("failed", "cancelled")]


@act(15, _broken)
async def resume(client):
    chat = client.chat
    style = "conversation" if chat.conversation and client.chance(0.7) else "previous"
    await client.post(client.draft([], client.recent(_broken(chat)), style=style))


@act(1, lambda chat: chat.calls)
async def catch_up(client):
    """Empty input, which brings what an approver or a deadline has done meanwhile."""
    style = "conversation" if client.chat.conversation else "previous"
    await client.post(client.draft([], client.chat.tip, style=style))


def _running(chat):
    return [turn for turn in chat.turns.values() if not is_ended(turn.response)]


@act(1.5)
async def cancel(client):
    """Cancel a running response, and begin one for the purpose if there is none."""
    chat = client.chat
    if not _running(chat):
        if own_requests(chat) and client.chance(0.6):
            draft = draft_answer(client)
        else:
            draft = client.draft([client.message("slow" if client.chance(0.4) else None)], chat.tip)
        draft.body[client.dice.choice(("stream", "background"))] = True
        client.scene.launch(client.post(draft))
        for _ in range(10):
            await asyncio.sleep(0.002)
            if _running(chat):
                break
    if running := _running(chat):
        await client.call("POST", f"/responses/{running[-1].id}/cancel")


@act(2, begun)
async def look(client):
    """Retrieve or replay a response, and go on to what an approver or a deadline made of it."""
    path = f"/responses/{client.recent(client.chat.turns)}"
    seen = await client.call("GET", path + client.dice.choice(("", "", "?stream=true")))
    if seen.response and (following := seen.response.get("next_response_id")):
        await client.call("GET", f"/responses/{following}")


@act(1, lambda chat: chat.calls)
async def wait(client):
    await asyncio.sleep(0.3)
