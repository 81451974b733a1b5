"""Restored equals live, and both equal a plain interpreter, for random programs and schedules.

REJOINDER_TEST_PROGRAMS=20000 runs that many.
"""

import os
import random
from collections import defaultdict

import pytest

from rejoinder import Checkpoint
from rejoinder.engine import RequestEvent, StepEvent
from rejoinder.engine.errors import Refusal
from rejoinder.engine.host import apply_changes
from rejoinder.engine.journal.checkpoint import assemble, rows_of
from rejoinder.engine.runtime import frames
from rejoinder.engine.workflow import NO_INPUT, drive

from .compiled import Flaky, Outside, compiled
from .programs import WITHDRAW, Conversation, generate

PROGRAMS = int(os.environ.get("REJOINDER_TEST_PROGRAMS", 300))
BATCH = 100
MOST_COMMITS = 2000


class Crash(Exception):
    pass


class Host:
    """Runs a conversation, and stores only what each commit drains from the journal."""

    def __init__(self, workflow, seed, *, crashes):
        self.workflow, self.crashes = workflow, crashes
        self.outside = Outside(random.Random(f"{seed} {crashes}"))
        self.checkpoint = Checkpoint()

    async def run(self, input, **options):
        self.events, self.outputs = defaultdict(list), []
        options |= {"deps": self.outside, "clock": lambda: 0.0}
        takeover = False
        for _ in range(MOST_COMMITS):
            saved = self.checkpoint.dumps()
            start = Checkpoint.loads(saved) if self.crashes else self.checkpoint
            try:
                given = options | {"checkpoint": start}
                result = await drive(self.workflow, input, given, self.prepare, takeover=takeover)
            except Crash:
                # What was not committed is lost with the process, though the world saw it.
                self.outside.runs = self.committed_runs
                input, takeover = NO_INPUT, True
                options |= {"answers": None, "withdraw": ()}
                continue
            finally:
                assert start.dumps() == saved, "running from a checkpoint changed it"
            self.store()
            assert self.checkpoint == result.checkpoint
            return result
        raise AssertionError("each restore finds something new to commit")

    def prepare(self, run):
        self.current, self.rows, self.heard = run, dict(rows_of(self.checkpoint)), []
        self.outputs_stored = 0
        run.emit, run.on_commit = self.heard.append, self.commit

    async def commit(self):
        await self.outside.dawdle()
        if self.current.scheduler.over:
            return
        if self.store() and self.crashes:
            raise Crash

    def store(self):
        run, changes = self.current, self.current.journal.drain()
        apply_changes(self.rows, changes)
        self.checkpoint = assemble(dict(self.rows), run.checkpoint().transcript)
        self.committed_runs = self.outside.runs.copy()
        self.outputs += run.outputs[self.outputs_stored :]
        self.outputs_stored = len(run.outputs)
        for event in self.heard:
            if not (isinstance(event, StepEvent) and event.phase == "started"):
                self.events[event.address].append(event)
        self.heard.clear()
        return bool(changes)

    def mend(self):
        """Let each step that ended a turn work from now on. The others' failures are recorded."""
        self.outside.mended |= set(self.outside.runs)


async def compare(seed):
    rng = random.Random(seed)
    program = generate(rng)
    plain, workflow = Conversation(program), compiled(program)
    hosts = live, restored = [Host(workflow, seed, crashes=crashes) for crashes in (False, True)]
    ids, status, turns, asked = {}, "idle", rng.randint(1, 2), set()
    for leg in range(10_000):
        answers, new_turn = {}, False
        if status == "failed":
            for host in hosts:
                host.mend()
        elif plain.begun < turns and (status == "idle" or rng.random() < 0.4):
            new_turn = True
        elif status == "idle":
            break
        else:
            some = rng.sample(sorted(ids), rng.randint(1, len(ids)))
            answers = {label: rng.choice([WITHDRAW, *range(9)]) for label in some}
        status, labels, outputs = plain.run(answers, new_turn)
        results = []
        for host in hosts:
            result = await host.run(
                [plain.begun, plain.begun] if new_turn else NO_INPUT,
                answers={ids[label]: a for label, a in answers.items() if a != WITHDRAW},
                withdraw=[ids[label] for label, a in answers.items() if a == WITHDRAW],
                seed=f"{seed} {leg}",
            )
            assert isinstance(result.error, Flaky | None), repr(result.error)
            # A failure that was committed before a crash is not reported again after it.
            assert result.status == status or (host.crashes and status == "failed")
            assert sorted(int(pending.prompt) for pending in result.pending) == labels
            assert sorted(map(str, host.outputs)) == outputs
            assert host.outside.runs == plain.world.steps
            results.append(result)
        assert results[0].pending == results[1].pending
        assert live.events == restored.events
        assert live.outside.labels == restored.outside.labels
        for pending in results[0].pending:
            assert ids.get(int(pending.prompt), pending.id) == pending.id
        ids = {int(pending.prompt): pending.id for pending in results[0].pending}
        events = [event for each in live.events.values() for event in each]
        new = [event.pending.id for event in events if isinstance(event, RequestEvent)]
        assert len(asked) + len(new) == len(asked := asked | set(new)), "an id was used twice"
    for host in hosts:
        rows = rows_of(host.checkpoint)
        assert {key for key in rows if not key.startswith("$")} == {"turns"}
        assert rows.get("$total", {"value": 0})["value"] == plain.world.state["total"]


# A crash may come between making the branches of a gather and handing them over.
pytestmark = pytest.mark.filterwarnings("ignore:coroutine 'perform' was never awaited")


@pytest.mark.timeout(0)
@pytest.mark.parametrize("first", range(0, PROGRAMS, BATCH))
async def test_restored_equals_live_equals_a_plain_interpreter(first):
    for seed in range(first, min(first + BATCH, PROGRAMS)):
        try:
            await compare(seed)
        except Exception as error:
            error.add_note(f"The program's seed is {seed}.")
            raise
        finally:
            compiled.cache_clear()


def number_calls_across_branches(monkeypatch):
    monkeypatch.setattr(frames.Scope, "branch", lambda scope, key: scope)


def replay_state_writes(monkeypatch):
    recorded = frames.Scope.recorded

    def forgetful(scope, key, kind, *rest):
        entry = recorded(scope, key, kind, *rest)
        return None if kind == "write" else entry

    monkeypatch.setattr(frames.Scope, "recorded", forgetful)


@pytest.mark.parametrize("plant", [number_calls_across_branches, replay_state_writes])
async def test_the_comparison_catches_a_planted_fault(plant, monkeypatch):
    plant(monkeypatch)
    with pytest.raises((AssertionError, Refusal)):
        for seed in range(300):
            await compare(seed)
