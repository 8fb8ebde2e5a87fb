"""The class weights of a large model, in 8 or 16 bits, with their index."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from manyclass_core.model.cores import for_class_blocks
from manyclass_core.model.index.sketches import LEAST_SAVING, Agreement, Index
from manyclass_core.numerics.arrays import Array, Arrays, lengths_of, prefixed, read_only, under
from manyclass_core.numerics.quantisation import Bits, quantised

_SAMPLE = 4096


@dataclass(frozen=True, eq=False)
class QuantisedWeights:
    """weights = codes × scales × units. Indexing gives rows of them, and `np.asarray` them all.

    The index is a part of them, so that it cannot outlive the weights that it was made of.
    """

    codes: Array  # classes × width, int8 or int16
    scales: Array  # of each class, float32
    units: Array  # of each coordinate, so that small ones keep their precision; float32
    index: Index | None = None

    @classmethod
    def of(cls, matrix: Array | Self, bits: Bits) -> Self:
        if isinstance(matrix, cls) and matrix.bits == bits:
            return replace(matrix, index=None)
        sample = matrix[:: len(matrix) // _SAMPLE + 1]
        # Powers of two seldom change with the classes, and then rounding again changes nothing.
        units = np.ldexp(np.float32(1), np.frexp(np.sqrt((sample**2).mean(axis=0)))[1])
        weights = cls(np.empty(matrix.shape, f"int{bits}"), np.empty(len(matrix), "f4"), units)
        for_class_blocks(lambda block: write_rows(weights, block, matrix[block]), len(matrix))
        return weights

    def __mul__(self, gains: Array | float) -> Self:
        """With each coordinate multiplied by its gain. The codes are shared."""
        return type(self)(self.codes, self.scales, (self.units * gains).astype(np.float32))

    def indexed(self, agreement: Agreement | None) -> Self:
        """With an index, if there are classes enough for one that needs this shortlist."""
        if agreement is None or LEAST_SAVING * agreement.shortlist_for(len(self)) > len(self):
            return replace(self, index=None)
        return replace(self, index=Index.of(self.codes, self.scales, self.units, agreement))

    @property
    def bits(self) -> Bits:
        return 8 if self.codes.itemsize == 1 else 16

    @property
    def agreement(self) -> Agreement | None:
        return self.index.agreement if self.index else None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.codes.shape

    @property
    def size(self) -> int:
        return self.codes.size

    def astype(self, dtype: DTypeLike) -> Array:
        matrix = np.empty(self.shape, dtype)
        for_class_blocks(lambda block: matrix.__setitem__(block, self[block]), len(self))
        return matrix

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, classes: slice | Array) -> Array:
        rows = self.codes[classes].astype(np.float32)
        rows *= self.units
        rows *= self.scales[classes][..., None]
        return rows

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._all, dtype, copy=copy)

    @cached_property
    def _all(self) -> Array:
        return read_only(self.astype(np.float32))

    def to_arrays(self) -> Arrays:
        own = {"codes": self.codes, "scales": self.scales, "units": self.units}
        return own | prefixed("index", self.index.to_arrays() if self.index else {})

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        codes, scales, units = arrays["codes"], arrays["scales"], arrays["units"]
        if codes.dtype not in ("i1", "i2") or codes.shape != (*scales.shape, *units.shape):
            raise ValueError("its weights' codes do not fit their scales")
        index = under("index", arrays)
        return cls(codes, scales, units, Index.from_arrays(index, *codes.shape) if index else None)


def with_rows(
    matrix: Array | QuantisedWeights, rows: Array, values: Array
) -> Array | QuantisedWeights:
    """A copy, in the same form."""
    if isinstance(matrix, QuantisedWeights):
        matrix = QuantisedWeights(matrix.codes.copy(), matrix.scales.copy(), matrix.units)
    else:
        matrix = matrix.copy()
    write_rows(matrix, rows, values)
    return matrix


def write_rows(matrix: Array | QuantisedWeights, rows: slice | Array, values: Array) -> None:
    """Into a matrix that is still being made."""
    if isinstance(matrix, QuantisedWeights):
        matrix.codes[rows], matrix.scales[rows] = quantised(values / matrix.units, matrix.bits)
    else:
        matrix[rows] = values


def norms_of(matrix: Array | QuantisedWeights) -> Array:
    """Of its rows."""
    return np.concatenate(for_class_blocks(lambda block: lengths_of(matrix[block]), len(matrix)))


def stored_like(old: Array | QuantisedWeights, matrix: Array) -> Array | QuantisedWeights:
    """New weights for a model, in as many bits as its old ones and with an index if they had."""
    if not isinstance(old, QuantisedWeights):
        return matrix
    return QuantisedWeights.of(matrix, old.bits).indexed(old.agreement)
