"""The closed-form classifier: a linear discriminant of shrunk class means."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from manyclass_core.errors import InputError
from manyclass_core.numerics.arrays import Array

if TYPE_CHECKING:
    from manyclass_core.recipes.dense.survey import ClassSums


@dataclass(frozen=True, eq=False)
class Discriminant:
    """With μ = mean × count / (count + shrinkage), a class's logit is
    Σ gains × (x μ − μ² / 2) + prior × log(mass). Gains and shrinkage are per coordinate."""

    gains: Array
    shrinkage: Array
    prior: float

    def weights(self, means: Array, counts: Array) -> Array:
        weights: Array = means * self._factors(counts)
        return weights

    def means(self, weights: Array, counts: Array) -> Array:
        """The inverse of `weights`."""
        means: Array = weights / self._factors(np.maximum(counts, 1))
        return means

    def absorb(
        self, weights: Array, mass: Array, counts: Array, more: ClassSums
    ) -> tuple[Array, Array]:
        """The weights and bias of classes that have these, once they take in more rows."""
        sums = self.means(weights, counts) * mass[:, None] + more.sums
        mass = mass + more.mass
        weights = self.weights(sums / mass[:, None], counts + more.counts)
        return weights, self.bias(weights, mass)

    def penalty(self, weights: Array, band: slice = slice(None)) -> Array:
        """−Σ gains × μ² / 2, over some of the coordinates."""
        halves = (-0.5 / self.gains[band]).astype(np.float32)
        penalty: Array = np.einsum("ck,ck,k->c", weights[:, band], weights[:, band], halves)
        return penalty

    def bias(self, weights: Array, mass: Array) -> Array:
        bias: Array = self.penalty(weights) + (self.prior * np.log(mass)).astype(np.float32)
        return bias

    def to_json(self) -> dict[str, Any]:
        arrays = {"gains": self.gains.tolist(), "shrinkage": self.shrinkage.tolist()}
        return arrays | {"prior": self.prior}

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        if "gains" not in values:
            raise InputError("only a model of the default method can take new rows or classes")
        return cls(np.array(values["gains"]), np.array(values["shrinkage"]), values["prior"])

    def _factors(self, counts: Array) -> Array:
        rows = counts.astype(np.float32)[:, None]
        factors: Array = rows / (rows + self.shrinkage.astype(np.float32))
        factors *= self.gains.astype(np.float32)
        return factors
