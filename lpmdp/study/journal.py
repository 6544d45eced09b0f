"""The record of a study: each ask, tell and cancel in order, in memory or in a SQLite file.

docs/studies.md describes the file. Events are only ever added, each in one transaction.
"""

import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from time import monotonic, sleep, time
from typing import Any, Literal, NamedTuple

import numpy as np

from lpmdp._base.arrays import Floats, Ints
from lpmdp._base.errors import ModelError
from lpmdp.tables.output import check_writable
from lpmdp.tables.table import FilePath

VERSION = 1
UNASKED = -1  # the trial of a measurement that nobody asked for

_APPLICATION = int.from_bytes(b"lpmd")
_TABLES = (
    "setup (archive BLOB NOT NULL)",
    "events (number INTEGER PRIMARY KEY, kind TEXT NOT NULL, origin TEXT NOT NULL, "
    "trials BLOB NOT NULL, pairs BLOB NOT NULL, costs BLOB NOT NULL, checksum INTEGER NOT NULL)",
    "snapshot (events INTEGER NOT NULL, maker TEXT NOT NULL, archive BLOB NOT NULL)",
)
_ADD_EVENT = "INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?)"
_LONGEST_WAIT = 600.0  # seconds, for another process to finish its turn
_MAKING = 2.0  # seconds, for which a new file may be empty
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


class Event(NamedTuple):
    """One call that changed a study. Only a tell has costs."""

    kind: Literal["ask", "tell", "cancel"]
    trials: Ints
    pairs: Ints
    costs: Floats = np.zeros(0)
    origin: str = ""  # what identifies the table that its unasked measurements came in


class Snapshot(NamedTuple):
    """A run as it was after some events. It only saves the time of going through them again."""

    events: int
    maker: str  # the release and the learner, for which alone it is of use
    archive: bytes


class Journal:
    """Events in memory, for a study with no file."""

    path: Path | None = None

    def __init__(self) -> None:
        self.events: list[Event] = []

    def refresh(self, maker: str, after: int) -> Snapshot | None:
        """Bring `events` up to date. Returns this maker's snapshot if it has more than `after`."""
        return None

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Keep other processes from adding events meanwhile."""
        yield

    def add(self, event: Event, snapshot: Snapshot | None = None) -> None:
        """Record an event for good, which ends the turn."""
        self.events.append(event)


class FileJournal(Journal):
    """Events in a file that several processes share. No connection outlasts a call."""

    path: Path

    def __init__(self, path: FilePath):
        super().__init__()
        self.path = _absolute(path)
        # Another process may be making the file just now. If there is none, stat says so.
        while not (file := self.path.stat()).st_size and abs(time() - file.st_mtime) < _MAKING:
            sleep(0.02)
        self._held: sqlite3.Connection | None = None
        with self._transaction() as connection:
            (application,) = _execute(connection, "PRAGMA application_id").fetchone()
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if application != _APPLICATION:
                raise self._damaged("it does not begin as a study does")
            if version > VERSION:
                raise ModelError(
                    f"{self.path.name} is a study of version {version}, from a newer lpmdp; this "
                    f"one reads up to version {VERSION}. Upgrade lpmdp."
                )
            row = connection.execute("SELECT CAST(archive AS BLOB) FROM setup").fetchone()
        if row is None:
            raise self._damaged("it has no model")
        self.setup: bytes = row[0]
        self._checksums = [zlib.crc32(self.setup)]  # each goes on from the one before

    @classmethod
    def create(cls, path: FilePath, setup: bytes) -> "FileJournal":
        file = _absolute(path)
        try:
            file.touch(exist_ok=False)
        except FileExistsError:
            raise ModelError(
                f"{os.fspath(path)} exists already, and is left as it is. To go on with a study, "
                f"use Study.open(path); for a new one, choose another name."
            ) from None
        try:
            with closing(_connect(file)) as connection:
                _execute(connection, "BEGIN IMMEDIATE")
                connection.execute(f"PRAGMA application_id = {_APPLICATION}")
                connection.execute(f"PRAGMA user_version = {VERSION}")
                for table in _TABLES:
                    connection.execute(f"CREATE TABLE {table}")
                connection.execute("INSERT INTO setup VALUES (?)", [setup])
                opening = [0, "begin", "", b"", b"", b"", zlib.crc32(setup)]
                connection.execute(_ADD_EVENT, opening)
                _execute(connection, "COMMIT")
        except BaseException:
            file.unlink()
            raise
        return cls(file)

    def refresh(self, maker: str, after: int) -> Snapshot | None:
        known = len(self.events)
        del self._checksums[known + 1 :]  # Ctrl-C may have come between the two lists
        with self._transaction() as connection:
            # The last event that is known comes too, to show that this is still the same file.
            query = "SELECT * FROM events WHERE number >= ? ORDER BY number"
            rows = _execute(connection, query, known).fetchall()
            query = "SELECT * FROM snapshot WHERE maker = ? AND events > ?"
            snapshot = connection.execute(query, [maker, after]).fetchone()
        if not rows or rows.pop(0)[-1] != self._checksums[-1]:
            raise ModelError(
                f"{self.path.name} was replaced or damaged after this study began to use it. Open "
                f"it again with Study.open(path), or restore it from a copy."
            )
        for number, kind, origin, *blobs, checksum in rows:
            if checksum != _checksum(kind, origin, blobs, self._checksums[-1]):
                raise self._damaged(f"the checksum of event {number} is wrong")
            trials, pairs, costs = map(np.frombuffer, blobs, ("<i8", "<i8", "<f8"))
            self._checksums.append(checksum)
            self.events.append(Event(kind, trials, pairs, costs, origin))
        if snapshot is not None and snapshot[0] not in range(len(self.events) + 1):
            raise self._damaged("its last events are missing")
        return None if snapshot is None else Snapshot(*snapshot)

    @contextmanager
    def turn(self) -> Iterator[None]:
        check_writable(self.path)
        with self._transaction("IMMEDIATE") as self._held:
            try:
                yield
            finally:
                self._held = None

    def add(self, event: Event, snapshot: Snapshot | None = None) -> None:
        connection = self._held
        assert connection is not None
        columns = ((event.trials, "<i8"), (event.pairs, "<i8"), (event.costs, "<f8"))
        blobs = [column.astype(kind).tobytes() for column, kind in columns]
        checksum = _checksum(event.kind, event.origin, blobs, self._checksums[-1])
        row = [len(self.events) + 1, event.kind, event.origin, *blobs, checksum]
        connection.execute(_ADD_EVENT, row)
        if snapshot is not None:
            connection.execute("DELETE FROM snapshot")
            connection.execute("INSERT INTO snapshot VALUES (?, ?, ?)", snapshot)
        _execute(connection, "COMMIT")
        self._checksums.append(checksum)
        self.events.append(event)

    @contextmanager
    def _transaction(self, kind: str = "DEFERRED") -> Iterator[sqlite3.Connection]:
        """The turn's transaction, or one of its own. What is not committed is rolled back."""
        if self._held is not None:
            yield self._held
            return
        try:
            with closing(_connect(self.path)) as connection:
                _execute(connection, f"BEGIN {kind}")
                yield connection
        except sqlite3.Error as error:
            # An error with no code is Python's, about text that it cannot decode.
            if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) in _DAMAGED:
                raise self._damaged(str(error)) from None
            raise OSError(f"{self.path} could not be used ({error}); it is unchanged.") from error

    def _damaged(self, reason: str) -> ModelError:
        return ModelError(
            f"{self.path.name} is damaged, or is no study ({reason}). Restore it from a copy, or "
            f"give the file that Study(mdp, path=...) made."
        )


def _absolute(path: FilePath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ModelError(f"Expected the path of a study's file, not {type(path).__name__}.")
    return Path(path).expanduser().absolute()


def _connect(file: Path) -> sqlite3.Connection:
    """A connection that never makes a file, and whose commits reach the disk before they return."""
    connection = sqlite3.connect(f"{file.as_uri()}?mode=rw", 0.5, isolation_level=None, uri=True)
    try:
        _execute(connection, "PRAGMA synchronous = EXTRA")
    except BaseException:
        connection.close()
        raise
    return connection


def _execute(connection: sqlite3.Connection, statement: str, *values: Any) -> sqlite3.Cursor:
    """Wait for other processes in short spells, since SQLite's own wait is deaf to Ctrl-C."""
    deadline = monotonic() + _LONGEST_WAIT
    while True:
        try:
            return connection.execute(statement, values)
        except sqlite3.OperationalError as error:
            is_busy = getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_BUSY
            if not is_busy or monotonic() > deadline:
                raise


def _checksum(kind: str, origin: str, blobs: list[bytes], before: int) -> int:
    checksum = zlib.crc32(f"{kind} {origin}".encode(), before)
    for blob in blobs:
        checksum = zlib.crc32(blob if isinstance(blob, bytes) else b"?", checksum)
    return checksum
