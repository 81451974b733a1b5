"""What a replica does as it fills up: the beat, the intake, and the bytes in flight."""

import asyncio
import time
from unittest.mock import Mock

import httpx
import pytest

from rejoinder import Context, workflow
from rejoinder.engine.host import GrowingText
from rejoinder.server import create_app
from rejoinder.server.errors import ApiError
from rejoinder.server.turns.pacing import in_flight, intake
from rejoinder.server.turns.pacing.beat import Beat
from rejoinder.server.turns.pacing.intake import CROWD, Intake


async def test_deltas_wait_for_a_beat_only_on_a_busy_replica():
    turns, (one, other, gone) = [1], (Mock(), Mock(), Mock())
    beat, struck = Beat(turns), asyncio.Event()
    beat.join(one)
    assert one.kick.call_count == 1

    turns *= 10
    other.kick.side_effect = struck.set
    for follower in (one, one, gone, other):
        beat.join(follower)
    beat.leave(gone)
    assert one.kick.call_count == 1
    await struck.wait()
    assert [each.kick.call_count for each in (one, other, gone)] == [2, 1, 0]


class Replica:
    """Its CPU clock runs only as turns start, and as the intake's rounds take `load` each."""

    def __init__(self, running):
        self.turns, self.seconds, self.load = [None] * running, 0.0, 0.0
        self.intake = Intake(self.turns, self._clock)

    def _clock(self):
        if asyncio.current_task() is self.intake._task:
            self.seconds += self.load
        return self.seconds

    async def start(self, name=None):
        await self.intake.enter(0)
        self.turns.append(name)
        self.seconds += 0.005


async def test_a_burst_is_spread_out_and_not_refused_however_long_it_takes():
    replica = Replica(CROWD)
    burst = [asyncio.create_task(replica.start(n)) for n in range(3000)]
    await burst[0]
    assert len(replica.turns) < 2 * CROWD
    await asyncio.gather(*burst)
    assert replica.turns[CROWD:] == list(range(3000)) and replica.seconds > 10


async def test_a_replica_that_its_running_turns_fill_refuses_new_ones_until_it_has_room():
    replica = Replica(CROWD)
    replica.load = 0.2
    queue = [replica.start() for _ in range(100)]
    for refusal in await asyncio.gather(*queue, return_exceptions=True):
        assert isinstance(refusal, ApiError)
        assert (refusal.status, refusal.headers()["retry-after"]) == (503, "2")
    replica.load = 0.05
    await replica.start()


async def test_time_in_which_this_process_does_not_run_refuses_nobody(monkeypatch):
    async def starve():
        for _ in range(20):
            time.sleep(0.03)
            await asyncio.sleep(0)

    monkeypatch.setattr(intake, "_PATIENCE_SECONDS", 0.3)
    gate = Intake([])
    outcomes = await asyncio.gather(starve(), *(gate.enter(CROWD) for _ in range(200)))
    assert outcomes == [None] * 201


@pytest.fixture
async def served(sqlite_url):
    """A client of an app with room for 5 MB in flight, and what its turns wait for."""
    entered, leave = asyncio.Queue(), asyncio.Event()

    async def wait() -> None:
        entered.put_nowait(None)
        await leave.wait()

    @workflow
    async def hold(ctx: Context, text: str) -> int:
        if text.startswith("wait"):
            await ctx.step(wait)
        return len(text)

    app = create_app([hold], store=sqlite_url, max_bytes_in_flight=5_000_000)
    async with (
        app.router.lifespan_context(app),
        httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost") as http,
    ):

        def post(text, **fields):
            return http.post("/responses", json={"input": text, **fields})

        yield post, entered, leave


@pytest.mark.parametrize("how", [{}, {"stream": True}, {"background": True}], ids=str)
async def test_large_bodies_wait_for_room_and_small_ones_never_do(served, monkeypatch, how):
    post, entered, leave = served
    first = asyncio.create_task(post("wait".ljust(6_000_000), **how))  # alone, it may pass
    await entered.get()
    assert (await post("small")).status_code == 200

    monkeypatch.setattr(in_flight, "_WAIT_SECONDS", 0.05)
    refused = await post("x" * 2_000_000)
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    assert "max_bytes_in_flight" in refused.json()["error"]["message"]

    monkeypatch.setattr(in_flight, "_WAIT_SECONDS", 60)
    patient = asyncio.create_task(post("x" * 2_000_000))
    await asyncio.sleep(0.1)
    assert not patient.done()
    leave.set()
    assert [reply.status_code for reply in await asyncio.gather(first, patient)] == [200, 200]


async def test_on_a_busy_replica_each_turn_still_gets_its_own_reply(served):
    post, _, _ = served
    replies = await asyncio.gather(*(post("x" * size) for size in range(1, 41)))
    said = [reply.json()["output"][0]["content"][0]["text"] for reply in replies]
    assert said == [str(size) for size in range(1, 41)]


@pytest.mark.parametrize("count", [1, 1024, 1025, 5000])
def test_text_of_many_deltas_is_kept_whole_in_few_pieces(count):
    text, deltas = GrowingText(), [f"{n} " for n in range(count)]
    for delta in deltas:
        text.add(delta)
    assert "".join(text) == "".join(deltas) and len(text) == sum(divmod(count, 1024))
