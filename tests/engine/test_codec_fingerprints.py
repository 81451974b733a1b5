"""A fingerprint changes with the call, and with nothing else."""

import threading
from dataclasses import field, make_dataclass
from enum import Enum
from typing import Annotated, Any, Literal
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field, create_model

from rejoinder.engine.codec import Types, encode, fingerprint, schema_fingerprint
from rejoinder.engine.values.messages import Message
from tests.fuzz.subjects import ANSWER_TYPES, TRANSCRIPT, TYPES, VALUES, Box, Colour, Dog


def of(*values: Any) -> str:
    return fingerprint(values, TYPES, TRANSCRIPT, tuple(map(type, values)))


def test_different_values_have_different_fingerprints():
    values = [*VALUES, 1, "1", [1], (1,), Box(1, ["a"]), Dog(name="b"), Dog(name="b", tag=0)]
    assert len({of(value) for value in values}) == len(values)
    assert of(1, 2) != of(2, 1) != of([2, 1])


def test_stored_fingerprints_stay_valid():
    assert of(1, "é", 1e22, {2: Dog(name="a")}, {Colour.RED}) == "1a105c8281f36bca"
    assert schema_fingerprint(list[Dog] | Colour | None) == "78168e5a04cb4f2f"


def test_the_order_of_a_dict_does_not_count():
    assert of({"a": 1, "b": 2}, {1: 1, 2: 2}) == of({"b": 2, "a": 1}, {2: 2, 1: 1})


def test_moving_a_class_or_adding_a_field_with_a_default_changes_nothing():
    before = create_model("Order", id=(int, ...), __module__="old")
    after = create_model(
        "Order",
        __module__="new",
        __doc__="An order.",
        note=(str, ""),
        id=(int, Field(title="Number", description="Which order")),
        tags=(list[str], Field(default_factory=lambda: ["new"])),
        trace=(UUID, Field(default_factory=uuid4)),
    )
    added = [("note", str, ""), ("tags", list[str], field(default_factory=list))]
    plain = make_dataclass("Order", [("id", int), *added])
    assert of(before(id=1)) == of(after(id=1)) == of(after(id=1, note="")) == of(plain(1))
    assert of(after(id=1, note="rush")) != of(after(id=1))
    assert schema_fingerprint(before) == schema_fingerprint(after) == schema_fingerprint(plain)


def test_a_default_that_was_changed_in_place_counts():
    dog = Dog(name="a")
    dog.tricks.append("sit")
    assert of(dog) != of(Dog(name="a"))


def test_a_deep_tree_of_models_is_hashed_in_one_pass():
    class Node(BaseModel):
        children: list["Node"] = []

    tree = Node()
    for _ in range(60):
        tree = Node(children=[tree])
    assert of(tree) != of(tree.children[0])


def test_a_refused_value_counts_by_its_type():
    cycle: list[Any] = []
    cycle.append(cycle)
    assert of(threading.Lock()) == of(threading.Lock()) != of(object())
    assert of(cycle) == of([object()])


def test_what_the_process_has_stored_before_does_not_count():
    form = create_model("Form", n=(int, ...))
    types = Types([lambda: form])
    before = fingerprint([form(n=1)], types, TRANSCRIPT)
    encode(form(n=1), types, TRANSCRIPT, form, where="an answer")
    assert fingerprint([form(n=2)], types, TRANSCRIPT) == before


def test_different_answer_types_have_different_fingerprints():
    types = [*ANSWER_TYPES, Literal["a"], Annotated[int, Field(le=8)], list[str]]
    types += [create_model("M", a=(int, ...)), create_model("M", a=(str, ...))]
    types += [create_model("M", a=(int, Field(gt=0))), Enum("Colour", {"RED": "red"})]
    prints = {}
    for each in types:
        prints.setdefault(schema_fingerprint(each), []).append(each)
    # These two differ only in fields that have defaults.
    assert [[c.__name__ for c in same] for same in prints.values() if same[1:]] == [
        ["Verdict", "Loose"]
    ]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (int | str, str | int),
        (Literal["a", "b"], Literal["b", "a"]),
        (list[Message], Annotated[list[Message], Field(description="Your reply"), {}]),
    ],
)
def test_spelling_an_answer_type_differently_changes_nothing(one, other):
    assert schema_fingerprint(one) == schema_fingerprint(other)


def test_a_recursive_answer_type_has_a_fingerprint():
    class Tree(BaseModel):
        children: list["Tree"]

    assert schema_fingerprint(Tree) != schema_fingerprint(list[Tree])
