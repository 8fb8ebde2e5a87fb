"""The record of every run, in SQLite, and the folder that holds each run's files."""

import fcntl
import logging
import shutil
import sqlite3
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from manyclass_core.errors import InputError, ServerError, TrainingError, UnknownRunError
from manyclass_core.io.replacing import sync_folder
from manyclass_core.io.tensor_file import load_tensors
from manyclass_core.status import (
    Communication,
    RoundRecord,
    RunEvent,
    RunState,
    RunStatus,
    from_json,
    to_json,
)

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
_SCHEMA = f"""
BEGIN;
CREATE TABLE runs (id TEXT UNIQUE, ended INTEGER, status TEXT, request BLOB);
CREATE TABLE rounds (
    run TEXT REFERENCES runs (id) ON DELETE CASCADE, round INTEGER, record TEXT,
    PRIMARY KEY (run, round)
);
CREATE TABLE events (run TEXT REFERENCES runs (id) ON DELETE CASCADE, event TEXT);
CREATE INDEX events_of_run ON events (run);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class Store:
    """Runs that have not ended are also held in memory, where they change between writes."""

    def __init__(self, state: Path, durable: bool) -> None:
        self._durable = durable
        self._runs = state / "runs"
        self.scratch = state / "scratch"  # uploads under way and spooled updates
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lock_file = (state / "lock").open("w")
        try:
            fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock_file.close()
            raise ServerError(f"another server is using the state folder {state}") from None
        self._lock = threading.Condition()
        self._runs.mkdir(mode=0o700, exist_ok=True)
        try:
            self._database = self._open(state / "runs.sqlite" if durable else ":memory:")
            unended = self._read("SELECT status FROM runs WHERE NOT ended ORDER BY rowid")
        except sqlite3.Error as error:
            self._lock_file.close()
            raise ServerError(f"cannot use {state / 'runs.sqlite'}: {error}") from error
        statuses = [from_json(RunStatus, text) for text in unended]
        self._live = {run.id: replace(run, state="queued", reason="") for run in statuses}
        shutil.rmtree(self.scratch, ignore_errors=True)
        self.scratch.mkdir(mode=0o700, exist_ok=True)

    def close(self) -> None:
        with self._lock:
            self._database.close()
        self._lock_file.close()

    def folder(self, run: str) -> Path:
        return self._runs / run

    def model_file(self, run: str) -> Path:
        status = self.run(run)
        if not status.has_model:
            if not status.ended:
                now = status.reason or status.state
                raise TrainingError(f"run {run} has no model until it ends or is cancelled: {now}")
            raise TrainingError(f"run {run} has no model: {status.reason}")
        path = self.folder(run) / "model.safetensors"
        try:
            load_tensors(path)  # or a damaged file could replace somebody's good one
        except InputError as error:
            raise TrainingError(f"the model of run {run} is damaged: {error}") from error
        return path

    def run(self, run: str) -> RunStatus:
        with self._lock:
            if run in self._live:
                return self._live[run]
            for text in self._read("SELECT status FROM runs WHERE id = ?", run):
                return from_json(RunStatus, text)
        raise UnknownRunError(f"there is no run {run!r}")

    def runs(self, limit: int = -1, offset: int = 0) -> list[RunStatus]:
        """Newest first."""
        query = "SELECT status FROM runs ORDER BY rowid DESC LIMIT ? OFFSET ?"
        with self._lock:
            texts, live = self._read(query, limit, offset), dict(self._live)
        saved = (from_json(RunStatus, text) for text in texts)
        return [live.get(status.id, status) for status in saved]

    def unended(self) -> list[RunStatus]:
        """Oldest first."""
        with self._lock:
            return [status for status in self._live.values() if not status.ended]

    def request(self, run: str) -> bytes:
        return bytes(self._read("SELECT request FROM runs WHERE id = ?", run)[0])

    def rounds(self, run: str, after: int = 0, limit: int = -1) -> list[RoundRecord]:
        return [from_json(RoundRecord, text) for text in self.round_texts(run, after, limit)]

    def round_texts(self, run: str, after: int = 0, limit: int = -1) -> list[str]:
        """As JSON, for passing on a long run's rounds without parsing them."""
        self.run(run)
        query = "SELECT record FROM rounds WHERE run = ? AND round > ? ORDER BY round LIMIT ?"
        return self._read(query, run, after, limit)

    def events(self, run: str, limit: int = -1, offset: int = 0) -> list[RunEvent]:
        self.run(run)
        query = "SELECT event FROM events WHERE run = ? ORDER BY rowid LIMIT ? OFFSET ?"
        return [from_json(RunEvent, text) for text in self._read(query, run, limit, offset)]

    def wait_for_end(self, run: str, seconds: float) -> RunStatus:
        """The run as soon as it ends, or as it stands after this long."""
        with self._lock:
            self._lock.wait_for(lambda: self.run(run).ended, seconds)
            return self.run(run)

    def add(self, status: RunStatus, request: bytes, files: Path) -> None:
        """Record a new run, which takes over the folder of `files`, whose files are on disk."""
        folder = files.rename(self.folder(status.id))
        if self._durable:  # Every name on the way to them must be too, before a record says so.
            for step in (folder, self._runs, self._runs.parent):
                sync_folder(step)
        with self._lock:
            row = status.id, False, to_json(status), request
            if not self._write("INSERT INTO runs VALUES (?, ?, ?, ?)", *row, sync=True):
                shutil.rmtree(folder)
                raise ServerError("cannot record the run; is the server's disk full?")
            self._live[status.id] = status

    def update(self, run: str, **changes: Any) -> None:
        with self._lock:
            self._live[run] = replace(self._live[run], **changes)

    def explain(self, run: str, state: RunState, reason: str) -> None:
        """Say where a run stands, unless it has ended meanwhile."""
        with self._lock:
            status = self._live.get(run)
            if status and not status.ended and (status.state, status.reason) != (state, reason):
                self.update(run, state=state, reason=reason)

    def count(self, run: str, traffic: Communication) -> None:
        with self._lock:
            if run in self._live:  # A stale transfer may outlast its run.
                self.update(run, communication=self._live[run].communication + traffic)

    def add_round(self, run: str, record: RoundRecord) -> None:
        """A round that is repeated after a restart replaces its first record."""
        row = run, record.round, to_json(record)
        self._write("INSERT OR REPLACE INTO rounds VALUES (?, ?, ?)", *row)
        if self._durable:  # Until the run ends, only a restart reads this.
            self._write("UPDATE runs SET status = ? WHERE id = ?", to_json(self.run(run)), run)

    def add_event(self, run: str, text: str, fault: bool = True) -> None:
        event = RunEvent(time.time(), self.run(run).round, text, fault)
        self._write("INSERT INTO events VALUES (?, ?)", run, to_json(event))

    def end(self, run: str, spent: list[Path], **changes: Any) -> None:
        """Record the end, and only then let go of the folders that a resumed run would need.

        The model must be on disk by now. A power failure then leaves either it or the checkpoint.
        """
        with self._lock:
            self.update(run, **changes)
            self._lock.notify_all()
            query = "UPDATE runs SET ended = 1, status = ? WHERE id = ?"
            if self._write(query, to_json(self._live[run]), run, sync=True):
                del self._live[run]
                for folder in spent:
                    with suppress(OSError):  # Not every run has each of them.
                        folder.rename(self.scratch / f"{run}-{folder.name}")
        for folder in spent:
            shutil.rmtree(self.scratch / f"{run}-{folder.name}", ignore_errors=True)

    def delete(self, run: str) -> None:
        if not (status := self.run(run)).ended:
            raise InputError(f"run {run} is {status.state}; cancel it first")
        # The files go first, which makes room for the record's removal on a full disk.
        shutil.rmtree(self.folder(run), ignore_errors=True)
        with self._lock:
            self._live.pop(run, None)
            if not self._write("DELETE FROM runs WHERE id = ?", run, sync=True):
                raise ServerError(f"cannot delete the record of run {run}")

    def _open(self, path: Path | str) -> sqlite3.Connection:
        database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version == 0 and any(self._runs.iterdir()):
            raise sqlite3.DatabaseError(f"it is missing or empty, though {self._runs} holds runs")
        if version > FORMAT_VERSION:
            raise sqlite3.DatabaseError("a later release wrote it; upgrade manyclass")
        database.executescript("PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON;")
        if version == 0:
            database.executescript(_SCHEMA)
        return database

    def _read(self, query: str, *values: object) -> list[Any]:
        with self._lock:
            return [value for (value,) in self._database.execute(query, values)]

    def _write(self, query: str, *values: object, sync: bool = False) -> bool:
        """Whether it was written. Training need not stop for want of a line of history."""
        with self._lock:
            try:
                self._database.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
                self._database.execute(query, values)
            except sqlite3.Error as error:
                log.error("cannot write the run records: %s", error)
                return False
        return True
