"""The clients: what each knows of its chat, and how it talks to the server."""

import asyncio
import re
from dataclasses import dataclass, field, replace

from .cluster import Connection
from .history import Exchange, Person, is_ended, text_of

STYLES = ("previous", "conversation", "history", "text")
"""How a client names its place: by `previous_response_id`, by `conversation`, by resending all
items with their ids, or by resending only text, to `:chat`."""
_PATIENCE = 4
_MOST_POLLS = 6


@dataclass(eq=False)
class Turn:
    """A response that a chat's owner knows of."""

    response: dict
    parent: "Turn | None"
    items: list[dict] | None
    """What the client sent for it. None if it only heard of the response."""
    history: list[dict] | None
    """All of that request's input, if it named its place by nothing else."""

    @property
    def id(self):
        return self.response["id"]

    @property
    def calls(self):
        """The ids of the requests that it shows or mentions, each with whether it takes text."""
        calls = dict.fromkeys(re.findall(r"\[ref (\w+)\]", text_of(self.response)), False)
        for item in self.response["output"]:
            if item["type"] == "function_call":
                calls[item["call_id"]] = '"kind":"account"' in item["arguments"]
        return calls

    def resent(self, style):
        """The chat up to and with this reply, as a client that resends it has it."""
        items = self.history
        if items is None:
            items = [*(self.parent.resent(style) if self.parent else ()), *(self.items or ())]
        if style == "history":
            return [*items, *self.response["output"]]
        items, text = [item for item in items if "role" in item], text_of(self.response)
        return [*items, {"role": "assistant", "content": text}] if text else items


@dataclass(eq=False)
class Chat:
    number: int
    owner: Person
    style: str
    conversation: str | None = None
    turns: dict[str, Turn] = field(default_factory=dict)
    tip: Turn | None = None
    """Where its next message goes."""
    sent: list[Exchange] = field(default_factory=list)
    """Every request for a turn, its approvers' too."""

    @property
    def calls(self):
        return {id: text for turn in self.turns.values() for id, text in turn.calls.items()}

    def learn(self, exchange):
        response = exchange.response
        if exchange.who != self.owner:
            return
        if (turn := self.turns.get(response["id"])) is None:
            items, body = exchange.new if exchange.is_turn else None, exchange.body or {}
            resends = "model" in body and not body.keys() & {"previous_response_id", "conversation"}
            parent = self.turns.get(exchange.continues or response["previous_response_id"])
            turn = Turn(response, parent, items, body["input"] if resends else None)
            self.tip = self.turns[turn.id] = turn
        elif not is_ended(turn.response):
            turn.response = response


class Client:
    """What one act has to work with: a chat, its own dice, and the network."""

    def __init__(self, scene, chat, dice, purpose):
        self.scene, self.chat, self.dice, self.purpose = scene, chat, dice, purpose

    def chance(self, probability):
        return self.dice.random() < probability

    def recent(self, things):
        """One of them, most often the last."""
        things = list(things)
        return things[-1] if self.chance(0.6) else self.dice.choice(things)

    def message(self, script=None):
        number = next(self.scene.message_numbers)
        script = script or self.dice.choice(self.scene.plan.scripts)
        return self.words(f"{script} #{number} secret{number}.")

    def words(self, text):
        return {"role": "user", "content": text}

    def answer(self, call_id, takes_text=False):
        output = "mine" if takes_text else "yes" if self.chance(0.8) else "no"
        return {"type": "function_call_output", "call_id": call_id, "output": output}

    def draft(self, items, after, *, style=None):
        """The owner's request for a turn that follows `after`, in the chat's own style."""
        chat, style = self.chat, style or self.chat.style
        body = {"model": "desk:chat" if chat.style == "text" else "desk", "input": items}
        if style == "conversation":
            body["conversation"] = chat.conversation
        elif after is not None and style == "previous":
            body["previous_response_id"] = after.id
        elif after is not None:
            body["input"] = [*after.resent(style), *items]
        exchange = self.bare(chat.owner, items, body)
        exchange.continues = after.id if after and style != "conversation" else None
        return exchange

    def bare(self, who, items, body=None):
        """A request for a turn that names no place, plain, streamed or in the background."""
        body = body or {"input": items}
        for way in ("stream", "background"):
            if self.chance(0.2):
                body[way] = True
        key = self.scene.new_key(who) if self.chance(0.3) else None
        return Exchange(who, "POST", "/responses", body, key, new=items)

    async def post(self, draft):
        """Send a copy of a request for a turn, and follow that turn to its end."""
        exchange = replace(draft, status=None, reply=None, events=[], response=None)
        self.chat.sent.append(exchange)
        await self.exchange(exchange)
        if exchange.response is not None:
            await self._follow(exchange)
        elif exchange.code and (named := exchange.reply["error"].get("response_id")):
            await self.call("GET", f"/responses/{named}", who=exchange.who)
        return exchange

    async def _follow(self, last):
        path, who = f"/responses/{last.response['id']}", last.who
        for attempt in range(_MOST_POLLS):
            if last.refused or (last.response is not None and is_ended(last.response)):
                return
            await asyncio.sleep(0.02 * 2**attempt)
            query = ""
            if last.events:
                query = f"?stream=true&starting_after={last.events[-1]['sequence_number']}"
            last = await self.call("GET", path + query, who=who)

    async def call(self, method, path, body=None, *, who=None):
        return await self.exchange(Exchange(who or self.chat.owner, method, path, body))

    async def inbox(self, who):
        listing = await self.call("GET", "/requests?limit=100&order=asc", who=who)
        return listing.reply["data"] if listing.ok else []

    async def exchange(self, exchange):
        scene = self.scene
        while not scene.cluster.replicas:
            await asyncio.sleep(0.05)
        replica = self.dice.choice(scene.cluster.replicas)
        exchange.chat, exchange.purpose = self.chat.number, self.purpose
        exchange.replica, exchange.began = replica.name, scene.world.now
        exchange.ended = float("inf")
        scene.history.exchanges.append(exchange)
        connection = Connection(replica, exchange, self.chat.learn)
        if scene.connection_traps and exchange.method != "GET":
            scene.connection_traps.pop()(connection)
        timer = scene.world.after(_PATIENCE, connection.close)
        await connection.closed
        timer.cancel()
        exchange.ended = scene.world.now
        return exchange
