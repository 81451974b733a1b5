"""Someone uses an id that is not theirs."""

from ..history import CUSTOMERS, PEOPLE
from . import act, begun


@act(1.5, begun)
async def stray(client):
    chat, dice = client.chat, client.dice
    strangers = [p for p in PEOPLE if p.tenant != chat.owner.tenant or p in CUSTOMERS]
    who = dice.choice([person for person in strangers if person != chat.owner])
    response, hello = client.recent(chat.turns), [client.words("Hello.")]
    tries = [
        ("GET", f"/responses/{response}"),
        ("GET", f"/responses/{response}?stream=true"),
        ("GET", f"/responses/{response}/input_items"),
        ("DELETE", f"/responses/{response}"),
        ("POST", f"/responses/{response}/cancel"),
        ("POST", "/responses", {"previous_response_id": response, "input": hello}),
    ]
    if chat.conversation:
        tries += [
            ("GET", f"/conversations/{chat.conversation}/items"),
            ("DELETE", f"/conversations/{chat.conversation}"),
            ("POST", "/responses", {"conversation": chat.conversation, "input": hello}),
        ]
    for call_id in chat.calls:
        tries += [
            ("DELETE", f"/requests/{call_id}"),
            ("POST", "/responses", {"input": [client.answer(call_id)]}),
        ]
    await client.call(*dice.choice(tries), who=who)
