"""The files that stay on a worker. Nothing outside its folder is ever named, hashed or read."""

import glob
from collections.abc import Iterator, Sequence
from functools import lru_cache
from hashlib import file_digest
from pathlib import Path, PurePath

from xxhash import xxh3_128

from manyclass_core.data.checks import without_values
from manyclass_core.data.options import ReadOptions
from manyclass_core.data.read import read_rows
from manyclass_core.data.readers.paths import expand, live, partition_keys
from manyclass_core.data.rows import Rows
from manyclass_core.errors import InputError, TrainingError
from manyclass_proto import manyclass_pb2 as pb


class DataFolder:
    def __init__(self, root: Path) -> None:
        if not root.is_dir():
            raise InputError(f"{root}: no such folder")
        self._root = root.resolve()
        self._paths: dict[str, Path] = {}

    def find(self, patterns: Sequence[str]) -> list[pb.File]:
        found = []
        for pattern in patterns:
            for path in live(self._matching(pattern)):
                digest = self._digest(path)
                self._paths[digest] = path
                name = str(path.relative_to(self._root))
                found.append(pb.File(name=name, digest=digest, pattern=pattern))
        return found

    def read(self, digests: Sequence[str], options: ReadOptions, part: tuple[int, int]) -> Rows:
        try:
            return read_rows(list(map(self._path_of, digests)), options, part)
        except InputError as error:  # The message goes to the server, and into the run.
            raise InputError(without_values(str(error))) from None

    def _path_of(self, digest: str) -> Path:
        path = self._paths[digest]
        if self._digest(path) != digest:
            raise TrainingError(f"{path.relative_to(self._root)} has changed since the run began")
        return path

    def _matching(self, pattern: str) -> Iterator[Path]:
        if PurePath(pattern).is_absolute() or ".." in PurePath(pattern).parts:
            raise InputError(f"{pattern} leaves the worker's data folder")
        exact = (self._root / pattern).exists()
        names = [pattern] if exact else glob.glob(pattern, root_dir=self._root, recursive=True)  # noqa: PTH207
        for name in sorted(names):
            path = self._inside(self._root / name)
            if path.is_file() or (path.is_dir() and any(path.iterdir())):
                yield from expand([path])

    def _inside(self, path: Path) -> Path:
        name = path.relative_to(self._root)
        # From the top down, so that a refusal names the link and nothing that lies beyond it.
        for step in (*reversed(name.parents), name):
            if not (self._root / step).resolve().is_relative_to(self._root):
                raise InputError(f"{step} is a link that leaves the worker's data folder")
        return path

    def _digest(self, path: Path) -> str:
        facts = self._inside(path).stat()
        digest = _digest_of(path, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns)
        # The same bytes under label=a and label=b are different rows.
        keys = partition_keys(path)
        return xxh3_128(f"{digest}{keys}".encode(errors="replace")).hexdigest() if keys else digest


@lru_cache(maxsize=4096)
def _digest_of(path: Path, *stamps: int) -> str:
    """Hashed again only when the stamps differ."""
    with path.open("rb") as file:
        return file_digest(file, xxh3_128).hexdigest()
