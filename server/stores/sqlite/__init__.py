"""The embedded store: one SQLite file, written by one process."""

from .store import SQLiteStore

__all__ = ["SQLiteStore"]
