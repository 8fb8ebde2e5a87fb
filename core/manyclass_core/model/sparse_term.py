"""Logits straight from features to classes, for what a narrow embedding blurs.

Dual recovery gives full-width weights Xᵀ(Y − P), damped. On rows that the encoder has been fitted
to, P is nearly Y and the difference is mostly noise, so this term keeps XᵀY alone and damps it by
feature as well as by class. Entry (f, j) is then how much feature f and class j go together.

A row reads the entries in two ways. Its *match* sums them and saturates: the first telling feature
says far more than the tenth. Its *evidence* sums their logarithms, as naive Bayes does.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from manyclass_core.arrays import Array, Arrays
from manyclass_core.data.labels import UNKNOWN
from manyclass_core.data.ragged import Ragged
from manyclass_core.model.vocabulary import Matrix

# Saved models depend on these.
_FEATURE_DAMPING, _FEATURE_POWER = 0.5, 0.5
_CLASS_DAMPING, _CLASS_POWER = 3, 0.75
_HALF_MATCH = np.float32(0.02)

_WEIGHT = 5.0
_SMOOTHING = 0.1  # for a class of the mean size

_NUMBERS = ("weight", "evidence_weight", "smoothing")
# So few rows are scored by SciPy long before Numba would have started.
_FEW_ROWS = 256


def saturated(match: Any) -> Any:
    return match / (np.abs(match) + _HALF_MATCH)


@dataclass(frozen=True, eq=False)
class SparseTerm:
    sums: Matrix  # XᵀY: features × classes, CSR with sorted indices
    covered: Array  # whether each feature takes part
    feature_mass: Array
    class_mass: Array
    weight: float  # of the match
    evidence_weight: float = 0
    smoothing: float = 1  # what naive Bayes adds to an entry, for each row of its class

    @classmethod
    def empty(cls, covered: Array, counts: Array) -> Self:
        """For classes of these sizes, with guesses at the weights."""
        classes = len(counts)
        smoothing = _SMOOTHING / (float(counts.mean()) + _CLASS_DAMPING)
        sums = sparse.csr_array((len(covered), classes), dtype=np.float32)
        feature_mass, class_mass = (np.zeros(size, np.float32) for size in sums.shape)
        return cls(sums, covered, feature_mass, class_mass, _WEIGHT, classes**-0.5, smoothing)

    def plus(self, sums: Matrix, class_mass: Array) -> Self:
        """With more rows, whose XᵀY is over the covered features."""
        return replace(
            self,
            sums=(self.sums + sums).astype(np.float32).sorted_indices(),
            feature_mass=(self.feature_mass + abs(sums).sum(axis=1)).astype(np.float32),
            class_mass=(self.class_mass + class_mass).astype(np.float32),
        )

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
        return replace(self, sums=sums.tocsr().sorted_indices(), class_mass=class_mass)

    def for_features(self, sources: Array) -> Self:
        """Feature f was `sources[f]`, or is new if UNKNOWN."""
        new = sources == UNKNOWN
        return replace(
            self,
            sums=(_picker(sources, len(self.covered)) @ self.sums).sorted_indices(),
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
        # SciPy's products trust the indices, and would write wherever a damaged file points.
        sums.check_format()
        numbers = {name: float(arrays[name][0]) for name in _NUMBERS if name in arrays}
        return cls(sums, arrays["covered"], masses[0], masses[1], **numbers)


@dataclass(frozen=True, eq=False)
class TermLogits:
    """A term's logits for some rows. They are too many to hold, and so are made as needed."""

    term: SparseTerm
    rows: Matrix  # X, CSR

    def adder(self) -> Callable[[slice, Array], None]:
        """A function that adds them to the logits of one tile of classes after another."""
        term, rows, cursors = self.term, self.rows, self._cursors()

        def add(tile: slice, logits: Array) -> None:
            if len(logits) <= _FEW_ROWS and logits.shape[1] == len(term.class_mass):
                matches = (self._damped @ term.sums).toarray() * term.class_dampers
                logits += term.weight * saturated(matches)
                logits += term.evidence_weight * (rows @ term.evidence).toarray()
            else:
                from manyclass_core.model.term_kernels import add_tile

                dampers = term.class_dampers[tile]
                weights = np.array([term.weight, term.evidence_weight], np.float32)
                add_tile(self._parts, cursors, tile.start, dampers, weights, logits)

        return add

    def at(self, classes: Ragged) -> Array:
        """The weighed match and evidence of each row's listed classes, as two columns."""
        from manyclass_core.model.term_kernels import pick

        term, listed = self.term, classes.values.astype(np.int32)
        found = np.empty((len(listed), 2), np.float32)
        scratch = np.zeros((2, len(term.class_mass)), np.float32)
        pick(self._parts, self._cursors(), classes.starts.copy(), listed, scratch, found)
        found[:, 0] = saturated(found[:, 0] * term.class_dampers[listed])
        found *= [term.weight, term.evidence_weight]
        return found

    def _cursors(self) -> Array:
        cursors: Array = self.term.sums.indptr[self.rows.indices]
        return cursors

    @cached_property
    def _damped(self) -> Matrix:
        rows = self.rows
        dampers = (self.term.feature_mass[rows.indices] + _FEATURE_DAMPING) ** -_FEATURE_POWER
        return sparse.csr_array((rows.data * dampers, rows.indices, rows.indptr), rows.shape)

    @cached_property
    def _parts(self) -> tuple[Array, ...]:
        """Read-only, as a loaded model's are, since Numba compiles anew for each kind of array."""
        rows, sums = self.rows, self.term.sums
        of_rows = rows.indptr, rows.indices, self._damped.data, rows.data
        parts = (*of_rows, sums.indptr, sums.indices, sums.data, self.term.evidence.data)
        return tuple(np.broadcast_to(part, part.shape) for part in parts)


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
