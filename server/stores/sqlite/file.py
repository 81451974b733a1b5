"""Opening the file: its format, and the lock that keeps a second process out."""

from __future__ import annotations

import os
import sqlite3
from contextlib import ExitStack, suppress
from pathlib import Path

from ..base import StoreUnavailable

_APPLICATION_ID = int.from_bytes(b"RJDR")
_FORMAT = 1
_SCHEMA = f"""
BEGIN;
CREATE TABLE records (
    id INTEGER PRIMARY KEY, tenant BLOB NOT NULL, name BLOB NOT NULL, expires REAL,
    UNIQUE (tenant, name)
);
CREATE INDEX records_by_expiry ON records (expires);
CREATE TABLE fields (
    record INTEGER NOT NULL REFERENCES records ON DELETE CASCADE,
    field BLOB NOT NULL, value BLOB NOT NULL,
    PRIMARY KEY (record, field)
);
CREATE TABLE logs (
    id INTEGER PRIMARY KEY, tenant BLOB NOT NULL, name BLOB NOT NULL, log BLOB NOT NULL,
    expires REAL NOT NULL,
    UNIQUE (tenant, name, log)
);
CREATE INDEX logs_by_expiry ON logs (expires);
CREATE TABLE entries (
    log INTEGER NOT NULL REFERENCES logs ON DELETE CASCADE,
    position INTEGER NOT NULL, data BLOB NOT NULL,
    PRIMARY KEY (log, position)
);
CREATE TABLE hints (
    name BLOB NOT NULL, member BLOB NOT NULL, score REAL NOT NULL,
    PRIMARY KEY (name, member)
) WITHOUT ROWID;
CREATE INDEX hints_by_score ON hints (name, score, member);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {_FORMAT};
COMMIT;
"""
# With no cache spill, nothing reaches the disk before COMMIT, which runs in a thread.
_WRITER_SETTINGS = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;
PRAGMA secure_delete = ON;
PRAGMA foreign_keys = ON;
PRAGMA cache_spill = OFF;
PRAGMA temp_store = MEMORY;
"""


def open_file(
    path: Path, *, readonly: bool
) -> tuple[sqlite3.Connection, sqlite3.Connection | None, ExitStack]:
    """A connection for reading, one for writing unless `readonly`, and what closes them."""
    with ExitStack() as stack:

        def connect(file: Path, mode: str, timeout: float = 1) -> sqlite3.Connection:
            connection = sqlite3.connect(
                f"{file.as_uri()}?mode={mode}",
                uri=True,
                timeout=timeout,
                isolation_level=None,
                check_same_thread=False,
            )
            stack.callback(connection.close)
            return connection

        try:
            path = path.resolve()
            if path.is_dir():
                raise StoreUnavailable(f"The store {path} is a folder; name a file in it.")
            if readonly:
                if not path.exists() or _is_blank(reader := connect(path, "ro"), path):
                    raise StoreUnavailable(f"There is no store at {path}; check the store URL.")
                return reader, None, stack.pop_all()

            with suppress(FileExistsError):
                os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
            if not os.access(path, os.W_OK):
                raise StoreUnavailable(f"The store {path} is not writable; check its permissions.")
            _is_blank(probe := connect(path, "rw"), path)  # No lock file beside a stranger's file.
            probe.close()
            _lock(connect(path.with_name(f"{path.name}-lock"), "rwc", timeout=0.25), path)
            writer = connect(path, "rw")
            writer.executescript(_WRITER_SETTINGS)
            if _is_blank(writer, path):
                writer.executescript(_SCHEMA)
            return connect(path, "ro"), writer, stack.pop_all()
        except FileNotFoundError:
            raise StoreUnavailable(
                f"Cannot create the store {path}: its folder does not exist; create that first."
            ) from None
        except (OSError, sqlite3.Error) as error:
            raise StoreUnavailable(f"Cannot open the store {path}: {error}.") from None


def _is_blank(connection: sqlite3.Connection, path: Path) -> bool:
    """Whether the file holds nothing yet. Refuses one that holds anything but a usable store."""
    foreign = StoreUnavailable(f"The file {path} is not a Rejoinder store; name another file.")
    try:
        application, version, tables = connection.execute(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_NOTADB:
            raise foreign from None
        raise
    if not (application or version or tables):
        return True
    if application != _APPLICATION_ID:
        raise foreign
    if version != _FORMAT:
        raise StoreUnavailable(
            f"The store {path} has format {version}, and this release reads format {_FORMAT}; "
            "use the release that wrote it."
        )
    return False


def _lock(lock: sqlite3.Connection, path: Path) -> None:
    # SQLite's own lock, on an empty file: it ends with the process, and no child inherits it.
    try:
        lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        raise StoreUnavailable(
            f"The store {path} is in use by another process, and SQLite serves only one; "
            "stop that process, name another file, or use Redis."
        ) from None
