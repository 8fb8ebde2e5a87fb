"""Validates and calibrates the sparse iterate."""

from dataclasses import replace

import numpy as np

from manyclass_core.engine.plan import Rounds
from manyclass_core.engine.task import Task
from manyclass_core.engine.update import Shapes, Update
from manyclass_core.engine.work import Work, per_shard
from manyclass_core.model.encoders.base import Encoded
from manyclass_core.model.encoders.sparse import SparseEncoder
from manyclass_core.model.encoders.sparse_term import SparseTerm
from manyclass_core.model.encoders.vocabulary import tallies
from manyclass_core.numerics.arrays import Array, Matrix
from manyclass_core.numerics.embedding import embed
from manyclass_core.recipes.sparse.closed_form import bias_of
from manyclass_core.recipes.sparse.rows import SparseRows
from manyclass_core.recipes.sparse.state import Iterate, Means, SparseState
from manyclass_core.training.calibration import Parameter, calibrate
from manyclass_core.training.label_counts import may_calibrate
from manyclass_core.training.milestones import Run
from manyclass_core.training.split import split
from manyclass_core.training.validation import (
    NEGATIVES,
    SampledLogits,
    Validation,
    sample_logits,
    sample_shapes,
)

# By what factor calibration may change the true classes' logits before negatives are drawn again.
_MOST_GAIN = 1.5
_BANDS = 3  # the encoder's logits, and the sparse term's match and evidence


def validate(run: Run, state: SparseState, every: int = 1) -> Rounds[Validation | None]:
    """Score the iterate, after fitting its scale, its prior and the weights of its sparse term."""
    for _ in range(3):
        own = state.iterate
        bias = bias_of(own.means.mass, np.float64(own.prior))
        updates = yield Validate(state.rows, own.table, own.means, own.scale, bias, own.term, every)
        if (sample := SampledLogits.gather(updates, state.rows.split)) is None:
            return None
        if not may_calibrate(run):
            return Validation(sample, bias)
        fitted = calibrate(Validation(sample, bias), _parameters(own))
        scale, *gains = fitted.gains[0].tolist()
        term, prior = own.term and own.term.scaled(*gains), own.prior + float(fitted.values[0])
        state.iterate = replace(own, scale=own.scale * scale, prior=prior, term=term)
        # Negatives are drawn for one softmax, and misjudge one that is much softer or sharper.
        bands = np.abs(sample.dots[:, 0].mean(axis=0))
        before, after = bands.sum(), bands @ fitted.gains[0]
        if len(bias) <= NEGATIVES or before / _MOST_GAIN <= after <= before * _MOST_GAIN:
            break
    # The gain went into the encoder's scale, so encoded rows are that much longer now.
    sample, bias = fitted.validation.sample, fitted.validation.bias
    return Validation(replace(sample, lengths=sample.lengths * fitted.gains[0, 0]), bias)


def _parameters(iterate: Iterate) -> list[Parameter]:
    parameters = [Parameter(0.3, offset=bias_of(iterate.means.mass, 1)), Parameter(0.7, [0])]
    if iterate.term is None:
        return parameters
    # Among many classes, the match tends to overrate what the evidence counts too.
    spread = 3 / max(abs(iterate.term.evidence_weight), 1e-3)
    return [*parameters, Parameter(0.4, [1]), Parameter(spread, [2], signed=True)]


class Validate(Task, kind="sparse.validate"):
    rows: SparseRows
    table: Array
    means: Means
    scale: float
    bias: Array
    term: SparseTerm | None
    every: int

    def may_return(self) -> Shapes:
        return sample_shapes(_BANDS)

    def perform(self, work: Work) -> Update:
        rows, weights = self.rows, self.means.directions.astype(np.float32)
        encoder = SparseEncoder(rows.featuriser, rows.vocabulary, self.table, self.scale, self.term)

        def encode(chosen: Array) -> Encoded:
            matrix = _valid_matrix(work, rows)[chosen]
            return encoder.encoded(matrix, embed(matrix, self.table))

        valid, edges = split(work, rows.split).valid, [0, weights.shape[1]]
        return sample_logits(work, valid, encode, weights, self.bias, edges, self.every)


@per_shard
def _valid_matrix(work: Work, rows: SparseRows) -> Matrix:
    return rows.vocabulary.rows_of(tallies(split(work, rows.split).valid_features, rows.featuriser))
