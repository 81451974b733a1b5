"""Replicas, clients and faults in one process, decided by a seed. See docs/simulation.md."""
