"""Makes one matrix, with nothing missing, of mixed rows' numbers and vectors."""

from dataclasses import dataclass

import numpy as np

from manyclass_core.data.mixed import Mixed
from manyclass_core.errors import InputError
from manyclass_core.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class Numeric:
    """A number becomes ramps between its column's quantiles, so that a class can be any range of
    it, however skewed it is. What is missing counts as the average row's."""

    numbers: Array | None = None  # each column's quantiles
    vectors: Array | None = None  # their mean
    encoded: Array | None = None  # likewise

    @property
    def members(self) -> dict[str, Array]:
        return {name: own for name, own in vars(self).items() if own is not None}

    def matrix(self, rows: Mixed) -> Array:
        parts = []
        for name, usual in self.members.items():
            values = rows.members[name]
            # Rows none of which has an image do not know the encoder's width.
            if (width := values.shape[1]) != len(usual) and (name, width) != ("encoded", 1):
                raise InputError(f"the model's {name} are {len(usual)} wide, but these are {width}")
            if name == "numbers":
                middles = (usual[:, 1:] + usual[:, :-1]).T / 2
                values, usual = _ramps(values, usual), _ramps(middles, usual).mean(axis=0)
            gaps = np.isnan(values)
            parts.append(np.where(gaps, usual.astype(np.float32), values) if gaps.any() else values)
        return np.hstack(parts) if parts[1:] else parts[0]


def _ramps(numbers: Array, knots: Array) -> Array:
    """Between equal knots, as in a column of few values, a ramp is a step."""
    widths = np.maximum(np.diff(knots), 1e-300)
    ramps: Array = np.clip(numbers[:, :, None] - knots[:, :-1], 0, widths) / widths
    return ramps.astype(np.float32).reshape(len(numbers), widths.size)
