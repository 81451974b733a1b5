"""Coverage-guided fuzzers, run by hand: `python -m tests.fuzz.fuzz_codec -max_total_time=600`.

They need `pip install atheris`. The properties that they check are in `subjects`, and the seeded
property tests check the same ones.
"""
