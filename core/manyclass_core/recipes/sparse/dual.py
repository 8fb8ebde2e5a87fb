"""Trains the sparse term's weights, by coordinate ascent in the dual.

Class j has a support vector machine w, over the features that it has an entry for:

    minimise  Σ_f (w_f − v_f)² / rate_f  +  Σ_i weight_i · shortfall_i² / ridge

v is where the round starts. A row of the class falls short by 1 − xw and any other by xw, if that
is above 0. So w = v + rate · Σ α_i x_i, and a row that resembles nothing of the class has α = 0.
The projected model says beforehand which rows those are: all but the few for which the class is on
the shortlist. The cost is therefore rows × shortlist, whatever the number of classes.
"""

from dataclasses import dataclass, replace

import numpy as np
from ml_dtypes import bfloat16
from scipy import sparse

from manyclass_core.engine.merge import merge
from manyclass_core.engine.plan import Rounds
from manyclass_core.engine.task import Task
from manyclass_core.engine.update import Part, Shapes, Update
from manyclass_core.engine.work import Work, per_shard
from manyclass_core.model.encoders.base import Encoded
from manyclass_core.model.encoders.sparse_term import SparseTerm
from manyclass_core.model.quantised import QuantisedWeights
from manyclass_core.model.shortlist import BLOCK_ROWS, tiled_shortlist
from manyclass_core.numerics.arrays import Array, Matrix, blocks, normalised
from manyclass_core.numerics.embedding import embed, prefetch_row
from manyclass_core.numerics.jit import kernel
from manyclass_core.recipes.sparse.rows import SparseRows
from manyclass_core.recipes.sparse.schedule import Ascent
from manyclass_core.training.sent_weights import SentWeights

f32, u32, u64 = np.float32, np.uint32, np.uint64

# A term is completed with this many entries for each that it has, and at most so many.
_COMPLETED, _MOST_COMPLETED = 2, 1 << 22
_ROWS_AHEAD = 2
_PAIRS_A_TICK = 1 << 20


@dataclass(frozen=True, eq=False)
class Projected:
    """The model that makes the shortlists."""

    table: SentWeights
    directions: Array | QuantisedWeights
    bias: Array  # for rows of length 1


def train_term(
    rows: SparseRows, projected: Projected, term: SparseTerm, ascent: Ascent
) -> Rounds[SparseTerm]:
    # In noise, as of long documents with few to a class, the words that a class lacks tell too.
    if not ascent.trust and not len(term.trained):
        term = term.completed(min(_COMPLETED * term.sums.nnz, _MOST_COMPLETED))
    sums = term.sums
    # A feature speaks for a class as far as it is that class's own, much as in NB-SVM (Wang and
    # Manning, 2012). That also keeps a new class off the features of old ones, whose rows are gone.
    sizes = np.abs(sums.data)
    rates = (sizes / np.repeat(term.feature_mass, np.diff(sums.indptr))) ** ascent.trust
    rates = (rates * (sizes.sum() / (rates @ sizes))).astype(bfloat16)
    trained = (term.trained if len(term.trained) else np.zeros(sums.nnz)).astype(bfloat16)
    for _ in range(ascent.rounds):
        updates = yield Ascend(rows, projected, sums.indptr, sums.indices, rates, trained, ascent)
        trained = merge(trained, updates, "trained", "mean")
    return replace(term, trained=trained.astype(f32))


class Ascend(Task, kind="sparse.ascend"):
    rows: SparseRows
    projected: Projected
    starts: Array  # of the term's entries, by feature
    classes: Array
    rates: Array
    trained: Array
    ascent: Ascent

    def by_rows(self) -> list[Array]:
        return [*self.rows.by_rows, *self.projected.table.arrays]

    def may_return(self) -> Shapes:
        return {"trained": self.trained.shape}

    def perform(self, work: Work) -> Update:
        if not len(self.rows.examples(work)):
            return {}
        matrix, ascent = self.rows.own(work).matrix, self.ascent
        lists = _shortlists(work, self.rows, self.projected, ascent.listed)
        entries = _by_class(work, self.rows, self.starts, self.classes)
        before = self.trained.astype(f32)
        weights, rates = before.copy(), self.rates.astype(f32)
        scratch, random = np.zeros((matrix.shape[1], 2), f32), work.random()
        size = max(1, _PAIRS_A_TICK * self.rows.classes // (lists.nnz * ascent.passes))
        for some in blocks(self.rows.classes, size):
            listed = lists.indptr[some.start : some.stop + 1], lists.indices, lists.data
            own = entries.indptr[some.start : some.stop + 1], entries.indices, entries.data
            arrays = (matrix.indptr, matrix.indices, matrix.data), listed, own, rates, weights
            seed = int(random.integers(1 << 32))
            _ascend(*arrays, scratch, f32(ascent.ridge), ascent.passes, seed)
            work.tick(0)
        return {"trained": Part((weights - before).astype(bfloat16))}


@per_shard
def _shortlists(work: Work, rows: SparseRows, projected: Projected, listed: int) -> Matrix:
    """rows × classes, CSC: an example's weight, or minus its row's for another listed class."""
    matrix, labels = rows.own(work).matrix, rows.labels(work)
    count, classes = labels.shape
    lists = np.tile(np.arange(listed, dtype=np.int32), (count, 1))
    directions, table = projected.directions.astype(f32), rows.table(work, projected.table)
    for block in blocks(count if listed < classes else 0, BLOCK_ROWS):
        encoded = Encoded(normalised(embed(matrix[block], table)))
        lists[block] = tiled_shortlist(encoded, directions, projected.bias, listed).positions
        work.tick(0)
    weights = (labels.sum(axis=1) / np.diff(labels.indptr)).astype(f32)
    entries = np.repeat(weights, listed), lists.ravel(), listed * np.arange(count + 1, dtype="i4")
    others, labels = sparse.csr_array(entries, labels.shape).tocsc(), labels.tocsc()
    return labels - (others - others.multiply(labels > 0))


@per_shard
def _by_class(work: Work, rows: SparseRows, starts: Array, classes: Array) -> Matrix:
    """own features × classes, CSC: the number of each entry."""
    numbers = np.arange(len(classes), dtype=np.int32)
    entries = sparse.csr_array((numbers, classes, starts), (len(starts) - 1, rows.classes))
    return entries[rows.own(work).columns].tocsc()


@kernel
def _ascend(
    matrix: tuple[Array, Array, Array],
    lists: tuple[Array, Array, Array],
    entries: tuple[Array, Array, Array],
    rates: Array,
    weights: Array,
    scratch: Array,
    ridge: np.float32,
    passes: int,
    seed: int,
) -> None:
    """One class at a time, with its weights and rates spread out by feature in the scratch."""
    (starts, features, values), (list_starts, rows, signed) = matrix, lists
    entry_starts, entry_features, numbers = entries
    state = u64(seed)
    for j in range(len(list_starts) - 1):
        first, left = list_starts[j], list_starts[j + 1] - list_starts[j]
        own = range(entry_starts[j], entry_starts[j + 1] if left else 0)
        for at in own:
            scratch[entry_features[at], 0] = weights[numbers[at]]
            scratch[entry_features[at], 1] = rates[numbers[at]]
        duals, order = np.zeros(left, f32), np.arange(left)
        for _ in range(passes):
            for at in range(left):
                state = state * u64(6364136223846793005) + u64(1442695040888963407)
                other = (state >> u64(32)) * u64(at + 1) >> u64(32)
                order[at], order[other] = order[other], order[at]
            count, left = left, 0
            for at in range(count):
                ahead = rows[first + order[min(at + _ROWS_AHEAD, count - 1)]]
                prefetch_row(starts, features, values, ahead)
                pair = order[at]
                row, weight = rows[first + pair], signed[first + pair]
                span, margin = range(u64(starts[row]), u64(starts[row + 1])), f32(0)
                for entry in span:
                    margin += scratch[u32(features[entry]), 0] * values[entry]
                shortfall = f32(1) - margin if weight > 0 else margin
                # A row that is well clear of the margin is not looked at again.
                if duals[pair] > 0 or shortfall > f32(-0.1):
                    order[left], left = pair, left + 1
                if duals[pair] == 0 and shortfall <= 0:
                    continue
                slack, curvature = ridge / abs(weight), f32(0)
                for entry in span:
                    curvature += scratch[u32(features[entry]), 1] * values[entry] * values[entry]
                step = max((shortfall - slack * duals[pair]) / (curvature + slack), -duals[pair])
                duals[pair] += step
                step = step if weight > 0 else -step
                for entry in span:
                    feature = u32(features[entry])
                    scratch[feature, 0] += step * values[entry] * scratch[feature, 1]
        for at in own:
            weights[numbers[at]] = scratch[entry_features[at], 0]
            scratch[entry_features[at], 0] = scratch[entry_features[at], 1] = 0
