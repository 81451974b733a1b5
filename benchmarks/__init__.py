"""Benchmarks. Each compares things measured in one run, on loopback, and checks every reply."""
