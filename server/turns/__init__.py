"""The life of a turn: locate its checkpoint, admit it, run it under a lease, and follow it."""
