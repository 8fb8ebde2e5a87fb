"""Vectors on disk, by a hash of the encoder and the input. The oldest go first."""

import os
import sqlite3
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import Self

from manyclass_core.errors import describe

MOST_BYTES = 2 << 30

_TABLE = "CREATE TABLE IF NOT EXISTS vectors (key BLOB UNIQUE NOT NULL, vector BLOB NOT NULL)"
_USED = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size"  # noqa: E501
_OLDEST = "SELECT rowid FROM vectors ORDER BY rowid LIMIT 256"


@dataclass
class VectorCache:
    """One that is full, damaged or locked is given up, since it only saves time."""

    path: Path | None
    most_bytes: int = MOST_BYTES

    @classmethod
    def of_user(cls) -> Self:
        from platformdirs import user_cache_path

        folder = os.getenv("MANYCLASS_CACHE") or user_cache_path("manyclass")
        return cls(None if folder == "off" else Path(folder, "vectors.sqlite"))

    def get(self, keys: Sequence[bytes]) -> Iterator[tuple[bytes, bytes]]:
        if self.path:
            with self._unless_broken(), self._opened(self.path) as database:
                for some in batched(keys, 500, strict=False):
                    marks = ",".join("?" * len(some))
                    query = f"SELECT key, vector FROM vectors WHERE key IN ({marks})"
                    yield from database.execute(query, some)

    def put(self, vectors: Mapping[bytes, bytes]) -> None:
        if self.path:
            with self._unless_broken(), self._opened(self.path) as database:
                database.executemany("REPLACE INTO vectors VALUES (?, ?)", vectors.items())
                while database.execute(_USED).fetchone()[0] > self.most_bytes:
                    if not database.execute(
                        f"DELETE FROM vectors WHERE rowid IN ({_OLDEST})"
                    ).rowcount:
                        break

    @staticmethod
    @contextmanager
    def _opened(path: Path) -> Iterator[sqlite3.Connection]:
        # A vector gives away much of its text or image. SQLite's journal takes the file's mode.
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.touch(0o600)
        with closing(sqlite3.connect(path)) as database, database:
            database.execute("PRAGMA page_size = 32768")  # With less, a page is a fourth empty.
            database.execute(_TABLE)
            yield database

    @contextmanager
    def _unless_broken(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            print(f"manyclass: not using {self.path}: {describe(error)}", file=sys.stderr)
            self.path = None
