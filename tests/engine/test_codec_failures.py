"""A recorded failure is caught, and reads, as the original would."""

import json
import subprocess
import sys
import threading
from dataclasses import dataclass
from typing import Any

import httpx
import openai
import pytest
from pydantic import BaseModel, ValidationError, field_validator
from pydantic_core import PydanticCustomError

from rejoinder.engine.codec import Types, rebuild_failure, record_failure, seal, unseal
from rejoinder.engine.errors import CheckpointUnreadable
from tests.fuzz.subjects import TRANSCRIPT, TYPES, Dog


class Declined(Exception):
    def __init__(self, card: str, *, code: int) -> None:
        super().__init__(f"{card} was declined")
        self.code, self.lock = code, threading.Lock()


class NeedsItsLock(Declined):
    def __str__(self) -> str:
        return f"locked: {self.lock.locked()}"


class Sealed(NeedsItsLock):
    def __init_subclass__(cls) -> None:
        raise TypeError("no subclasses")


@dataclass(slots=True)
class Overdrawn(Exception):
    amount: int
    account: str | None = None


class Checked(BaseModel):
    count: int
    name: str = ""
    code: str = ""

    @field_validator("name", "code")
    @classmethod
    def refuse(cls, value: str) -> str:
        raise ValueError("taken") if value == "a" else PydanticCustomError("odd", "{n}?", {"n": 1})


def raised(fail: Any, *args: Any, **options: Any) -> Exception:
    with pytest.raises(Exception) as caught:
        fail(*args, **options)
    return caught.value


def record(error: Exception) -> Any:
    return unseal(seal(record_failure(error, TYPES, TRANSCRIPT)))


def rebuilt(error: Exception) -> Any:
    return rebuild_failure(record(error), TYPES, TRANSCRIPT)


request = httpx.Request("GET", "http://127.0.0.1/")
response = httpx.Response(429, request=request)


@pytest.mark.parametrize(
    ("error", "attributes"),
    [
        (ValueError(), ""),
        (ValueError("\ud800", (1,), Dog(name="a")), ""),
        (KeyError("missing"), ""),
        (TimeoutError("slow"), "errno"),
        (raised(open, "/no/such/file"), "errno strerror filename filename2"),
        (raised(b"\xff".decode), "object start reason"),
        (raised(json.loads, "{"), "msg pos lineno"),
        (raised(__import__, "no_such_module"), "name"),
        (raised(compile, "(", "file", "eval"), "lineno text"),
        (subprocess.CalledProcessError(2, ["ls"], b"out"), "returncode cmd output"),
        (Declined("Visa", code=51), "code"),
        (Overdrawn(amount=5), "amount account"),
        (httpx.HTTPStatusError("Too many", request=request, response=response), ""),
        (openai.RateLimitError("Slow", response=response, body={"code": "x"}), "status_code body"),
        (openai.APITimeoutError(request), "message"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_failure_keeps_its_class_text_arguments_and_attributes(error, attributes):
    back = rebuilt(error)
    assert type(back) is type(error)
    assert (str(back), back.args) == (str(error), error.args)
    for name in attributes.split():
        assert getattr(back, name) == getattr(error, name)


def test_a_validation_error_keeps_its_details():
    error = raised(Checked, count="many", name="a", code="b")
    back = rebuilt(error)
    assert isinstance(back, ValidationError)
    assert str(back) == str(error)
    assert back.errors(include_context=False) == error.errors(include_context=False)


@pytest.mark.parametrize("place", range(6))
def test_half_a_surrogate_pair_in_a_validation_error_does_not_stop_its_rebuilding(place):
    data = record(raised(Checked, count="many"))
    half = {"$": "str", "v": "7aCA"}
    title, line = data["invalid"]
    parts = [title, *line]
    parts[place] = [half, half, [half], half, half, {"error": half}][place]
    data["invalid"] = [parts[0], parts[1:]]
    assert str(rebuild_failure(data, TYPES, TRANSCRIPT)) == data["text"]


def test_a_group_keeps_its_members():
    error = ExceptionGroup("both", [KeyError(1), ExceptionGroup("inner", [Overdrawn(2)])])
    back = rebuilt(error)
    assert (str(back), repr(back)) == (str(error), repr(error))
    assert back.subgroup(Overdrawn).exceptions[0].exceptions[0].amount == 2


def test_text_that_needs_a_dropped_attribute_is_kept_however_often_it_is_recorded():
    first = rebuilt(NeedsItsLock("Visa", code=1))
    assert isinstance(first, NeedsItsLock)
    assert not hasattr(first, "lock")
    assert str(first) == "locked: False"
    assert record(first) == record(NeedsItsLock("Visa", code=1))


def test_a_class_that_allows_no_subclass_is_still_caught():
    assert isinstance(rebuilt(Sealed("Visa", code=1)), Sealed)


def test_recording_survives_anything():
    class Hostile(Exception):
        def __str__(self) -> str:
            raise RuntimeError

    error = Hostile()
    error.args = (error, threading.Lock())
    vars(error).update({"me": error, 1: 2})
    deep = error
    for _ in range(2000):
        deep = ExceptionGroup("deep", [deep])
    assert isinstance(rebuilt(error), Hostile)
    assert isinstance(rebuilt(deep), ExceptionGroup)


def test_a_class_that_moved_is_found_by_name():
    data = record(Declined("Visa", code=1))
    data["classes"][0][0] = "elsewhere"
    assert type(rebuild_failure(data, TYPES, TRANSCRIPT)) is Declined


def test_an_unknown_class_becomes_its_nearest_base_and_nothing_is_imported():
    data = record(KeyError("a"))
    data["classes"].insert(0, ["this", "ConnectionError"])
    back = rebuild_failure(data, TYPES, TRANSCRIPT)
    assert isinstance(back, KeyError)
    assert not isinstance(back, ConnectionError)
    assert (type(back).__name__, str(back)) == ("ConnectionError", "'a'")
    assert "this" not in sys.modules


def test_of_two_classes_with_one_name_the_one_that_the_code_refers_to_is_raised():
    mine, _newer = (type("Twin", (Exception,), {}) for _ in range(2))
    assert type(rebuild_failure(record(mine()), Types([lambda: mine]), TRANSCRIPT)) is mine


@pytest.mark.parametrize(
    "change",
    [{"classes": [["builtins", "SystemExit"]]}, {"classes": 1}, {"text": 1}, {"attributes": []}],
)
def test_a_damaged_record_is_unreadable(change):
    with pytest.raises(CheckpointUnreadable):
        rebuild_failure(record(KeyError()) | change, TYPES, TRANSCRIPT)
