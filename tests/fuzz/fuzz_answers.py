"""The answer parser. The first byte picks the type asked for; the rest is what the client sent."""

import json

import atheris

from tests.fuzz.driver import fuzz

with atheris.instrument_imports(include=["rejoinder.engine.answers"]):
    from rejoinder.engine.answers import Typed
    from tests.fuzz.subjects import ANSWER_TYPES, check_answer

TEXTS = [
    *("Yes", " no ", "42 ", "-1.5e3", "1,234", "03/04/2026", "2026-03-04T10:00+01:00", "PT1H"),
    *("dark blue", "null", '[1,"a"]', '{"x":1.5,"y":2}', '{"name":"a","Count":1}'),
    '{"day":"2026-03-04","guests":2,"colour":"red","price":"1.10","notes":"Hi"}',
    '{"items":[{"day":"4 March 2026","guests":1}],"approved":true,"review":[]}',
    '[{"role":"user","contents":[{"type":"text","text":"Tuesday"},{"type":"uri","uri":"u"}]}]',
    '[{"type":"input_text","text":"a"},{"type":"input_image","image_url":"u"}]',
    '{"role":"user","content":[{"type":"input_file","file_data":"d","filename":"f"}]}',
]


def check(data: bytes) -> None:
    if not data:
        return
    annotation = ANSWER_TYPES[data[0] % len(ANSWER_TYPES)]
    text = data[1:].decode(errors="surrogateescape")
    check_answer(Typed(text), annotation)
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return
    check_answer(Typed(value), annotation)


if __name__ == "__main__":
    fuzz(check, [bytes([n]) + text.encode() for n in range(len(ANSWER_TYPES)) for text in TEXTS])
