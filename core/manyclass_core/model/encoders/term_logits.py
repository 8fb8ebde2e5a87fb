"""What the sparse term adds to the logits of some rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from manyclass_core.data.ragged import Ragged
from manyclass_core.model.encoders.sparse_term import SparseTerm, high_margin, low_margin, saturated
from manyclass_core.numerics.arrays import Array, Matrix, read_only

# Saved models depend on these.
_FEATURE_DAMPING, _FEATURE_POWER = 0.5, 0.5
_RECALL = 10  # added to the logit of a class that the row was trained on

# So few rows are scored by SciPy long before Numba would have started.
_FEW_ROWS = 256


@dataclass(frozen=True, eq=False)
class TermLogits:
    """They are too many to hold, and so are made as needed."""

    term: SparseTerm
    rows: Matrix  # X, CSR
    sizes: Array  # how many features each row had, known or not
    seen: Ragged | None = None  # the classes that each very row was trained on

    def adder(self) -> Callable[[slice, Array], None]:
        """A function that adds them to the logits of one tile of classes after another."""
        term, cursors = self.term, self._cursors()

        def add(tile: slice, logits: Array) -> None:
            if self.seen is not None:
                classes = self.seen.values
                within = (tile.start <= classes) & (classes < tile.stop)
                logits[self.seen.owners[within], classes[within] - tile.start] += _RECALL
            if len(logits) <= _FEW_ROWS and logits.shape[1] == len(term.class_mass):
                for reading in self._readings(slice(None), *self._all_sums()):
                    logits += reading
            else:
                from manyclass_core.model.encoders.term_kernels import add_tile

                weights = np.array(term.weights, np.float32)
                add_tile(
                    self._parts, cursors, tile.start, term.class_dampers[tile], weights, logits
                )

        return add

    def at(self, classes: Ragged) -> Array:
        """For each row's listed classes, with a column for each of the READINGS, weighed."""
        from manyclass_core.model.encoders.term_kernels import pick

        listed = classes.values.astype(np.int32)
        found = np.empty((len(listed), 3), np.float32)
        with self.term.scratch() as scratch:
            pick(self._parts, self._cursors(), classes.starts.copy(), listed, scratch, found)
        readings = np.array(self._readings(listed, *found.T)).T
        if self.seen is not None and len(self.seen.values):
            readings[:, -1] += self.recall_at(classes)
        return readings

    def recall_at(self, classes: Ragged) -> Array:
        """What each row's listed classes gain because that very row was trained on them."""
        if self.seen is None:
            return np.zeros(len(classes.values))
        own, seen = (lists.owners << 32 | lists.values for lists in (classes, self.seen))
        return np.where(np.isin(own, seen), _RECALL, 0)

    def by_feature(self, classes: Array) -> Array:
        """What each value of `rows` adds to the logit of its row's one class, but for recall."""
        term, starts = self.term, self.rows.indptr
        owners = np.repeat(np.arange(len(classes)), np.diff(starts))
        low, stops = self._cursors(), term.sums.indptr[self.rows.indices + 1]
        high, wanted, listed = stops.copy(), classes[owners], term.sums.indices
        while len(unsettled := np.flatnonzero(low < high)):  # A binary search, for all at once.
            middles = low[unsettled] + (high - low)[unsettled] // 2
            below = listed[middles] < wanted[unsettled]
            low[unsettled[below]], high[unsettled[~below]] = middles[below] + 1, middles[~below]
        found = np.flatnonzero(low < stops)
        found = found[listed[low[found]] == wanted[found]]
        entries, owners = low[found], owners[found]
        sums = term.sums.data[entries]
        terms = [self._damped[found] * sums]
        terms += [self._shares[found] * term.evidence_of(sums, wanted[found])]
        terms += [self._discounted[found] * term.trained[entries]] if len(term.trained) else []
        totals = [np.bincount(owners, own, len(classes)) for own in terms]
        gains = np.zeros(len(low))
        for reading, of in zip(self._readings(classes, *totals), (0, 1, 2, 2), strict=False):
            gains[found] += terms[of] * (reading / np.where(totals[of], totals[of], 1))[owners]
        return gains

    def _readings(
        self, classes: slice | Array, matches: Array, evidence: Array, margins: Array | None = None
    ) -> list[Array]:
        readings = [saturated(matches * self.term.class_dampers[classes]), evidence]
        readings += [] if margins is None else [low_margin(margins), high_margin(margins)]
        return [weight * own for weight, own in zip(self.term.weights, readings, strict=False)]

    def _all_sums(self) -> list[Array]:
        """rows × classes, from the entries of the rows' own features alone."""
        term, rows = self.term, self.rows
        features, places = np.unique(rows.indices, return_inverse=True)
        firsts = term.sums.indptr[features]
        lengths = term.sums.indptr[features + 1] - firsts
        starts = np.concatenate([[0], np.cumsum(lengths)])
        entries = np.repeat(firsts - starts[:-1], lengths) + np.arange(starts[-1])
        sums, classes = term.sums.data[entries], term.sums.indices[entries]
        pairs = [(self._damped, sums), (self._shares, term.evidence_of(sums, classes))]
        pairs += [(self._discounted, term.trained[entries])] if len(term.trained) else []
        shapes = (rows.shape[0], len(features)), (len(features), term.sums.shape[1])
        return [
            (
                sparse.csr_array((left, places, rows.indptr), shapes[0])
                @ sparse.csr_array((right, classes, starts), shapes[1])
            ).toarray()
            for left, right in pairs
        ]

    def _cursors(self) -> Array:
        cursors: Array = self.term.sums.indptr[self.rows.indices]
        return cursors

    @cached_property
    def _counted(self) -> Array:
        """The values, or 0 where a feature has entries only for their trained weights."""
        rows, term = self.rows, self.term
        values: Array = rows.data * term.covered[rows.indices] if len(term.trained) else rows.data
        return values

    @cached_property
    def _damped(self) -> Array:
        mass = self.term.feature_mass[self.rows.indices]
        damped: Array = self._counted * (mass + _FEATURE_DAMPING) ** -_FEATURE_POWER
        return damped

    @cached_property
    def _shares(self) -> Array:
        """A mean and not a sum, or a long row's evidence would drown the other logits."""
        starts = self.rows.indptr
        totals = np.add.reduceat(np.abs(self.rows.data), starts[:-1])  # No row is empty.
        shares: Array = self._counted * (1 / totals).repeat(starts[1:] - starts[:-1])
        return shares

    @cached_property
    def _discounted(self) -> Array:
        """A row of which only a part is known must not pass for one that was seen."""
        known = self.rows.indptr[1:] - self.rows.indptr[:-1]
        discounted: Array = self.rows.data * (known / self.sizes).astype("f4").repeat(known)
        return discounted

    @cached_property
    def _parts(self) -> tuple[Array, ...]:
        rows, term, sums = self.rows, self.term, self.term.sums
        of_rows = rows.indptr, rows.indices, self._damped, self._shares, self._discounted
        parts = (*of_rows, sums.indptr, sums.indices, sums.data, term.evidence, term.trained)
        return tuple(map(read_only, parts))
