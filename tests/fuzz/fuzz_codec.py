"""Stored bytes, values and failures."""

from contextlib import suppress

import atheris

from tests.fuzz.driver import fuzz

with atheris.instrument_imports(
    include=["rejoinder.engine.codec", "rejoinder.engine.values.messages"]
):
    from rejoinder.engine.codec import dumps, encode, loads, record_failure, seal, unseal
    from rejoinder.engine.errors import CheckpointUnreadable
    from tests.fuzz.subjects import TRANSCRIPT, TYPES, VALUES, Animal, check_tree


def check(data: bytes) -> None:
    with suppress(CheckpointUnreadable):
        unseal(data)
    try:
        tree = loads(data)
    except CheckpointUnreadable:
        return
    check_tree(tree)


def samples() -> list[bytes]:
    errors = [KeyError("k"), OSError(2, "Missing", "a"), ExceptionGroup("g", [ValueError(1)])]
    for fail in (Animal, b"\xff".decode, lambda: compile("(", "", "eval")):
        try:
            fail()
        except (ValueError, SyntaxError) as error:
            errors.append(error)
    trees = [encode(value, TYPES, TRANSCRIPT, where="a sample") for value in VALUES]
    trees += [record_failure(error, TYPES, TRANSCRIPT) for error in errors]
    return [seal([1]), *map(dumps, trees)]


if __name__ == "__main__":
    fuzz(check, samples())
