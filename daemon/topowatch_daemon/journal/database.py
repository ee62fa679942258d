"""The journal's SQLite file: its format, its lock, and what to say when it cannot be used."""

import fcntl
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from topowatch.errors import InputError

FORMAT = 2
FILE = "journal.db"
_NOT_THE_FILE = ("FULL", "IOERR", "CANTOPEN", "READONLY", "BUSY")  # SQLite's errors
_APPLICATION = 0x54505754
# SQLite checks its own structure only, so each payload has a CRC-32.
_SCHEMA = f"""
PRAGMA page_size = 8192;
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = 1;
CREATE TABLE checkpoints (id INTEGER PRIMARY KEY, parts INTEGER, crc INTEGER, head BLOB);
CREATE TABLE parts (checkpoint INTEGER, part INTEGER, crc INTEGER, data BLOB, PRIMARY KEY (checkpoint, part));
CREATE TABLE inputs (last INTEGER PRIMARY KEY, clock REAL, epoch REAL, crc INTEGER, messages BLOB);
CREATE TABLE marks (after INTEGER, clock REAL, asked TEXT);
CREATE TABLE ledger (after INTEGER, crc INTEGER, data BLOB);
CREATE TABLE events (number INTEGER PRIMARY KEY, published INTEGER, crc INTEGER, event TEXT);
CREATE INDEX unpublished ON events (number) WHERE NOT published;
PRAGMA journal_mode = WAL;
"""
# What leads from each format to the next. A new journal takes the same steps.
_MIGRATIONS = {
    1: """
    CREATE TABLE excerpts (
        after INTEGER PRIMARY KEY, start REAL, until REAL, important INTEGER, crc INTEGER, data BLOB
    )""",
}
# On macOS, only fullfsync makes a commit reach the disk.
_WRITING = """
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;
PRAGMA secure_delete = OFF;
PRAGMA journal_size_limit = 33554432;
"""


class Damaged(Exception):
    pass


@contextmanager
def explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except (Damaged, sqlite3.Error, OSError) as error:
        name = getattr(error, "sqlite_errorname", "")
        if isinstance(error, OSError) or name.removeprefix("SQLITE_").startswith(_NOT_THE_FILE):
            raise InputError(
                f"{folder / FILE} cannot be used ({getattr(error, 'strerror', None) or error}); if the disk "
                "is full, free some space, or else check who may write there. What it holds is intact"
            ) from None
        raise InputError(
            f"{folder / FILE} is damaged ({error}), and has been left as it is; restore the folder from a "
            "backup, or move it aside to start afresh"
        ) from None


def claim(folder: Path) -> int:
    """Make the folder if need be, and lock it until the descriptor that is returned is closed."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise InputError(
            f"{folder} is in use by another daemon; stop that one, or give another --name or --state-dir"
        ) from None
    return descriptor


def create(folder: Path, descriptor: int) -> None:
    """The file appears whole or not at all, so an empty one is damage."""
    log, draft = folder / f"{FILE}-wal", folder / f"{FILE}.new"
    if log.exists() and log.stat().st_size:
        raise Damaged(f"it is missing, but {log.name} is there")
    for stale in folder.glob(f"{draft.name}*"):
        stale.unlink()
    draft.touch(mode=0o600)
    with closing(sqlite3.connect(draft)) as connection:
        connection.executescript(_SCHEMA)
    draft.rename(folder / FILE)
    os.fsync(descriptor)


def connect(folder: Path, *, writing: bool) -> sqlite3.Connection:
    path = (folder / FILE).absolute()
    if not path.stat().st_size:  # SQLite would take it for new, and delete its log
        raise Damaged("it is empty")
    uri = f"{path.as_uri()}?mode={'rw' if writing else 'ro'}"
    connection = sqlite3.connect(uri, uri=True, check_same_thread=False)
    if connection.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION:
        raise Damaged("it is not a topowatch journal")
    if (version := connection.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
        raise InputError(
            f"{path} has format version {version}, from a newer topowatch, and this one reads {FORMAT}; "
            "upgrade, or give another --state-dir"
        )
    if writing:
        connection.executescript(_WRITING)
        for old in range(version, FORMAT):
            connection.executescript(f"BEGIN; {_MIGRATIONS[old]}; PRAGMA user_version = {old + 1}; COMMIT")
    return connection
