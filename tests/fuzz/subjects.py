"""Types, sample values and invariants that the fuzzers and the property tests share."""

import json
from contextlib import suppress
from dataclasses import dataclass, field, fields, is_dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum, Flag, auto
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, RootModel, model_validator

from rejoinder.engine.answers import parse_answer, read_yes_no, to_json_text
from rejoinder.engine.codec import (
    Types,
    decode,
    encode,
    fingerprint,
    rebuild_failure,
    seal,
    unseal,
)
from rejoinder.engine.errors import CheckpointUnreadable, InvalidAnswer, NotStorable
from rejoinder.engine.values.messages import (
    Image,
    Message,
    OpenTranscript,
    Text,
    ToolCall,
    Transcript,
)
from rejoinder.engine.values.usage import Usage

T = TypeVar("T")


class Colour(Enum):
    RED = "red"
    DARK_BLUE = "navy"


class Access(Flag):
    READ = auto()
    WRITE = auto()


class Animal(BaseModel):
    name: str
    tag: Any = None


class Dog(Animal):
    tricks: list[str] = []


class Loose(BaseModel):
    model_config = ConfigDict(extra="allow")
    count: int = Field(0, alias="Count")
    _seen: list[int] = PrivateAttr(default_factory=list)


class Page(BaseModel, Generic[T]):
    items: list[T]


class Scores(RootModel[list[int]]):
    pass


@dataclass(frozen=True, slots=True)
class Point:
    x: Any
    y: Any = 0


@dataclass
class Box(Generic[T]):
    content: T
    labels: list[str] = field(default_factory=list)


class Pair(NamedTuple):
    left: Any
    right: Any = None


class Booking(BaseModel):
    day: date
    guests: Annotated[int, Field(gt=0)]
    colour: Colour = Colour.RED
    price: Decimal | None = None
    notes: list[Message] = []


class Verdict(BaseModel):
    approved: bool = False
    review: list[Message] = []

    @model_validator(mode="before")
    @classmethod
    def read(cls, answer: Any) -> Any:
        if not isinstance(answer, str):
            return answer
        if (approved := read_yes_no(answer)) is not None:
            return {"approved": approved}
        return {"review": [Message("user", answer)]}


TYPES = Types(allow=[Colour, Access, Animal, Loose, Page, Scores, Point, Box, Pair, Booking, Path])
TRANSCRIPT = OpenTranscript(Transcript())
HELD = TRANSCRIPT.add(Message("user", "Hello"), None, False, "")

VALUES = [
    *(None, True, 0, 2**63 - 1, 2**63, -(2**63) - 1, 2**70, 1.0, -0.0, 1e22, 5e-324),
    *(float("nan"), float("inf"), -float("inf"), "", "naïve 🙂", "\ud83d", "\ud83d" + "\ude42"),
    *(b"\x00\xff", (), (1, [2]), {1, "a", (2,)}, frozenset({1.5}), {"b": 1, "a": 2}),
    *({1: "a", None: "b", (1, 2): "c"}, {"\udc00": 1}, {"$": "tuple", "v": [1]}, {"$": 1}),
    *(Decimal("1.10"), Decimal("-0"), Decimal("NaN"), UUID(int=7), timedelta(-1, 2, 3)),
    *(date(1, 1, 1), time(1, 2, 3, 4, fold=1), time(1, tzinfo=UTC), datetime(2026, 1, 2, 3)),
    datetime(2026, 11, 1, 1, 30, tzinfo=ZoneInfo("America/New_York"), fold=1),
    datetime(2026, 1, 1, tzinfo=timezone(timedelta(hours=5, microseconds=1), "Ours")),
    *(Colour.DARK_BLUE, Access.READ | Access.WRITE, Access(0), Path("a/b"), Pair(1, (2,))),
    *(Animal(name="a", tag=Dog(name="b")), Loose(Count=2, other=(1,)), Scores([1])),
    *(Page[int](items=[1]), Page[Animal](items=[Dog(name="c")]), Page(items=[b""])),
    *(Page[list[Colour | None]](items=[[None]]), Page[Page[int]](items=[])),
    *(Point(1, {2}), Box[int](1), Usage(1, 2), Text("part"), HELD, TRANSCRIPT.upto(1)),
    Message("assistant", ["\ud800", Image("data:,"), ToolCall("1", "f", "{}")], "me", True),
    Transcript([Message("user", "elsewhere")]),
]

ANSWER_TYPES = [
    *(str, bool, int, float, Decimal, date, datetime, time, timedelta, UUID, Any, Colour, Access),
    *(int | None, bool | str, date | int, Literal["a", "B", 1, True], Annotated[int, Field(le=9)]),
    *(list[int], dict[str, float], tuple[int, str], set[Colour], Message, list[Message]),
    *(Booking, Verdict, Booking | Animal, Scores, Point, Pair, Page[Booking], Loose),
]


def exactly(value: Any) -> Any:
    """All there is to a value, in a form whose `==` tells 1 from True and NaN from nothing."""
    if isinstance(value, BaseModel):
        parts = [dict(value), sorted(value.model_fields_set), value.__pydantic_private__]
    elif isinstance(value, Message):
        parts = [value.role, value.content, value.author, value.truncated]
    elif is_dataclass(value):
        parts = [getattr(value, each.name) for each in fields(value)]
    elif isinstance(value, set | frozenset):
        return type(value), sorted(repr(exactly(each)) for each in value)
    elif isinstance(value, dict):
        parts = list(value.items())
    elif isinstance(value, list | tuple | Transcript):
        parts = list(value)
    else:
        return type(value), hex(value) if type(value) is int else repr(value)
    return type(value), [exactly(each) for each in parts]


def round_trip(value: Any, types: Types = TYPES, hint: Any = None) -> Any:
    stored = seal(encode(value, types, TRANSCRIPT, hint, where="the value"))
    return decode(unseal(stored), types, TRANSCRIPT, hint)


def check_value(value: Any) -> None:
    back = round_trip(value)
    assert exactly(back) == exactly(value)
    assert fingerprint([back], TYPES, TRANSCRIPT) == fingerprint([value], TYPES, TRANSCRIPT)


def check_tree(tree: Any) -> None:
    """Any JSON is unreadable, or a value that can be stored again exactly or not at all."""
    with suppress(CheckpointUnreadable):
        assert isinstance(rebuild_failure(tree, TYPES, TRANSCRIPT), Exception)
    try:
        value = decode(tree, TYPES, TRANSCRIPT)
    except CheckpointUnreadable:
        return
    with suppress(NotStorable):
        check_value(value)
        json.loads(to_json_text(value).encode())


def check_answer(given: Any, annotation: Any) -> None:
    """Anything is refused in a short line, or is an answer that can be stored."""
    try:
        answer = parse_answer(given, annotation)
    except InvalidAnswer as refusal:
        assert len(str(refusal).encode()) < 4000
        assert "\n" not in str(refusal)
        assert refusal.__cause__ is None, "the parser itself failed"
        return
    assert exactly(round_trip(answer, hint=annotation)) == exactly(answer)
