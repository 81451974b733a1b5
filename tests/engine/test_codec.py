"""Whatever is written comes back exactly; anything else is refused, when written or when read."""

import re
import threading
from collections import Counter, OrderedDict, defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cached_property
from typing import Any

import orjson
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, HttpUrl, PrivateAttr, RootModel, create_model

from rejoinder.engine.codec import Types, decode, dumps, encode, loads, seal, unseal
from rejoinder.engine.errors import CheckpointUnreadable, NotStorable
from rejoinder.engine.values.messages import Message, Transcript
from tests.fuzz.subjects import (
    HELD,
    TRANSCRIPT,
    TYPES,
    VALUES,
    Access,
    Animal,
    Box,
    Colour,
    Dog,
    Loose,
    Pair,
    Point,
    check_tree,
    check_value,
    round_trip,
)

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)


def write(value: Any, hint: Any = None) -> Any:
    return encode(value, TYPES, TRANSCRIPT, hint, where="the result")


def read(tree: Any, hint: Any = None) -> Any:
    return decode(tree, TYPES, TRANSCRIPT, hint)


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_a_value_comes_back_exactly(value):
    check_value(value)


def test_an_integer_too_long_to_print_comes_back():
    assert round_trip(-(10**5000)) == -(10**5000)


def test_plain_json_is_stored_as_it_is():
    value = {"a": [1, 2.5, None, True, "é"], "$ref": {}}
    assert write(value) == value


@pytest.mark.parametrize("value", [(1,), Dog(name="a"), HELD, {"$": 1}])
def test_a_dict_that_looks_like_a_stored_value_stays_a_dict(value):
    lookalike = write(value)
    assert round_trip(lookalike) == lookalike


def test_nothing_mutable_is_shared_with_the_stored_form():
    value = {"list": [], "dog": Dog(name="a", tricks=["sit"])}
    tree = write(value)
    value["list"].append(1)
    first = read(tree)
    first["list"].append(2)
    first["dog"].tricks.clear()
    assert read(tree) == {"list": [], "dog": Dog(name="a", tricks=["sit"])}


def test_validators_and_constructors_do_not_run_again():
    class Price(BaseModel):
        cents: int
        _made: int = PrivateAttr(0)

        @pydantic.field_validator("cents")
        @classmethod
        def from_euros(cls, euros: int) -> int:
            return euros * 100

        def model_post_init(self, _context: Any) -> None:
            self._made += 1

    @dataclass
    class Order:
        count: int
        total: int = field(init=False)
        later: int = field(init=False, compare=False, repr=False)

        def __post_init__(self) -> None:
            self.count += 1
            self.total = self.count * 2
            self.not_a_field = (self.total,)

    price, order = round_trip((Price(cents=2), Order(1)), hint=tuple[Price, Order])
    assert (price.cents, price._made) == (200, 1)
    assert vars(order) == {"count": 2, "total": 4, "not_a_field": (4,)}


def test_a_model_keeps_its_extras_private_attributes_and_the_fields_that_were_set():
    value = Loose(other=(1,))
    value._seen.append(3)
    back = round_trip(value)
    assert back == value
    assert (back.other, back._seen) == ((1,), [3])
    assert back.model_dump(exclude_unset=True) == {"other": (1,)}


def test_less_common_kinds_of_class_come_back():
    class Tags(RootModel[set[str]]):
        _origin: str = "new"

    @pydantic.dataclasses.dataclass
    class Checked:
        count: int = Field(3, gt=0)

    class Link(BaseModel):
        url: HttpUrl
        at: datetime

        @cached_property
        def lock(self) -> Any:
            return threading.Lock()

    tags, link = Tags({"a"}), Link(url="https://example.com/a", at="2026-01-01T00:00+02:00")
    tags._origin = "old"
    assert link.lock
    back = round_trip([tags, Checked(), link], hint=list[Tags | Checked | Link])
    assert back == [tags, Checked(), link]
    assert back[2].at.utcoffset() == timedelta(hours=2)


def test_a_new_field_takes_its_default_and_a_removed_one_is_dropped():
    before = create_model("Order", id=(int, ...), gone=(int, 1))
    after = create_model("Order", id=(int, ...), tags=(list[str], Field(default_factory=list)))

    @dataclass
    class Order:
        id: int
        tags: list[str] = field(default_factory=list)

    tree = write(before(id=1), before)
    assert read(tree, after) == after(id=1)
    assert read(tree, after).model_fields_set == {"id"}
    assert vars(read(tree, Order)) == {"id": 1, "tags": []}


def test_a_new_required_field_is_named():
    before = create_model("Order", id=(int, ...))
    after = create_model("Order", id=(int, ...), owner=(str, ...))
    with pytest.raises(CheckpointUnreadable, match="Order now requires the field 'owner'"):
        read(write(before(id=1), before), after)


def test_a_removed_enum_member_is_named():
    with pytest.raises(CheckpointUnreadable, match="Colour no longer has the member 'GREEN'"):
        read(write(Colour.RED) | {"v": "GREEN"})


class Shouted(str):
    def __str__(self):
        return self.upper()


class Nameless(tzinfo):
    pass


@pytest.mark.parametrize(
    "value",
    [object(), print, int, defaultdict(lambda: 0), bytearray(), 1j],
    ids=lambda value: type(value).__name__,
)
def test_what_would_not_come_back_is_refused_with_its_path_and_type(value):
    expected = f"the result: value['pets'][1].tag is of type {type(value).__name__}"
    with pytest.raises(NotStorable, match=re.escape(expected)):
        write({"pets": [None, Animal(name="a", tag=value)]})


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (datetime(2026, 1, 1, tzinfo=Nameless()), "zoneinfo.ZoneInfo"),
        (Animal.model_construct(), "field 'name' has no value"),
        (Message("user", "a", author=""), "author is empty"),
    ],
    ids=["zone", "field", "author"],
)
def test_a_value_that_would_change_is_refused(value, reason):
    with pytest.raises(NotStorable, match=reason):
        write(value)


def test_a_cycle_is_refused():
    cycle: list[Any] = []
    cycle += [cycle, cycle]
    with pytest.raises(NotStorable, match="contains itself"):
        write(cycle)


@pytest.mark.parametrize(
    "wrap", [lambda v: [v], lambda v: (v,), lambda v: {1: v}, Box, lambda v: Loose(extra=v)]
)
def test_the_deepest_value_accepted_leaves_ten_levels_spare(wrap):
    value = datetime(2026, 1, 1, tzinfo=UTC)
    with pytest.raises(NotStorable, match="nested too deeply"):
        for _ in range(300):
            tree = write(value)
            value = wrap(value)
    assert write(read(tree)) == tree
    assert len(orjson.dumps([[[[[[[[[[tree]]]]]]]]]])) > 450


def test_what_the_transcript_holds_is_stored_by_reference():
    assert write([HELD, TRANSCRIPT]) == [{"$": "at", "v": 0}, {"$": "upto", "v": 1}]
    assert round_trip(HELD) is HELD
    assert round_trip(Message("user", "Hello")) is not HELD


@pytest.mark.parametrize("tag", ["at", "upto"])
@pytest.mark.parametrize("position", [-1, 2, "0", True])
def test_a_reference_outside_the_transcript_is_unreadable(tag, position):
    with pytest.raises(CheckpointUnreadable, match="refers to message"):
        read({"$": tag, "v": position})


@pytest.mark.parametrize("name", ["os.system", "BaseModel", "list[int]", "Page[print(1)]"])
def test_a_stored_name_outside_the_allowlist_is_unreadable(name):
    with pytest.raises(CheckpointUnreadable, match="declares no class of that name"):
        read({"$": "object", "type": name, "v": {}})


@pytest.mark.parametrize("text", ["\ud83d", "a\udc00b", "\ud83d" + "\ude42", "\\\ud800"], ids=ascii)
def test_half_a_surrogate_pair_survives_in_keys_and_text(text):
    assert loads(dumps({text: [text, "🙂"]})) == {text: [text, "🙂"]}


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "truncated"),
        (seal([1, 2])[:8], "truncated"),
        (seal([1, 2]).replace(b"1,", b"3,"), "checksum"),
        (b'{"a": 1}', "not written by Rejoinder"),
        (b"RJ2:anything", "format version 2"),
        (seal(1).decode(), "bytes, not str"),
    ],
)
def test_unreadable_bytes_say_why(data, reason):
    with pytest.raises(CheckpointUnreadable, match=reason):
        unseal(data)


def test_every_truncation_and_every_flipped_bit_is_noticed():
    data = seal({"amount": 1234, "to": ["a"]})
    for at in range(len(data)):
        flips = [data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :] for bit in range(8)]
        for damaged in (data[:at], *flips):
            with pytest.raises(CheckpointUnreadable):
                unseal(damaged)


def test_values_of_format_1_stay_readable():
    stored = (
        b'[{"$":"int","v":"0x400000000000000000"},{"$":"float","v":"-inf"},{"$":"bytes","v":"AA=="},'
        b'{"$":"dict","v":[[1,{"$":"set","v":[2]}]]},{"$":"enum","type":"Access","v":1},'
        b'{"$":"datetime","v":["2026-01-02T00:00:00",0,"offset",0]},'
        b'{"$":"message","v":{"role":"user","content":["a"]}},'
        b'{"$":"object","type":"Dog","v":{"name":"a","tag":null,"tricks":[]},"unset":["tag","tricks"]}]'
    )
    value = [2**70, -float("inf"), b"\0", {1: {2}}, Access.READ, datetime(2026, 1, 2, tzinfo=UTC)]
    value += [Message("user", "a"), Dog(name="a")]
    assert decode(loads(stored), TYPES, Transcript()) == value
    assert dumps(write(value)) == stored


def test_plain_values_never_look_at_the_code():
    def parts() -> list[Types]:
        raise AssertionError("the allowlist was built")

    assert round_trip({"a": (1, b"", HELD)}, Types(parts=parts)) == {"a": (1, b"", HELD)}


texts = st.text(st.characters(exclude_categories=()), max_size=5) | st.sampled_from(["$", "v"])
offsets = st.timedeltas(timedelta(hours=-23), timedelta(hours=23))
zones = st.none() | st.timezones() | st.builds(timezone, offsets)
hashables = st.recursive(
    st.one_of(
        *(st.none(), st.booleans(), st.integers(), st.integers(2**62, 2**65), st.floats(), texts),
        *(st.binary(), st.uuids(), st.dates(), st.timedeltas(), st.decimals(allow_nan=False)),
        *(st.datetimes(timezones=zones), st.times(timezones=zones), st.sampled_from(Colour)),
    ),
    lambda inner: st.tuples(inner, inner) | st.frozensets(inner) | st.builds(Point, inner, inner),
    max_leaves=4,
)
values = st.recursive(
    hashables | st.sampled_from(VALUES) | st.builds(Message, st.just("user"), texts),
    lambda inner: st.one_of(
        *(st.lists(inner), st.sets(hashables), inner.map(Box), inner.map(Pair)),
        *(st.dictionaries(texts | hashables, inner), st.builds(Loose, more=inner)),
        st.builds(Dog, name=st.just("a"), tag=inner),
    ),
    max_leaves=10,
)
trees = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 2**40) | st.floats(-9, 9) | texts,
    lambda inner: st.lists(inner) | st.dictionaries(texts, inner),
    max_leaves=5,
)


@seeded
@given(values)
def test_whatever_is_written_comes_back_exactly(value):
    check_value(value)
    orjson.dumps(write(value))


@seeded
@given(st.binary() | st.binary().map(b"RJ1:".__add__))
def test_arbitrary_bytes_are_unreadable(data):
    with pytest.raises(CheckpointUnreadable):
        unseal(data)


@seeded
@given(st.data())
def test_a_stored_value_with_any_part_replaced_is_a_value_or_unreadable(data):
    holder = node = [write(data.draw(st.sampled_from(VALUES)))]
    while True:
        key = data.draw(st.sampled_from(list(node) if type(node) is dict else range(len(node))))
        if not (node[key] and type(node[key]) in (dict, list) and data.draw(st.integers(0, 3))):
            break
        node = node[key]
    node[key] = data.draw(trees)
    check_tree(holder[0])


@pytest.mark.parametrize(
    "value", [Counter("aab"), OrderedDict(b=1, a=2), defaultdict(list, a=[1]), defaultdict(None)]
)
def test_the_standard_kinds_of_dict_come_back_as_themselves(value):
    assert repr(read(write({"in": [value]}))) == repr({"in": [value]})


@pytest.mark.parametrize("plain", ["a", 7, 0.5, b"a"])
def test_a_subclass_of_a_plain_type_comes_back_plain_unless_it_has_attributes(plain):
    value = Shouted(plain) if plain == "a" else type("Sub", (type(plain),), {})(plain)
    assert (back := read(write(value))) == plain and type(back) is type(plain)
    value.unit = "kg"
    with pytest.raises(NotStorable):
        write(value)
