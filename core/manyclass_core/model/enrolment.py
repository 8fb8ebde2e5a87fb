"""What a model keeps of its recipe, so that classes can be added to it later."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from manyclass_core.errors import InputError
from manyclass_core.numerics.arrays import Array, Arrays


@dataclass(frozen=True, eq=False)
class Discriminant:
    """A linear discriminant of shrunk class means.

    With μ = mean × count / (count + shrinkage), a class's logit is
    Σ gains × (x μ − μ² / 2) + prior × log(mass). Gains and shrinkage are per coordinate.
    """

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

    def leading(self, width: int) -> Self:
        return replace(self, gains=self.gains[:width], shrinkage=self.shrinkage[:width])

    def penalty(self, weights: Array, band: slice = slice(None)) -> Array:
        """−Σ gains × μ² / 2, over some of the coordinates."""
        halves = (-0.5 / self.gains[band]).astype(np.float32)
        penalty: Array = np.einsum("ck,ck,k->c", weights[:, band], weights[:, band], halves)
        return penalty

    def bias(self, weights: Array, mass: Array) -> Array:
        bias: Array = self.penalty(weights) + (self.prior * np.log(mass)).astype(np.float32)
        return bias

    def _factors(self, counts: Array) -> Array:
        rows = counts.astype(np.float32)[:, None]
        factors: Array = rows / (rows + self.shrinkage.astype(np.float32))
        factors *= self.gains.astype(np.float32)
        return factors


@dataclass(frozen=True, eq=False)
class DenseEnrolment:
    rule: Discriminant
    spread: Array  # of each coordinate within a class
    balanced: bool
    trained: bool = False  # whether stages have moved the weights from the rule's

    @classmethod
    def of(cls, enrolment: Enrolment | None) -> Self:
        if not isinstance(enrolment, cls):
            raise InputError("only a model of the default method can take new rows or classes")
        return enrolment


@dataclass(frozen=True, eq=False)
class Scatter:
    """With the class means, all that the closed form is fitted from."""

    within: Array  # the covariance within classes, in the features' own units; float64
    freedom: float  # its degrees of freedom
    fitted_rows: float  # how many rows the model had when its basis was last fitted

    def to_arrays(self) -> Arrays:
        return {"within": self.within, "rows": np.array([self.freedom, self.fitted_rows])}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        return cls(arrays["within"], *arrays["rows"].tolist())


@dataclass(frozen=True)
class SparseEnrolment:
    prior: float  # the weight of the log of a class's rows in its bias
    balanced: bool = False


Enrolment = DenseEnrolment | SparseEnrolment


def enrolment_to_json(enrolment: Enrolment | None) -> dict[str, Any]:
    values = {} if enrolment is None else asdict(enrolment)
    values |= values.pop("rule", {})
    return {name: np.asarray(value).tolist() for name, value in values.items()}


def enrolment_from_json(values: Mapping[str, Any]) -> Enrolment | None:
    if "gains" not in values:
        return SparseEnrolment(**values) if values else None
    rule = Discriminant(np.array(values["gains"]), np.array(values["shrinkage"]), values["prior"])
    return DenseEnrolment(rule, np.array(values["spread"]), values["balanced"], values["trained"])
