"""The encoder of dense rows: centre, then change basis."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from manyclass_core.data.rows import Features, Kind, kind_of
from manyclass_core.errors import InputError
from manyclass_core.model.encoders.base import Encoded
from manyclass_core.numerics.arrays import Array, Arrays


def centred(features: Array, centre: Array) -> Array:
    """features − centre as float32. Wide dtypes subtract first, so an offset costs no digits."""
    exact = np.result_type(features.dtype, np.float32)
    difference: Array = np.subtract(features, centre.astype(exact), dtype=exact)
    return difference.astype(np.float32, copy=False)


@dataclass(frozen=True, eq=False)
class DenseEncoder:
    name: ClassVar[str] = "dense"

    centre: Array  # width, float64
    basis: Array  # width × encoded width, float32

    @property
    def kind(self) -> Kind:
        return "dense"

    def encode(self, features: Features) -> Encoded:
        if not isinstance(features, np.ndarray):
            raise InputError(f"the model takes dense rows, but these are {kind_of(features)}")
        if (width := features.shape[1]) != len(self.centre):
            raise InputError(f"the model takes {len(self.centre)} features, but rows have {width}")
        return Encoded(centred(features, self.centre) @ self.basis)

    def for_classes(self, sources: Array) -> Self:
        return self

    def check(self, classes: int, width: int) -> None:
        if self.basis.shape != (shape := (len(self.centre), width)):
            raise ValueError(f"its basis has the shape {self.basis.shape}, not {shape}")

    def to_arrays(self) -> Arrays:
        return {"centre": self.centre, "basis": self.basis}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        return cls(arrays["centre"], arrays["basis"])
