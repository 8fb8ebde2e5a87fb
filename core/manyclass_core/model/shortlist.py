"""Each row's highest logits, found without holding rows × classes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from manyclass_core.model.encoders.base import Encoded
from manyclass_core.numerics.arrays import Array, blocks
from manyclass_core.numerics.logistic import log_sum_exp

BLOCK_ROWS = 1024
TILE_LOGITS = 1 << 19
# A job of this many logits is done in plain NumPy long before Numba would have started.
FEW_LOGITS = 1 << 22


class Weights(Protocol):
    """A float32 matrix, or what makes its rows as they are asked for."""

    def __getitem__(self, classes: slice | Array, /) -> Array: ...


@dataclass(frozen=True, eq=False)
class Shortlist:
    """Best first. Of equal logits, the lower position wins.

    The other classes are summed apart from the listed ones, so that a confident row's doubt is
    not lost to rounding.
    """

    positions: Array  # rows × k, int32
    logits: Array  # rows × k, float32
    rest: Array  # log Σ exp(logit) over the other classes, float64

    @cached_property
    def log_total(self) -> Array:
        total: Array = np.logaddexp(log_sum_exp(self.logits), self.rest)
        return total

    @cached_property
    def probabilities(self) -> Array:
        chances: Array = np.exp(np.minimum(self.logits - self.log_total[:, None], 0))
        return chances.astype(np.float32)


def all_logits(encoded: Encoded, weights: Weights, bias: Array) -> Array:
    _, logits = next(_tiles(encoded, weights, len(bias), len(bias)))
    logits += bias
    return logits


def plain_shortlist(encoded: Encoded, weights: Weights, bias: Array, k: int) -> Shortlist:
    """For at most FEW_LOGITS logits."""
    logits = all_logits(encoded, weights, bias)
    positions = np.argpartition(logits, -k)[:, -k:]
    floor = np.take_along_axis(logits, positions[:, :1], 1)
    tied = np.count_nonzero(logits >= floor, axis=1) > k
    positions[tied] = np.argsort(-logits[tied], kind="stable")[:, :k]
    best = np.take_along_axis(logits, positions, 1)
    np.put_along_axis(logits, positions, -np.inf, 1)
    return _in_order(positions.astype(np.int32), best, log_sum_exp(logits))


def tiled_shortlist(encoded: Encoded, weights: Weights, bias: Array, k: int) -> Shortlist:
    """For a block of rows, against any number of classes."""
    from manyclass_core.model.streaming_top_k import sift

    rows = len(encoded.vectors)
    positions = np.zeros((rows, k), np.int32)
    best = np.full((rows, k), -np.inf, np.float32)
    rest = np.zeros(rows)
    for tile, logits in _tiles(encoded, weights, len(bias), TILE_LOGITS // rows):
        # A copy of the bias, since Numba compiles anew for a read-only array.
        sift(logits, bias[tile].astype(np.float32), tile.start, positions, best, rest)
    with np.errstate(divide="ignore"):
        return _in_order(positions, best, np.log(rest) + best[:, 0])


def _tiles(
    encoded: Encoded, weights: Weights, count: int, size: int
) -> Iterator[tuple[slice, Array]]:
    """The logits less the bias, `size` classes at a time, in one reused buffer.

    Vectors that are narrower than the weights meet their leading columns.
    """
    rows, width = encoded.vectors.shape
    buffer = np.empty(rows * min(size, count), np.float32)
    add_extra = encoded.extra_logits and encoded.extra_logits.adder()
    for tile in blocks(count, size):
        classes = tile.stop - tile.start
        logits = buffer[: rows * classes].reshape(rows, classes)
        np.matmul(encoded.vectors, weights[tile][:, :width].T, out=logits)
        if add_extra:
            add_extra(tile, logits)
        yield tile, logits


def _in_order(positions: Array, logits: Array, rest: Array) -> Shortlist:
    order = np.lexsort((positions, -logits))
    return Shortlist(
        np.take_along_axis(positions, order, 1), np.take_along_axis(logits, order, 1), rest
    )
