"""Requests are answered, approved and withdrawn, whether or not they are still pending."""

from ..history import managers_of
from . import act


def asked(chat):
    return chat.calls


def own_requests(chat):
    """The responses that put a request to the chat's owner."""

    def asks(turn):
        if chat.style == "text":
            return any("? " in str(item.get("content")) for item in turn.response["output"][-1:])
        return any(item["type"] == "function_call" for item in turn.response["output"])

    return [turn for turn in chat.turns.values() if turn.calls and asks(turn)]


def addressed(chat):
    """The calls that the chat was told wait for a manager."""
    said = " ".join(str(turn.response["output"]) for turn in chat.turns.values())
    return [call for call in chat.calls if f"manager. [ref {call}]" in said]


def draft_answer(client):
    chat = client.chat
    turn = client.recent(own_requests(chat))
    if chat.style == "text":
        return client.draft([client.words(client.dice.choice(("yes", "yes", "no")))], turn)
    items = [client.answer(*client.recent(turn.calls.items()))]
    if client.chance(0.4):
        return client.bare(chat.owner, items)
    if client.chance(0.1):
        items.append(client.message())
    return client.draft(items, turn)


def draft_approval(client):
    manager = client.dice.choice(managers_of(client.chat.owner))
    return client.bare(manager, [client.answer(client.recent(addressed(client.chat)))])


@act(15, own_requests)
async def answer(client):
    await client.post(draft_answer(client))


@act(14, addressed)
async def approve(client):
    await client.post(draft_approval(client))


@act(2, lambda chat: chat.sent)
async def approve_from_inbox(client):
    """This finds a request even if the chat never heard of it, or its turn still runs."""
    manager = client.dice.choice(managers_of(client.chat.owner))
    if entries := await client.inbox(manager):
        await client.post(client.bare(manager, [client.answer(client.recent(entries)["call_id"])]))


@act(3, asked)
async def withdraw(client):
    chat = client.chat
    call_id = client.recent(chat.calls)
    by_manager = call_id in addressed(chat) and client.chance(0.5)
    who = managers_of(chat.owner)[0] if by_manager else chat.owner
    await client.call("DELETE", f"/requests/{call_id}", who=who)
