"""What the sparse term adds to the logits of some rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from manyclass_core.data.ragged import Ragged
from manyclass_core.model.encoders.sparse_term import SparseTerm, saturated
from manyclass_core.numerics.arrays import Array, Matrix

# Saved models depend on these.
_FEATURE_DAMPING, _FEATURE_POWER = 0.5, 0.5

# So few rows are scored by SciPy long before Numba would have started.
_FEW_ROWS = 256


@dataclass(frozen=True, eq=False)
class TermLogits:
    """They are too many to hold, and so are made as needed."""

    term: SparseTerm
    rows: Matrix  # X, CSR

    def adder(self) -> Callable[[slice, Array], None]:
        """A function that adds them to the logits of one tile of classes after another."""
        term, cursors = self.term, self._cursors()

        def add(tile: slice, logits: Array) -> None:
            if len(logits) <= _FEW_ROWS and logits.shape[1] == len(term.class_mass):
                matches = (self._damped @ term.sums).toarray() * term.class_dampers
                logits += term.weight * saturated(matches)
                logits += term.evidence_weight * (self._shares @ term.evidence).toarray()
            else:
                from manyclass_core.model.encoders.term_kernels import add_tile

                dampers = term.class_dampers[tile]
                weights = np.array([term.weight, term.evidence_weight], np.float32)
                add_tile(self._parts, cursors, tile.start, dampers, weights, logits)

        return add

    def at(self, classes: Ragged) -> Array:
        """The weighed match and evidence of each row's listed classes, as two columns."""
        from manyclass_core.model.encoders.term_kernels import pick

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
        mass = self.term.feature_mass[self.rows.indices]
        return self._times((mass + _FEATURE_DAMPING) ** -_FEATURE_POWER)

    @cached_property
    def _shares(self) -> Matrix:
        """A mean and not a sum, or a long row's evidence would drown the other logits."""
        starts = self.rows.indptr
        totals = np.add.reduceat(np.abs(self.rows.data), starts[:-1])  # No row is empty.
        return self._times(np.repeat(1 / totals, np.diff(starts)))

    def _times(self, factors: Array) -> Matrix:
        rows = self.rows
        return sparse.csr_array((rows.data * factors, rows.indices, rows.indptr), rows.shape)

    @cached_property
    def _parts(self) -> tuple[Array, ...]:
        """Read-only, as a loaded model's are, since Numba compiles anew for each kind of array."""
        rows, sums = self.rows, self.term.sums
        of_rows = rows.indptr, rows.indices, self._damped.data, self._shares.data
        parts = (*of_rows, sums.indptr, sums.indices, sums.data, self.term.evidence.data)
        return tuple(np.broadcast_to(part, part.shape) for part in parts)
