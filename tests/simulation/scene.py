"""Playing one plan, from the start of its replicas to the expiry of all that it stored."""

import asyncio
import signal
from collections import Counter
from dataclasses import replace
from itertools import count
from random import Random

from . import closing, seams
from .acts import ACTS
from .agents import Outside
from .clients import Chat, Client
from .cluster import Cluster
from .history import History, Note
from .world import Loop, Stuck, World

_MOST_CPU_SECONDS = 5


class Scene:
    def __init__(self, plan):
        self.plan = plan
        self.world, self.ids = World(Random(plan.seed)), Random(f"ids {plan.seed}")
        self.chats = [Chat(number, *chat) for number, chat in enumerate(plan.chats)]
        self.history = History([chat.owner for chat in self.chats], plan.seed % 8 == 0)
        self.outside = Outside(self.world, self.history)
        self.cluster = Cluster(self)
        self.message_numbers = count(1)
        self.connection_traps = []
        """Each spoils one of the next connections."""
        self.replaced = 0
        """How many replicas have been killed or stopped."""
        self._keys = Counter()
        self._acts, self._played = [], []

    def play(self):
        """Fill in the history, and settle which act each step of the plan was."""
        seams.enter(self)
        signal.signal(signal.SIGVTALRM, self._interrupt)
        signal.setitimer(signal.ITIMER_VIRTUAL, _MOST_CPU_SECONDS, 1)
        try:
            self.world.run(Loop(self.world).create_task(self._play()))
        except Stuck as stuck:
            self.history.errors.append(("The history does not end.", stuck))
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        self.plan = replace(self.plan, steps=tuple(self._played))
        return self

    def _interrupt(self, number, frame):
        """Break out of code that loops without ever yielding."""
        self.world.passes_left = 0
        raise Stuck

    def launch(self, work):
        self._acts.append(task := asyncio.create_task(work))
        return task

    async def acts_ended(self):
        while self._acts:
            await self._acts.pop()

    def new_key(self, who):
        """Everybody counts from one, so that different people use the same keys."""
        self._keys[who] += 1
        return f"key{self._keys[who]}"

    def fault(self, text):
        self.history.faults.append(Note(self.world.now, text))

    async def _play(self):
        for _ in range(self.plan.replicas):
            self.cluster.start_replica()
        dice = Random(self.plan.seed)
        for chat in self.chats:
            if chat.style == "conversation":
                made = await Client(self, chat, dice, "open").call("POST", "/conversations", {})
                chat.conversation = made.reply["id"]
        for step in self.plan.steps:
            await (self.acts_ended() if step.delay is None else asyncio.sleep(step.delay))
            await self._begin(step)
        await self.acts_ended()
        await closing.close(self)

    async def _begin(self, step):
        chat, dice = self.chats[step.chat], Random(step.salt)
        self.world.random.seed(step.salt + 1 + (self.plan.timing << 32))
        name = step.act or self._draw(chat, Random(step.salt + 2))
        self._played.append(step._replace(act=name))

        async def play():
            if ACTS[name].when(chat):
                await ACTS[name].play(Client(self, chat, dice, name))

        self.launch(play())

    def _draw(self, chat, dice):
        names, weights = list(self.plan.weights), list(self.plan.weights.values())
        while True:
            [name] = dice.choices(names, weights)
            if ACTS[name].when(chat):
                return name
