"""Coverage-guided fuzzing of the request parser. It needs `pip install atheris`.

python -m tests.fuzz.fuzz_request -max_total_time=600
"""

import contextlib
import json
import random
import sys
import tempfile
import zlib
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["rejoinder.server.http", "rejoinder.server.wires"]):
    from rejoinder.server.errors import ApiError
    from rejoinder.server.http.body import parse_json

from tests.server.samples import ITEMS, REQUESTS, check_any_body, places

MAX_DEPTH = 4


def depth(value):
    return 1 + max(map(depth, value), default=0) if isinstance(value, list) else 0


def agrees_with_the_standard_library(body):
    try:
        expected = json.loads(body)
        json.dumps(expected, allow_nan=False, ensure_ascii=False).encode()
        # As lists, so that the value of a repeated key counts too.
        nesting = depth(json.loads(body, object_pairs_hook=lambda pairs: [v for _, v in pairs]))
    except (ValueError, RecursionError):
        return
    try:
        value = parse_json(body, max_depth=MAX_DEPTH)
    except ApiError as error:
        assert nesting > MAX_DEPTH or not isinstance(expected, dict) or "finite" in error.message
    else:
        assert nesting <= MAX_DEPTH
        assert value == expected


def one_input(body):
    agrees_with_the_standard_library(body)
    # The strict validator is a hundred times slower than the parser, so it sees a sample.
    check_any_body(body, strictly=zlib.crc32(body) % 16 == 0)


PIECES = [container[key] for container, key in places(REQUESTS)] + [None, -1, 2**70, "", [], {}]


def mutate(body, max_size, seed):
    """Half the time, graft one JSON value onto another: flipped bytes seldom leave valid JSON."""
    pick = random.Random(seed).choice
    if seed % 2:
        with contextlib.suppress(ValueError, IndexError, RecursionError):
            request = json.loads(body)
            container, key = pick(list(places(request)))
            container[key] = pick(PIECES)
            return json.dumps(request).encode()[:max_size]
    return atheris.Mutate(body, max_size)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus:
        for number, request in enumerate([*REQUESTS, *({"input": [item]} for item in ITEMS)]):
            for encoding in ("utf-8", "utf-16"):
                Path(corpus, f"{number}.{encoding}").write_text(json.dumps(request), encoding)
        atheris.Setup([*sys.argv, corpus], one_input, custom_mutator=mutate)
        atheris.Fuzz()
