"""Logits straight from features to classes, for what a narrow embedding blurs.

The term has an entry for each feature and class that some training row had together, so its size
follows the data and not features × classes. An entry holds up to two numbers.

Its *sum* is that of XᵀY. A row reads the sums in two ways. Its *match* adds them up and saturates:
the first telling feature says far more than the tenth. Its *evidence* averages their logarithms,
as naive Bayes does.

Its *trained* weight is one of Xᵀ·α, where α are the dual variables of a class's support vector
machine. They give a row a *margin* near 1 for a class that it was trained on, and 0 or less for
the others. Low and high margins are weighed apart, which tells a resemblance from a recognition.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from ml_dtypes import bfloat16
from scipy import sparse

from manyclass_core.data.labels import UNKNOWN
from manyclass_core.numerics.arrays import Array, Arrays, Matrix

# Saved models depend on these.
_CLASS_DAMPING, _CLASS_POWER = 3, 0.75
_HALF_MATCH, _HALF_MARGIN = np.float32(0.02), np.float32(0.5)

_SMOOTHING = 0.1  # for a class of the mean size
_NEGLIGIBLE = np.float32(2**-60)  # SciPy would drop an entry of 0.

# The ways of reading the term, by the names of their weights in a file.
READINGS = ("weight", "evidence_weight", "low_margin_weight", "high_margin_weight")


@dataclass(frozen=True, eq=False)
class SparseTerm:
    sums: Matrix  # XᵀY: features × classes, CSR, with each feature's classes in order
    trained: Array  # one for each of its entries, or empty
    covered: Array  # whether each feature's sums are read; some others have trained weights
    feature_mass: Array
    class_mass: Array
    weights: tuple[float, ...]  # of the READINGS
    smoothing: float  # what naive Bayes adds to an entry, for each row of its class

    @classmethod
    def empty(cls, covered: Array, counts: Array, weights: tuple[float, ...]) -> Self:
        """For classes of these sizes."""
        smoothing = _SMOOTHING / (float(counts.mean()) + _CLASS_DAMPING)
        sums = sparse.csr_array((len(covered), len(counts)), dtype=np.float32)
        feature_mass, class_mass = (np.zeros(size, np.float32) for size in sums.shape)
        return cls(sums, sums.data, covered, feature_mass, class_mass, weights, smoothing)

    def plus(self, sums: Matrix, class_mass: Array) -> Self:
        """With more rows, whose XᵀY is over the covered features."""
        return replace(
            self._rearranged(lambda entries: entries + sums, rounded),
            feature_mass=(self.feature_mass + abs(sums).sum(axis=1)).astype(np.float32),
            class_mass=(self.class_mass + class_mass).astype(np.float32),
        )

    def completed(self, most: int) -> Self:
        """With an entry for every class under the commonest features, up to so many in all.

        Their sums are negligible, so all they can hold is a trained weight against a class.
        """
        features, classes = self.sums.shape
        chosen = np.zeros(features, bool)
        chosen[np.argsort(-np.diff(self.sums.indptr), kind="stable")[: most // classes]] = True
        lengths = np.r_[0, chosen & (self.feature_mass > 0)] * classes
        listed = np.arange(lengths.sum(), dtype=np.int32) % classes
        marks = np.full(len(listed), _NEGLIGIBLE), listed, lengths.cumsum(dtype="i4")
        return self._rearranged(lambda entries: entries + sparse.csr_array(marks, entries.shape))

    def scaled(self, gains: Array | float) -> Self:
        return replace(self, weights=tuple((np.array(self.weights) * gains).tolist()))

    @contextmanager
    def scratch(self) -> Iterator[Array]:
        """3 × classes, holding anything. Fresh memory would cost one row more than its sums do."""
        try:
            own = self._scratches.pop()
        except IndexError:
            own = np.zeros((3, len(self.class_mass)), np.float32)
        yield own
        self._scratches.append(own)

    @cached_property
    def _scratches(self) -> list[Array]:
        return []

    @cached_property
    def class_dampers(self) -> Array:
        dampers: Array = (self.class_mass + _CLASS_DAMPING) ** -_CLASS_POWER
        return dampers

    @cached_property
    def evidence(self) -> Array:
        """Of each entry."""
        return self.evidence_of(self.sums.data, self.sums.indices)

    def evidence_of(self, sums: Array, classes: Array) -> Array:
        values: Array = 1 / (self.smoothing * (self.class_mass.take(classes) + _CLASS_DAMPING))
        values *= np.abs(sums)
        np.copysign(np.log1p(values, out=values), sums, out=values)
        return values

    def for_classes(self, sources: Array) -> Self:
        class_mass = np.where(sources == UNKNOWN, 0, self.class_mass[sources])
        picker = _picker(sources, len(self.class_mass)).T
        return replace(self._rearranged(lambda entries: entries @ picker), class_mass=class_mass)

    def merged(self, places: Array) -> Self:
        """Class j becomes class `places[j]`, and the entries of those that meet are summed."""
        picker, mass = _picker(places, places.max() + 1), np.bincount(places, self.class_mass)
        term = self._rearranged(lambda entries: entries @ picker)
        return replace(term, class_mass=mass.astype(np.float32))

    def for_features(self, sources: Array) -> Self:
        """Feature f was `sources[f]`, or is new if UNKNOWN."""
        new = sources == UNKNOWN
        starts, listed = self.sums.indptr, sources[~new]

        def moved(entries: Matrix) -> Matrix:
            lengths = np.concatenate([[0], np.where(new, 0, np.diff(starts)[sources])])
            kept, shape = entries[listed], (len(sources), entries.shape[1])
            return sparse.csr_array((kept.data, kept.indices, lengths.cumsum(dtype="i4")), shape)

        return replace(
            self._rearranged(moved),
            covered=new | self.covered[sources],
            feature_mass=np.where(new, 0, self.feature_mass[sources]),
        )

    def _rearranged(
        self, change: Callable[[Matrix], Matrix], kept: Callable[[Array], Array] = np.copy
    ) -> Self:
        """Trained weights go through SciPy as the imaginary parts of their sums."""
        sums = self.sums
        values = sums.data + 1j * self.trained if len(self.trained) else sums.data
        entries = change(
            sparse.csr_array((values, sums.indices, sums.indptr), sums.shape, copy=True)
        )
        entries.sort_indices()
        trained = entries.data.imag.copy() if len(self.trained) else self.trained
        places = entries.indices, entries.indptr
        sums = sparse.csr_array((kept(entries.data.real), *places), entries.shape)
        return replace(self, sums=sums, trained=trained)

    def to_arrays(self) -> Arrays:
        numbers = dict(zip(READINGS, self.weights, strict=True), smoothing=self.smoothing)
        return {
            "values": self._packed[0],
            "trained": self._packed[1],
            "classes": self.sums.indices,
            "starts": self.sums.indptr,
            "covered": self.covered,
            "feature_mass": self.feature_mass,
            "class_mass": self.class_mass,
            **{name: np.array([number], float) for name, number in numbers.items()},
        }

    @cached_property
    def _packed(self) -> list[Array]:
        """In 16 bits, unless they come from a file that had more."""
        pairs = ((values.astype(bfloat16), values) for values in (self.sums.data, self.trained))
        return [short if np.array_equal(short.astype("f4"), own) else own for short, own in pairs]

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        masses = arrays["feature_mass"], arrays["class_mass"]
        values, trained = (np.asarray(arrays.get(own, ()), "f4") for own in ("values", "trained"))
        entries = values, arrays["classes"], arrays["starts"]
        sums = sparse.csr_array(entries, tuple(map(len, masses)))
        # SciPy's products and our kernels trust the indices, wherever a damaged file points.
        sums.check_format()
        if trained.shape not in ((0,), sums.data.shape):
            raise ValueError("its sparse term's trained weights do not fit its entries")
        weights = tuple(float(arrays.get(name, [0])[0]) for name in READINGS)
        smoothing = float(arrays.get("smoothing", [1])[0])
        term = cls(sums, trained, arrays["covered"], masses[0], masses[1], weights, smoothing)
        return term if sums.has_sorted_indices else term._rearranged(lambda entries: entries)


def saturated(match: Any) -> Any:
    return match / (np.abs(match) + _HALF_MATCH)


def low_margin(margin: Any) -> Any:
    return margin / (np.abs(margin) + _HALF_MARGIN)


def high_margin(margin: Any) -> Any:
    within = np.minimum(np.maximum(margin, np.float32(0)), np.float32(1))
    return within * within * within


def rounded(values: Array) -> Array:
    """To what 16 bits hold, so that a model answers alike once it is saved."""
    return values.astype(bfloat16).astype(np.float32)


def _picker(sources: Array, size: int) -> Matrix:
    """Row i is one at `sources[i]`, or zero if that is UNKNOWN."""
    kept = np.flatnonzero(sources != UNKNOWN).astype(np.int32)
    entries = np.ones(len(kept), np.float32), (kept, sources[kept].astype(np.int32))
    return sparse.csr_array(entries, (len(sources), size))
