"""What the journal holds, and how it is written and read. Inputs are numbered from 1, across restarts."""

import math
import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32

import msgspec

from topowatch.events import Event
from topowatch.frames import Frames
from topowatch.tracking.packing import pack, unpack
from topowatch_daemon.journal import database, excerpts
from topowatch_daemon.journal.attempts import Attempts
from topowatch_daemon.journal.database import Damaged
from topowatch_daemon.mqtt.messages import Message

KEPT_EVENTS = 200_000
EXCERPT_BYTES = 256 * 2**20
_WITNESS = "last-event"  # a file with the number of the newest event
_PART_BYTES = 4 * 2**20
_MESSAGES = msgspec.msgpack.Decoder(list[Message])


class Batch(NamedTuple):
    last: int  # the number of its last message
    epoch: float  # the Unix time at which the journal's clock would have read 0
    messages: list[Message]

    def after(self, position: int) -> Iterator[tuple[int, Message]]:
        """Its messages past this number, with theirs."""
        first = self.last - len(self.messages) + 1
        return enumerate(self.messages[max(position + 1 - first, 0) :], max(position + 1, first))


class Mark(NamedTuple):
    """Something besides the input that a replay needs: a tick that had an effect, or requests that left."""

    after: int
    clock: float
    asked: list[str] | None = None  # None for a tick


class Journal:
    """It is only read until `begin_writing`, so a start that is refused changes nothing. Thread-safe."""

    def __init__(self, folder: Path, *, owner: bool = True) -> None:
        """Any but the `owner` gets a view of the journal as it is now, even if a daemon is writing it."""
        self.folder, self._lock = folder, threading.RLock()
        self.attempts = Attempts(folder if owner else None)
        with database.explained(folder):
            self._claim = database.claim(folder) if owner else None
            if self._claim is not None and not (folder / database.FILE).exists():
                database.create(folder, self._claim)
            self._connection = database.connect(folder, writing=False)
            self._connection.execute("BEGIN")
            self._check()
            last, clock, size = self._one("SELECT max(last), max(clock), sum(length(messages)) FROM inputs")
            self.head: dict[str, Any] | None = None  # of the checkpoint
            for crc, head in self._connection.execute("SELECT crc, head FROM checkpoints"):
                self.head = unpack(_verified(crc, head))
            if last and not self.head:
                raise Damaged("its checkpoint is missing")
            position, saved_clock = (self.head["position"], self.head["clock"]) if self.head else (0, 0.0)
            self.last_input: int = max(last or 0, position)
            self.clock: float = max(clock or 0.0, saved_clock, *(mark.clock for mark in self.marks()))
            self.input_bytes: int = size or 0

    def begin_writing(self) -> None:
        with self._lock, database.explained(self.folder):
            self._connection.close()
            self._connection = database.connect(self.folder, writing=True)
        if self.head:
            with self._transaction() as connection:  # the replay copies these again
                connection.execute("DELETE FROM excerpts WHERE after > ?", (self.head["position"],))

    def close(self) -> None:
        with self._lock:
            self._connection.close()
            self.attempts.close()
            if self._claim is not None:
                os.close(self._claim)

    def back_up(self) -> Path:
        """A copy beside the journal, in place of any earlier one."""
        copy = self.folder / f"{database.FILE}.failed"
        with self._lock, database.explained(self.folder):
            copy.touch(mode=0o600)
            with closing(sqlite3.connect(copy)) as target:
                self._connection.backup(target)
        return copy

    def append(self, batch: Batch) -> None:
        data = msgspec.msgpack.encode(batch.messages)
        row = batch.last, batch.messages[-1].arrived, batch.epoch, crc32(data), data
        with self._transaction() as connection:
            connection.execute("INSERT INTO inputs VALUES (?, ?, ?, ?, ?)", row)

    def record(self, after: int, marks: Sequence[Mark], events: Sequence[Event], ledger: Any) -> None:
        """What the input up to number `after` has led to."""
        data, texts = pack(ledger), [msgspec.json.encode(event) for event in events]
        with self._transaction() as connection:
            for after_input, clock, asked in marks:
                nodes = None if asked is None else msgspec.json.encode(asked).decode()
                connection.execute("INSERT INTO marks VALUES (?, ?, ?)", (after_input, clock, nodes))
            connection.executemany(
                "INSERT INTO events VALUES (?, 0, ?, ?)",
                [(number_of(e), crc32(text), text.decode()) for e, text in zip(events, texts, strict=True)],
            )
            connection.execute("DELETE FROM ledger")
            connection.execute("INSERT INTO ledger VALUES (?, ?, ?)", (after, crc32(data), data))
        if events:
            with database.explained(self.folder):
                (self.folder / _WITNESS).write_text(f"{number_of(events[-1])}\n")

    def confirm(self, numbers: Sequence[int]) -> None:
        """The broker has these events."""
        with self._transaction() as connection:
            connection.executemany("UPDATE events SET published = 1 WHERE number = ?", zip(numbers))

    def save(self, head: dict[str, Any], checkpoint: bytes) -> None:
        """Replace the checkpoint, and let go of the input up to `head["position"]`.

        It is written in parts, so that input is not held up, and counts only once the last is in.
        """
        with self._transaction() as connection:
            number = (self._one("SELECT max(id) FROM checkpoints")[0] or 0) + 1
            connection.execute("DELETE FROM parts WHERE checkpoint = ?", (number,))
        starts = range(0, len(checkpoint), _PART_BYTES)
        for part, start in enumerate(starts):
            data = memoryview(checkpoint)[start : start + _PART_BYTES]
            with self._transaction() as connection:
                connection.execute("INSERT INTO parts VALUES (?, ?, ?, ?)", (number, part, crc32(data), data))
        packed = pack(head)
        with self._transaction() as connection:
            for table in ("checkpoints", "marks", "ledger"):
                connection.execute(f"DELETE FROM {table}")
            connection.execute(
                "INSERT INTO checkpoints VALUES (?, ?, ?, ?)", (number, len(starts), crc32(packed), packed)
            )
            connection.execute("DELETE FROM parts WHERE checkpoint < ?", (number,))
            connection.execute("DELETE FROM inputs WHERE last <= ?", (head["position"],))
            connection.execute(
                "DELETE FROM events WHERE number <= (SELECT max(number) FROM events) - ?", (KEPT_EVENTS,)
            )
        self.head = unpack(packed)

    def add_excerpt(self, position: int, blocks: list[Frames], important: bool) -> None:
        """Past the limit, the oldest are let go, and those that are not `important` first."""
        data, t = excerpts.packed(blocks), [time for block in blocks for time in block.t.tolist()]
        with self._transaction() as connection:
            row = position, min(t), max(t), important, crc32(data), data
            connection.execute("INSERT INTO excerpts VALUES (?, ?, ?, ?, ?, ?)", row)
            while self._one("SELECT total(length(data)) FROM excerpts")[0] > EXCERPT_BYTES:
                oldest = "SELECT rowid FROM excerpts ORDER BY important, after LIMIT 1"
                connection.execute(f"DELETE FROM excerpts WHERE rowid = ({oldest})")

    def excerpts(self, start: float = -math.inf, until: float = math.inf) -> list[Frames]:
        """Those that touch these times, oldest first. A damaged one is no reason to refuse the rest."""
        query = "SELECT crc, data FROM excerpts WHERE until >= ? AND start <= ? ORDER BY after"
        with self._transaction() as connection:
            if self._one("PRAGMA user_version")[0] < 2:
                return []
            rows = connection.execute(query, (start, until)).fetchall()
        return [block for crc, data in rows if crc32(data) == crc for block in excerpts.unpacked(data)]

    def checkpoint(self) -> bytearray:
        with self._transaction() as connection:
            number, count = self._one("SELECT id, parts FROM checkpoints")
            whole = bytearray()
            for part in range(count):
                query = "SELECT crc, data FROM parts WHERE checkpoint = ? AND part = ?"
                whole += _verified(*connection.execute(query, (number, part)).fetchone() or (None, None))
            return whole

    def batches(self, position: int, until: int) -> Iterator[Batch]:
        """Those that hold the inputs past `position`, up to `until`."""
        query = "SELECT last, epoch, crc, messages FROM inputs WHERE last > ? ORDER BY last LIMIT 1"
        while position < until:
            with self._transaction():
                last, epoch, crc, data = self._one(query, position) or (0, 0.0, None, None)
                messages = _MESSAGES.decode(_verified(crc, data))
                if last - len(messages) > position:
                    raise Damaged("some of its input is missing")
            position = last
            yield Batch(last, epoch, messages)

    def marks(self) -> list[Mark]:
        with self._transaction() as connection:
            rows = connection.execute("SELECT after, clock, asked FROM marks ORDER BY rowid").fetchall()
        return [Mark(after, clock, asked and msgspec.json.decode(asked)) for after, clock, asked in rows]

    def ledger(self) -> tuple[int, Any] | None:
        """The last that was recorded since the checkpoint, and after which input."""
        with self._transaction():
            row = self._one("SELECT after, crc, data FROM ledger")
            return (row[0], unpack(_verified(*row[1:]))) if row else None

    def events(self, newest: int = -1, *, unpublished: bool = False) -> list[Event]:
        """Oldest first."""
        where = "WHERE NOT published" if unpublished else ""
        query = f"SELECT crc, CAST(event AS BLOB) FROM events {where} ORDER BY number DESC LIMIT ?"
        with self._transaction() as connection:
            rows = connection.execute(query, (newest,)).fetchall()
            return [msgspec.json.decode(_verified(*row)) for row in reversed(rows)]

    def _check(self) -> None:
        if (verdict := self._one("PRAGMA quick_check(1)")[0]) != "ok":
            raise Damaged(verdict.splitlines()[-1])
        for table, column in (("inputs", "messages"), ("ledger", "data"), ("events", "CAST(event AS BLOB)")):
            for row in self._connection.execute(f"SELECT crc, {column} FROM {table}"):
                _verified(*row)
        # SQLite takes a log that was cut short for one that ends there.
        if self._claim is not None and (witness := self.folder / _WITNESS).exists():
            said = witness.read_text(errors="replace").strip()
            if said.isdecimal() and int(said) > (self._one("SELECT max(number) FROM events")[0] or 0):
                raise Damaged(f"its newest events are lost; delete {_WITNESS} to go on without them")

    def _one(self, query: str, *parameters: Any) -> Any:
        return self._connection.execute(query, parameters).fetchone()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, database.explained(self.folder):
            if self._connection.in_transaction:  # the reader's one view
                yield self._connection
                return
            with self._connection:
                yield self._connection


def number_of(event: Event) -> int:
    return int(event["id"][1:])


def _verified(crc: int | None, data: Any) -> bytes:
    if not isinstance(data, bytes) or crc32(data) != crc:
        raise Damaged("a record is missing, or fails its checksum")
    return data
