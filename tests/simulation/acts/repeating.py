"""The same request again: later, or at the same moment."""

import asyncio
from dataclasses import replace

from . import act
from .answering import addressed, draft_answer, draft_approval, own_requests


def _draft_message(client):
    return client.draft([client.message()], client.chat.tip)


def _any_drafter(client):
    chat = client.chat
    drafters = [_draft_message]
    drafters += [draft_answer] * 2 if own_requests(chat) else []
    drafters += [draft_approval] * 2 if addressed(chat) else []
    return client.dice.choice(drafters)


async def _race(client, first, second):
    client.scene.launch(client.post(first))
    await asyncio.sleep(client.dice.random() ** 2 * 0.006)
    await client.post(second)


@act(4, lambda chat: chat.sent)
async def retry(client):
    """Above all a request that got no reply or a failure. It may gain a key that it lacked."""
    sent = client.chat.sent
    unlucky = [e for e in sent if not e.refused and (e.response or {}).get("status") != "completed"]
    earlier = client.recent(unlucky or sent)
    if earlier.key is None and client.chance(0.3):
        earlier = replace(earlier, key=client.scene.new_key(earlier.who))
    await client.post(earlier)


@act(20, lambda chat: chat.sent and (chat.sent[-1].response or {}).get("status") == "failed")
async def retry_failure(client):
    """The documented way to resume: the same answer again, which a key would only replay."""
    await client.post(replace(client.chat.sent[-1], key=None))


@act(2.5)
async def twin(client):
    draft = _any_drafter(client)(client)
    if client.chance(0.7):
        draft.key = client.scene.new_key(draft.who)
    await _race(client, draft, draft)


@act(1.5)
async def rival(client):
    """Two different requests at once. If one person sends both, they may share a key."""
    first, second = (_any_drafter(client)(client) for _ in range(2))
    if first.who == second.who and client.chance(0.5):
        first.key = second.key = client.scene.new_key(first.who)
    await _race(client, first, second)
