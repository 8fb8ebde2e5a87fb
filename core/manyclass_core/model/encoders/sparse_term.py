"""Logits straight from features to classes, for what a narrow embedding blurs.

Dual recovery gives full-width weights Xᵀ(Y − P), damped. On rows that the encoder has been fitted
to, P is nearly Y and the difference is mostly noise, so this term keeps XᵀY alone and damps it by
feature as well as by class. Entry (f, j) is then how much feature f and class j go together.

A row reads the entries in two ways. Its *match* sums them and saturates: the first telling feature
says far more than the tenth. Its *evidence* averages their logarithms, as naive Bayes does.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from manyclass_core.data.labels import UNKNOWN
from manyclass_core.numerics.arrays import Array, Arrays, Matrix

# Saved models depend on these.
_CLASS_DAMPING, _CLASS_POWER = 3, 0.75
_HALF_MATCH = np.float32(0.02)

_WEIGHT = 5.0
_SMOOTHING = 0.1  # for a class of the mean size

_NUMBERS = ("weight", "evidence_weight", "smoothing")


@dataclass(frozen=True, eq=False)
class SparseTerm:
    sums: Matrix  # XᵀY: features × classes, CSR
    covered: Array  # whether each feature takes part
    feature_mass: Array
    class_mass: Array
    weight: float  # of the match
    evidence_weight: float = 0
    smoothing: float = 1  # what naive Bayes adds to an entry, for each row of its class

    def __post_init__(self) -> None:
        # The kernels walk and search each feature's classes in order.
        if not self.sums.has_sorted_indices:
            object.__setattr__(self, "sums", self.sums.sorted_indices())

    @classmethod
    def empty(cls, covered: Array, counts: Array) -> Self:
        """For classes of these sizes, with guesses at the weights."""
        classes = len(counts)
        smoothing = _SMOOTHING / (float(counts.mean()) + _CLASS_DAMPING)
        sums = sparse.csr_array((len(covered), classes), dtype=np.float32)
        feature_mass, class_mass = (np.zeros(size, np.float32) for size in sums.shape)
        return cls(sums, covered, feature_mass, class_mass, _WEIGHT, 8 * classes**-0.5, smoothing)

    def plus(self, sums: Matrix, class_mass: Array) -> Self:
        """With more rows, whose XᵀY is over the covered features."""
        return replace(
            self,
            sums=(self.sums + sums).astype(np.float32),
            feature_mass=(self.feature_mass + abs(sums).sum(axis=1)).astype(np.float32),
            class_mass=(self.class_mass + class_mass).astype(np.float32),
        )

    def scaled(self, match: float, evidence: float) -> Self:
        weights = self.weight * match, self.evidence_weight * evidence
        return replace(self, weight=weights[0], evidence_weight=weights[1])

    @cached_property
    def class_dampers(self) -> Array:
        dampers: Array = (self.class_mass + _CLASS_DAMPING) ** -_CLASS_POWER
        return dampers

    @cached_property
    def evidence(self) -> Matrix:
        """Of the same entries as `sums`."""
        sums, floors = self.sums, self.smoothing * (self.class_mass + _CLASS_DAMPING)
        values = (1 / floors).take(sums.indices)
        values *= np.abs(sums.data)
        np.copysign(np.log1p(values, out=values), sums.data, out=values)
        return sparse.csr_array((values, sums.indices, sums.indptr), sums.shape)

    def for_classes(self, sources: Array) -> Self:
        class_mass = np.where(sources == UNKNOWN, 0, self.class_mass[sources])
        sums = self.sums @ _picker(sources, len(self.class_mass)).T
        return replace(self, sums=sums.tocsr(), class_mass=class_mass)

    def for_features(self, sources: Array) -> Self:
        """Feature f was `sources[f]`, or is new if UNKNOWN."""
        new = sources == UNKNOWN
        return replace(
            self,
            sums=_picker(sources, len(self.covered)) @ self.sums,
            covered=new | self.covered[sources],
            feature_mass=np.where(new, 0, self.feature_mass[sources]),
        )

    def to_arrays(self) -> Arrays:
        return {
            "values": self.sums.data,
            "classes": self.sums.indices,
            "starts": self.sums.indptr,
            "covered": self.covered,
            "feature_mass": self.feature_mass,
            "class_mass": self.class_mass,
            **{name: np.array([getattr(self, name)], float) for name in _NUMBERS},
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        masses = arrays["feature_mass"], arrays["class_mass"]
        entries = arrays["values"], arrays["classes"], arrays["starts"]
        sums = sparse.csr_array(entries, tuple(map(len, masses)))
        # SciPy's products and our kernels trust the indices, wherever a damaged file points.
        sums.check_format()
        numbers = {name: float(arrays[name][0]) for name in _NUMBERS if name in arrays}
        return cls(sums, arrays["covered"], masses[0], masses[1], **numbers)


def saturated(match: Any) -> Any:
    return match / (np.abs(match) + _HALF_MATCH)


def pair_sums(matrix: Matrix, labels: Matrix, covered: Array) -> Matrix:
    """XᵀY over the covered features, from X (rows × features) and Y (rows × classes)."""
    columns, labelled = np.flatnonzero(covered), np.flatnonzero(np.diff(labels.indptr))
    if 2 * len(labelled) < labels.shape[0]:
        matrix, labels = matrix[labelled], labels[labelled]
    return _picker(columns, len(covered)).T.tocsr() @ (labels.T.tocsr() @ matrix[:, columns]).T


def _picker(sources: Array, size: int) -> Matrix:
    """Row i is one at `sources[i]`, or zero if that is UNKNOWN."""
    kept = np.flatnonzero(sources != UNKNOWN).astype(np.int32)
    entries = np.ones(len(kept), np.float32), (kept, sources[kept].astype(np.int32))
    return sparse.csr_array(entries, (len(sources), size))
