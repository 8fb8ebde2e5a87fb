"""Numbers that a row shares with its copies, on whatever shard they are.

A row's *hash* is of its exact features. Its *fingerprint* is of what a model sees in them, so a
text typed anew or a vector with a little noise keeps it.
"""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from manyclass_core.data.mixed import Mixed
from manyclass_core.data.ragged import Ragged, Strings
from manyclass_core.data.rows import Features, Rows
from manyclass_core.engine.work import Work
from manyclass_core.io.spill import by_blocks
from manyclass_core.model.encoders.dense import centred
from manyclass_core.model.encoders.featuriser import code_points
from manyclass_core.model.learned import scrambled, words_of
from manyclass_core.numerics.arrays import Array
from manyclass_core.numerics.jit import kernel

u32, u64 = np.uint32, np.uint64


@dataclass(frozen=True, eq=False)
class Grid:
    """Cells over a few random directions. Dense rows in one cell count as copies."""

    centre: Array
    directions: Array  # in cells a unit
    coincident: bool = False  # whether rows share cells by chance, so that none is a copy

    def cells(self, features: Array) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            cells: Array = np.floor(centred(features, self.centre) @ self.directions + 0.5) + 0
        return cells


def row_hashes(
    work: Work, features: Features, form: Callable[[Any], Any] = lambda rows: rows
) -> Array:
    """`learned.hashes_of`, compiled. `form` changes a block of rows first."""
    if isinstance(features, Mixed):
        each = (
            row_hashes(work, own, form) if name == "text" else row_hashes(work, own)
            for name, own in features.given.items()
        )
        return reduce(lambda some, more: some * u64(0x9E3779B97F4A7C15) + more, each)

    def hashed(block: slice) -> Array:
        words, hashes = words_of(form(features[block])), np.empty(block.stop - block.start, u64)
        _hash_lists(words.values, words.starts, hashes)
        work.tick(0)
        return hashes

    return by_blocks(len(features), hashed, 512 if isinstance(features, np.ndarray) else 8192)


def fingerprints(work: Work, rows: Rows, grid: Grid | None) -> Array:
    """Uniform uint32, salted by the seed. A row's group, if it has one, stands for it."""
    if rows.groups is not None:
        hashes = row_hashes(work, rows.groups.reshape(-1, 1).view(np.uint16))
    elif isinstance(rows.features, Strings | Mixed):
        hashes = row_hashes(work, rows.features, _letters)
    elif grid and grid.coincident:
        first = work.shard.index + 1 << 40
        hashes = by_blocks(
            len(rows), lambda at: scrambled(first + np.arange(at.start, at.stop, dtype=u64))
        )
    else:
        hashes = row_hashes(work, rows.features, grid.cells if grid else lambda rows: rows)
    salt = np.random.default_rng(work.seed).integers(2**64, dtype=u64) | u64(1)
    return by_blocks(len(hashes), lambda block: (hashes[block] * salt >> u64(32)).astype(u32))


def _letters(texts: Strings) -> Ragged:
    """In one case and form, with no spaces or punctuation."""
    points = code_points(texts)
    present = np.flatnonzero(counts := np.bincount(points))
    counts[present] = [unicodedata.category(chr(point))[0] not in "ZPC" for point in present]
    kept = counts[points] > 0
    return Ragged(points[kept], np.concatenate([[0], np.cumsum(kept)[points == 0]]))


_scrambled = kernel(scrambled)


@kernel
def _hash_lists(words: Array, starts: Array, hashes: Array) -> None:
    for i in range(len(hashes)):
        row, mixed = words[starts[i] : starts[i + 1]], u64(1)
        for j in range(len(row)):
            mixed += _scrambled(u64(j + 1) << u64(32) | u64(row[j]))
        hashes[i] = _scrambled(mixed)
