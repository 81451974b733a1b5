"""Which classes a definition may store, found from its code alone."""

from __future__ import annotations

import functools
import gc
import importlib
import os
import subprocess
import sys
import types
import weakref
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal, NewType, Optional

import pytest
from pydantic import BaseModel, create_model
from typing_extensions import TypedDict

from rejoinder.engine import Context, Request, workflow
from rejoinder.engine.codec import Types, annotations_of, decode, encode
from rejoinder.engine.errors import CheckpointUnreadable, NotStorable
from tests.fuzz.subjects import TRANSCRIPT, Animal, Box, Colour, Dog, Page, round_trip

if TYPE_CHECKING:
    from collections.abc import Hashable as OnlyForMypy


class Order(BaseModel):
    id: int = 1


class Form(BaseModel):
    note: str = ""


class Fill(Request[Form], name="fill"):
    pass


def look_up() -> Order:
    return Order()


def helper():
    return look_up()


class Service:
    def __init__(self):
        self.backend = types.SimpleNamespace(fetch=look_up)

    def indirectly(self):
        return self.backend.fetch()

    @staticmethod
    def static() -> Order:
        return Order()

    @property
    def trap(self):
        raise AssertionError("a property ran")

    def __getattr__(self, name):
        raise AssertionError("a lazy attribute was fetched")


service = Service()
steps = {"look_up": [look_up]}
bound = functools.partial(look_up)
cached = functools.lru_cache(look_up)
module = types.ModuleType("lazy")
module.step, module.__getattr__ = look_up, service.__getattr__


def write(value: Any, allowed: Types, hint: Any = None) -> Any:
    return encode(value, allowed, TRANSCRIPT, hint, where="it")


def stores(allowed: Types, value: Any) -> bool:
    try:
        back = round_trip(value, allowed)
    except NotStorable:
        return False
    assert (type(back), back) == (type(value), value)
    return True


@pytest.mark.parametrize(
    "code",
    [
        lambda: look_up,
        lambda: helper(),
        lambda: [lambda: look_up for _ in "a"],
        (lambda step: lambda: step)(look_up),
        lambda step=look_up: step,
        lambda: steps,
        lambda: bound,
        lambda: cached,
        lambda: Service.static,
        lambda: (service.indirectly, service.trap, service.unknown),
        lambda: (module.step, module.unknown),
        service.indirectly,
    ],
    ids=range(12),
)
def test_a_step_declares_its_result_however_the_code_reaches_it(code):
    assert stores(Types([code]), Order())
    assert not stores(Types([code]), Form())


class Holder(TypedDict):
    order: Order


@dataclass
class Wrapper:
    broken: OnlyForMypy
    order: Order


@pytest.mark.parametrize(
    "annotation",
    [
        *(dict[str, list[Order | None]], Annotated[Order, 1], NewType("Id", Order)),
        *(Holder, Wrapper, Page[Order], Box[Order]),
    ],
)
def test_an_annotation_declares_every_class_in_it(annotation):
    assert stores(Types(allow=[annotation]), Order())


def test_a_literal_declares_its_enum():
    assert stores(Types(allow=[Literal[Colour.RED]]), Colour.RED)


def test_a_request_declares_itself_and_its_answer():
    assert stores(Types([lambda: Fill]), [Fill(), Form()])
    assert write(Fill(), Types([lambda: Fill]))["type"] == "fill"


@pytest.mark.parametrize("root", [BaseModel, Request, Request[Form], Any, object])
def test_a_bare_base_class_declares_no_subclass(root):
    assert not stores(Types(allow=[root]), Order())
    assert not stores(Types(allow=[root]), Fill())


def test_the_context_parameter_declares_nothing():
    async def body(ctx):
        pass

    body.__annotations__["ctx"] = types.GenericAlias(Context, Order)
    assert not stores(Types([body]), Order())


def test_a_refusal_says_how_to_allow_the_class():
    with pytest.raises(NotStorable, match=r"value\[0\] is of type Order.*allow=\[Order\]"):
        write([Order()], Types())


def test_a_class_that_the_code_only_mentions_is_stored_once_it_has_been_met():
    def code():
        return Form

    live, restarted = Types([code]), Types([code])
    assert not stores(live, Form())
    answer = write(Form(), live, hint=Form)
    assert stores(live, Form())
    assert decode(answer, restarted, TRANSCRIPT) == Form()
    assert stores(restarted, Form())


def test_a_class_that_only_a_hint_names_is_stored_only_with_that_hint():
    allowed = Types()
    stored = write(Form(), allowed, hint=Form)
    assert not stores(allowed, Form())
    with pytest.raises(CheckpointUnreadable, match="'Form'"):
        decode(stored, allowed, TRANSCRIPT)


def test_a_subclass_defined_later_is_declared():
    allowed = Types(allow=[Animal])
    assert stores(allowed, Dog(name="a"))

    class Latecomer(Animal):
        pass

    assert stores(allowed, Latecomer(name="a"))


def test_a_subclass_that_only_running_a_step_creates_is_refused():
    def step() -> Animal:
        class Fleeting(Animal):
            pass

        return Fleeting(name="a")

    assert not stores(Types([step]), step())


def test_a_slotted_subclass_does_not_clash_with_its_own_first_draft():
    @dataclass
    class Shape:
        pass

    @dataclass(slots=True)
    class Circle(Shape):
        radius: int

    assert stores(Types(allow=[Shape]), Circle(1))


def test_a_generic_model_needs_its_arguments_declared_and_names_no_module():
    value = Page[list[Order]](items=[])
    assert not stores(Types(allow=[Page]), value)
    assert stores(Types(allow=[Page, Order]), value)
    assert write(value, Types(allow=[type(value)]))["type"] == "Page[list[Order]]"


def test_two_classes_with_one_name_are_refused_until_one_is_renamed():
    other = create_model("Order", __module__="shop")
    for allowed, hint in (Types(allow=[Order, other]), None), (Types(allow=[Order]), other):
        with pytest.raises(NotStorable, match=r"shop\.Order and .*allowlist\.Order"):
            write(other(), allowed, hint)
    assert stores(Types([look_up], allow={"shop": other}), [Order(), other()])


def test_a_renamed_class_reads_what_its_old_name_wrote():
    stored = write(Order(id=2), Types(allow=[Order]))
    purchase = create_model("Purchase", id=(int, 1))
    assert decode(stored, Types(allow={"Order": purchase}), TRANSCRIPT, purchase) == purchase(id=2)


def test_a_stale_subclass_does_not_clash_with_the_one_that_the_code_means():
    def define():
        class Cat(Animal):
            pass

        def step() -> Animal:
            return Cat(name="a")

        return step

    stale, current = define(), define()
    assert stores(Types([current]), current())
    assert not stores(Types([current]), stale())


def test_names_are_scoped_to_the_definition():
    other = create_model("Order", __module__="shop")
    child = Types(allow=[other])
    parent = Types(allow=[Order, Form], parts=lambda: [child])
    assert stores(parent, Order())
    assert stores(child.within(parent), [other(), Form()])
    assert not stores(child.within(parent), Order())


def test_a_workflow_that_the_code_mentions_is_a_part():
    @workflow
    async def child(ctx: Context, count: int) -> Order:
        return await ctx.call(parent, count)

    @workflow
    async def parent(ctx: Context, count: int):
        return await ctx.call(child, count)

    assert stores(Types([lambda: parent]), Order())


def test_recursion_makes_no_new_allowlists():
    one, two = Types(allow=[Order]), Types(allow=[Form])
    chain = [one]
    for depth in range(1000):
        chain.append((one if depth % 3 else two).within(chain[-1]))
    assert len(set(chain)) <= 4
    assert stores(chain[-1], [Order(), Form()])


def test_a_quoted_local_class_is_found_in_another_closure():
    @dataclass
    class Local:
        pass

    def make():
        return Local()

    def step() -> Local:
        return make()

    assert stores(Types([step]), Local())


def test_annotations_resolve_one_at_a_time_for_any_callable():
    def step(a: Annotated[int, "m"], b: OnlyForMypy, c: Optional["Order"]) -> None:  # noqa: UP037, UP045
        pass

    class Callable:
        def __call__(self) -> Order: ...

    expected = {"a": Annotated[int, "m"], "b": Any, "c": Order | None, "return": type(None)}
    for each in step, functools.partial(step, 1), functools.wraps(step)(lambda: None):
        assert annotations_of(each) == expected
    for each in Callable(), Callable().__call__, Order, cached:
        assert annotations_of(each) == {"return": Order}
    assert annotations_of(len) == {}


def test_an_annotation_resolves_once_its_class_is_defined():
    scope: dict[str, Any] = {}
    exec("def step() -> 'Later': ...", scope)
    assert annotations_of(scope["step"]) == {"return": Any}
    scope["Later"] = Order
    assert annotations_of(scope["step"]) == {"return": Order}


def test_reading_annotations_keeps_no_function_alive():
    def step() -> Order: ...

    annotations_of(step)
    alive = weakref.ref(step)
    del step
    gc.collect()
    assert alive() is None


APP = """
import enum, pydantic, sys, typing
from rejoinder.engine import Transcript
from rejoinder.engine.codec import *
T = typing.TypeVar("T")
class Size(enum.Enum):
    S, M, L = "sml"
class Pet(pydantic.BaseModel):
    sizes: set[Size | str] = set()
class Cat(Pet): pass
class Crate(pydantic.BaseModel, typing.Generic[T]):
    item: T
def step() -> Crate | Pet:
    return Crate[Pet](item=Cat(sizes={*Size, "a", "b", "c"}))
def late() -> Pet:
    import codec_plugin
    return codec_plugin.Bird()
types = Types([step, late])
if __name__ == "__main__":
    value = decode(unseal(sys.stdin.buffer.read()), types, Transcript())
    assert value == step() and type(value) is type(step())
    print(fingerprint([value], types, Transcript()), schema_fingerprint(set[Size | str]))
    print(seal(encode(value, types, Transcript(), where="it")))
"""


@pytest.fixture
def app(tmp_path, monkeypatch):
    (tmp_path / "codec_app.py").write_text(APP)
    (tmp_path / "codec_plugin.py").write_text("import codec_app\nclass Bird(codec_app.Pet): pass")
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("codec_app")
    for name in "codec_app", "codec_plugin":
        sys.modules.pop(name, None)


@pytest.mark.parametrize("hash_seed", ["1", "2"])
def test_a_new_process_reads_and_fingerprints_alike_before_any_step_has_run(app, hash_seed):
    stored = app.seal(write(app.step(), app.types))
    other = subprocess.run(
        [sys.executable, app.__file__],
        input=stored,
        capture_output=True,
        env=os.environ | {"PYTHONHASHSEED": hash_seed},
    )
    value = app.fingerprint([app.step()], app.types, TRANSCRIPT)
    schema = app.schema_fingerprint(set[app.Size | str])
    assert other.stdout.decode().splitlines() == [f"{value} {schema}", str(stored)], other.stderr


def test_a_subclass_that_only_a_step_imports_is_refused(app):
    assert not stores(app.types, app.late())


def test_a_reloaded_module_leaves_no_clash(app):
    stale = app.step()
    importlib.reload(app)
    assert stores(app.types, app.step())
    assert not stores(app.types, stale)
