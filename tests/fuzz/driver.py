"""Starts libFuzzer on a corpus of valid samples, with their words as its dictionary."""

import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import atheris


def fuzz(check: Callable[[bytes], None], samples: list[bytes]) -> None:
    if any(Path(argument).is_file() for argument in sys.argv[1:]):  # Replay a saved failure.
        atheris.Setup(sys.argv, check)
        atheris.Fuzz()
    with tempfile.TemporaryDirectory() as folder:
        corpus, words = Path(folder, "corpus"), Path(folder, "words")
        corpus.mkdir()
        for number, sample in enumerate(samples):
            (corpus / str(number)).write_bytes(sample)
        found = {word for sample in samples for word in re.findall(rb'"[\w$]+"|\w+', sample)}
        found = {word[:60] for word in found} | {b"null", b"[]", b"{}", b"\\ud800", b"1e999"}
        words.write_text(
            "".join('"\\x' + word.hex(" ").replace(" ", "\\x") + '"\n' for word in found)
        )
        options = [f"-dict={words}", f"-artifact_prefix={tempfile.gettempdir()}/", "-timeout=20"]
        atheris.Setup([sys.argv[0], str(corpus), *options, *sys.argv[1:]], check)
        atheris.Fuzz()
