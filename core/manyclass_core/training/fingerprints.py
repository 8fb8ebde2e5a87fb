"""A number for each row that its copies share, on whatever shard they are."""

import numpy as np

from manyclass_core.data.ragged import Ragged, Strings
from manyclass_core.data.rows import Features, Sparse
from manyclass_core.engine.work import Work
from manyclass_core.io.spill import by_blocks
from manyclass_core.numerics.arrays import Array
from manyclass_core.numerics.jit import kernel

u32 = np.uint32


def fingerprints(work: Work, features: Features, groups: Array | None) -> Array:
    """Uniform uint32 hashes of each row's group, or else of its features, salted by the seed."""
    source = features if groups is None else groups.reshape(-1, 1).view(np.uint16)
    salt = np.random.default_rng(work.seed).integers(2**32, dtype=u32)

    def hashed(block: slice) -> Array:
        words, hashes = _words(source[block]), np.empty(block.stop - block.start, u32)
        _hash_lists(words.values, words.starts, salt, hashes)
        work.tick(0)
        return hashes

    return by_blocks(len(source), hashed, 512 if isinstance(source, np.ndarray) else 8192)


def _words(features: Features) -> Ragged:
    if isinstance(features, Strings):
        return Ragged(features.values.astype(u32), features.starts)
    if isinstance(features, Sparse):
        words = features.indices.values.astype(u32) * u32(0x9E3779B1) + features.values.view(u32)
        return Ragged(words, features.indices.starts)
    words = features.astype(np.float32, order="C").view(u32)
    return Ragged(words.ravel(), np.arange(len(words) + 1) * words.shape[1])


@kernel
def _scramble(x: np.uint32) -> np.uint32:
    x = u32(u32(x ^ (x >> u32(15))) * u32(0x85EBCA6B))
    x = u32(u32(x ^ (x >> u32(13))) * u32(0xC2B2AE35))
    return u32(x ^ (x >> u32(16)))


@kernel
def _hash_lists(words: Array, starts: Array, salt: np.uint32, hashes: Array) -> None:
    for i in range(len(hashes)):
        row, mixed = words[starts[i] : starts[i + 1]], salt
        for j in range(len(row)):
            mixed = u32(mixed + _scramble(u32(row[j] + u32(j) * u32(0x9E3779B1))))
        hashes[i] = _scramble(mixed)
