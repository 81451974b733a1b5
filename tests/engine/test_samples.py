"""Checkpoints that the first release wrote still resume."""

import re
from pathlib import Path

from rejoinder import Checkpoint, Message
from rejoinder.engine.codec.scalars import READERS
from rejoinder.engine.journal import records

from . import samples
from .helpers import World
from .samples.waits import waits

FOLDER = Path(samples.__file__).parent


def sample(name):
    return Checkpoint.loads((FOLDER / f"{name}.checkpoint").read_bytes())


async def test_each_form_of_value_is_read_back():
    got, answers = [], {"call_c86ba56f62c4588f34e4a75b": ""}
    await samples.values.run(checkpoint=sample("values"), answers=answers, deps=got)
    [[values, messages, transcript]] = got
    assert repr(values) == repr(samples.VALUES)
    assert values[-1] == samples.VALUES[-1]
    assert messages == list(transcript) == [Message("user", "hello")]


async def test_each_kind_of_call_is_replayed():
    world = World()
    answers = {"call_3f84c9714fc165d23ac865e1": True, "call_40017b066e6839f035f088ea": 8}
    result = await samples.calls.run(
        checkpoint=sample("calls"), answers=answers, deps=world, clock=lambda: 1001
    )
    assert result.outputs == [
        [
            ["again", "hi", "broken is down", False, ["staff"]],
            ["hello", "streamed reply", "draft"],
            ["step", (1, 2), 7, [True, "a"], 8],
        ]
    ]
    assert result.checkpoint.transcript[3] == Message("tool", samples.PARTS)
    assert world.done == []


async def test_a_graph_goes_on_from_a_half_done_map_and_a_half_full_join():
    world, answers = World(), {"call_75b34a756fecfba1c8afae5e": 20}
    result = await samples.graph.run(checkpoint=sample("graph"), answers=answers, deps=world)
    assert (result.outputs, world.done) == ([[[1, 2, 3], [[1, 2, 3], [1, 20, 3]]]], [3])


async def test_a_failed_turn_resumes_under_the_same_step_key_before_the_input_that_waits():
    world = World()
    result = await samples.failing.run(checkpoint=sample("failing"), deps=world)
    assert result.outputs == [["c3165024ceeef951f62da708", "confirm"], "queued"]
    assert world.done == ["pay", "confirm"]


async def test_a_race_a_signature_and_a_timer_are_replayed():
    result = await waits.run(checkpoint=sample("waits"), clock=lambda: 1060)
    assert result.outputs == [[1, True, "bob"]]


def test_the_samples_and_the_formats_page_have_each_kind_of_record_and_form_of_value():
    stored = "".join(path.read_text("utf-8") for path in FOLDER.glob("*.checkpoint"))
    kinds = set(re.findall(r'"kind":"(\w+)"', stored))
    tags = set(re.findall(r'"\$":"(\w+)"', stored))
    assert kinds == records._REQUIRED.keys()
    containers = {"tuple", "set", "frozenset", "dict", "object", "enum", "text"}
    assert tags == {*READERS, *containers, "message", "at", "transcript", "upto"}
    page = (FOLDER.parents[2] / "docs/reference/checkpoint-format.md").read_text("utf-8")
    assert [name for name in kinds | tags if f"| `{name}` |" not in page] == []
