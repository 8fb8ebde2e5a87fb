"""A pretrained encoder as a model file records it, and the vectors that it gives."""

import hashlib
import os
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from xxhash import xxh3_128_digest

from manyclass_core.data.checks import located, refusing
from manyclass_core.data.mixed import Mixed
from manyclass_core.data.ragged import Strings
from manyclass_core.data.rows import Features, Rows, kind_of
from manyclass_core.errors import InputError
from manyclass_core.model.pretrained.cache import VectorCache
from manyclass_core.model.pretrained.files import Files
from manyclass_core.numerics.arrays import Array

if TYPE_CHECKING:
    from manyclass_core.model.pretrained.networks import Network

# Inputs are encoded, cached and counted by about so many bytes at a time, within these bounds.
_BYTES, _AT_ONCE = 1 << 16, {"text": (64, 2048), "image": (32, 32)}

_running = threading.Lock()  # It takes every core, and a tokenizer serves one thread.


@dataclass(frozen=True)
class Pretrained:
    name: str  # on the Hugging Face hub, or a folder's absolute path
    revision: str | None  # the hub's commit
    digest: str  # of all the files that are read
    takes: Literal["text", "image"]

    @classmethod
    def named(cls, name: str | os.PathLike[str]) -> Self:
        """A folder, or a name on the hub with an optional @revision."""
        with _blaming(name):
            if (folder := Path(name)).is_dir():
                name, revision, files = folder.resolve(), None, Files.within(folder)
            else:
                name, _, wanted = str(name).partition("@")
                files = Files.fetch(name, wanted or None)
                revision = files.folder.name
            sees = "preprocessor_config.json" in files.names
            return cls(str(name), revision, files.digest(), "image" if sees else "text")

    def __str__(self) -> str:
        return f"{self.name}@{self.revision}" if self.revision else self.name

    def load(self) -> None:
        """Now rather than with the first input."""
        with _blaming(self), _running:
            _network(self)

    def for_training(self, rows: Rows) -> Rows:
        """With their vectors, and with the word of whose those are, for the model to record."""
        reading = {**rows.reading, "encoder": asdict(self)}
        return replace(rows, features=self.applied(rows.features), reading=reading)

    def applied(self, features: Features) -> Mixed:
        """The rows with their vectors. Of an image, only enough is kept to tell it from others."""
        rows = Mixed(text=features) if isinstance(features, Strings) else features
        name, other = ("text", "images") if self.takes == "text" else ("images", "")
        if not isinstance(rows, Mixed) or name not in rows.given or other in rows.given:
            raise InputError(f"the encoder {self} takes {name}, not {kind_of(rows)} rows")
        if rows.encoded is not None:
            return rows
        if rows.images is None:
            return replace(rows, encoded=self.vectors(rows.given["text"]))
        present = np.flatnonzero(rows.images.lengths)
        found = self.vectors(rows.images, present)
        encoded = np.full((len(rows), found.shape[1]), np.nan, np.float32)
        encoded[present] = found
        hashes = (xxh3_128_digest(rows.images.bytes_of(row)) for row in range(len(rows)))
        return replace(rows, images=Strings.of_bytes(hashes), encoded=encoded)

    def vectors(self, inputs: Strings, rows: Array | None = None) -> Array:
        """Of texts, or of images as their files' bytes. Each distinct one is encoded once."""
        if not len(rows := np.arange(len(inputs)) if rows is None else rows):
            return np.empty((0, 1), np.float32)
        places: dict[bytes, int] = {}
        salt, owners = bytes.fromhex(self.digest), np.empty(len(rows), np.int64)
        for at, row in enumerate(rows.tolist()):
            key = hashlib.sha256(salt + inputs.bytes_of(row)).digest()[:16]
            owners[at] = places.setdefault(key, len(places))
        firsts, keys = rows[np.unique(owners, return_index=True)[1]], list(places)
        with _blaming(self):
            _files(self)  # Cached vectors must not hide that it has changed.
            store = VectorCache.of_user()
            found = dict(store.get(keys))
            order = np.argsort(-inputs.lengths[firsts], kind="stable").tolist()
            missing = {keys[at]: int(firsts[at]) for at in order if keys[at] not in found}
            for some in self._encoded(inputs, missing):
                store.put(some)
                found |= some
        vectors = np.frombuffer(b"".join(map(found.pop, keys)), np.float32)
        return vectors.reshape(len(keys), -1)[owners]

    def _encoded(self, inputs: Strings, rows: Mapping[bytes, int]) -> Iterator[dict[bytes, bytes]]:
        parts, rest = [], iter(rows)  # The longest come first.
        for key in rest:
            count = np.clip(
                _BYTES // max(len(inputs.bytes_of(rows[key])), 1), *_AT_ONCE[self.takes]
            )
            parts.append([key, *islice(rest, count - 1)])
        for keys in _shown(parts, f"Encoding {len(rows):,} {self.takes}s") if parts[2:] else parts:
            with _running:
                vectors = _network(self)([inputs.bytes_of(rows[key]) for key in keys])
            if not np.isfinite(vectors).all():
                raise InputError("gives vectors that are not finite")
            yield {key: vector.tobytes() for key, vector in zip(keys, vectors, strict=True)}


def _shown[T](parts: Sequence[T], words: str) -> Iterator[T]:
    """On standard error: as a bar, or as a line for each tenth in a log."""
    from rich.console import Console
    from rich.progress import track

    if sys.stderr.isatty():
        yield from track(parts, words, console=Console(stderr=True), transient=True)
        return
    for done, part in enumerate(parts):
        if 10 * done // len(parts) > 10 * (done - 1) // len(parts):
            print(f"{words}: {done / len(parts):.0%}", file=sys.stderr)
        yield part


@cache
def _files(encoder: Pretrained) -> Files:
    remedy = "set MANYCLASS_ENCODER to a folder that holds the one the model was trained with"
    if (folder := os.getenv("MANYCLASS_ENCODER")) or not encoder.revision:
        if not Path(folder := folder or encoder.name).is_dir():
            raise InputError(f"there is no folder {folder}; {remedy}")
        files = Files.within(Path(folder))
    else:
        files = Files.fetch(encoder.name, encoder.revision)
    if files.digest() != encoder.digest:
        raise InputError(f"{files.folder} holds a different encoder; {remedy}")
    return files


@cache
def _network(encoder: Pretrained) -> Network:
    from manyclass_core.model.pretrained.networks import load_network

    with _files(encoder).alone() as folder:
        return load_network(folder, encoder.takes)


@contextmanager
def _blaming(encoder: object) -> Iterator[None]:
    # Each architecture has its own ways to fail.
    with located(f"the encoder {encoder}"), refusing("cannot be run", Exception):
        try:
            yield
        except ModuleNotFoundError as error:
            raise InputError(f"{error}; run: pip install 'manyclass[encoders]'") from error
