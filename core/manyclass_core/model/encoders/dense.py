"""The encoder of dense rows: clip, centre, then change basis."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from manyclass_core.data.rows import Features, Kind, kind_of
from manyclass_core.errors import InputError
from manyclass_core.model.encoders.base import Encoded
from manyclass_core.numerics.arrays import Array, Arrays


def centred(features: Array, centre: Array, bounds: Array | None = None) -> Array:
    """features − centre as float32. Wide dtypes subtract first, so an offset costs no digits.

    They are held within `bounds`, lest one stray value such as -9999 decide the answer.
    """
    exact = np.result_type(features.dtype, np.float32)
    difference: Array = np.subtract(features, centre.astype(exact), dtype=exact)
    if bounds is not None:
        low, high = (bounds - centre).astype(exact)
        np.minimum(np.maximum(difference, low, out=difference), high, out=difference)
    return difference.astype(np.float32, copy=False)


def no_bounds(width: int) -> Array:
    return np.repeat([[-np.inf], [np.inf]], width, axis=1)


@dataclass(frozen=True, eq=False)
class DenseEncoder:
    name: ClassVar[str] = "dense"

    centre: Array  # width, float64
    basis: Array  # width × encoded width, float32
    bounds: Array | None = None  # 2 × width: the least and the most that a feature counts as

    @property
    def kind(self) -> Kind:
        return "dense"

    def encode(self, features: Features) -> Encoded:
        return Encoded(self._centred(features) @ self.basis)

    def encode_each(self, features: Features) -> Encoded:
        """Slower, but a row's rounding does not depend on its batch, as it does in BLAS."""
        return Encoded(np.vecmat(np.ascontiguousarray(self._centred(features)), self.basis))

    def _centred(self, features: Features) -> Array:
        if not isinstance(features, np.ndarray):
            raise InputError(f"the model takes dense rows, but these are {kind_of(features)}")
        if (width := features.shape[1]) != len(self.centre):
            raise InputError(f"the model takes {len(self.centre)} features, but rows have {width}")
        return centred(features, self.centre, self.bounds)

    def for_classes(self, sources: Array) -> Self:
        return self

    def check(self, classes: int, width: int) -> None:
        if self.basis.shape != (shape := (len(self.centre), width)):
            raise ValueError(f"its basis has the shape {self.basis.shape}, not {shape}")

    def to_arrays(self) -> Arrays:
        return {name: array for name, array in vars(self).items() if array is not None}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        return cls(arrays["centre"], arrays["basis"], arrays.get("bounds"))
