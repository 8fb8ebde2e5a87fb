"""Adds classes to a text or sparse model by its closed forms alone."""

from dataclasses import replace

import numpy as np
from ml_dtypes import bfloat16

from manyclass_core.data.rows import Features
from manyclass_core.model.encoders.sparse import SparseEncoder, lengths_of, normalised
from manyclass_core.model.encoders.sparse_term import pair_sums
from manyclass_core.model.encoders.vocabulary import Usage, tallies
from manyclass_core.model.enrolment import SparseEnrolment
from manyclass_core.model.model import Model
from manyclass_core.numerics.arrays import Array, Matrix
from manyclass_core.recipes.sparse.closed_form import (
    bias_of,
    class_codes,
    code_sums,
    label_matrix,
    starting_rows,
)

# What an old row's wish that a feature stay counts for, beside a new row's that it move.
_OLD_VOICE = 0.05
_SWEEPS = 4


def enrol(
    model: Model, features: Features, rows: Array, codes: Array, weights: Array
) -> tuple[SparseEncoder, Array, Array]:
    """The encoder, weights and bias once the model has seen these pairs of a row and a class.

    The model lists their classes already, the new ones with zero weights and counts.
    """
    encoder = model.encoder
    assert isinstance(encoder, SparseEncoder) and isinstance(model.enrolment, SparseEnrolment)
    found = list(tallies(features, encoder.featuriser))
    usage = Usage.total([Usage.of(tally, encoder.kind == "text") for tally in found])
    characters = np.concatenate([tally.characters for tally in found])
    known, seen = len(encoder.table), int(model.counts.sum()) + len(features)
    encoder = encoder.with_features(usage, characters, seen, least=1)

    matrix, table = encoder.vocabulary.rows_of(found), encoder.table.astype(np.float32)
    labels = label_matrix(rows, codes, weights / weights.mean(), (len(features), len(model.bias)))
    sums = code_sums(matrix, labels, class_codes(model.weights, 0), len(table))
    table[known:] = starting_rows(sums[known:], 0)

    mass, taught = labels.sum(axis=0), np.unique(codes)
    embedded = matrix[:, : len(table)]
    counted = encoder.vocabulary.by_column(encoder.vocabulary.rows)[: len(table)]
    _draw_together(table, embedded, labels[:, taught], counted)
    sums = labels[:, taught].T @ normalised(embedded @ table)
    directions, bias = model.weights.copy(), model.bias.copy()
    directions[taught] = normalised(sums + directions[taught] * model.counts[taught, None])
    bias[taught] = bias_of((model.counts + mass)[taught], model.enrolment.prior)
    if (term := encoder.term) is not None:
        encoder = replace(encoder, term=term.plus(pair_sums(matrix, labels, term.covered), mass))
    return replace(encoder, table=table.astype(bfloat16)).compact(), directions, bias


def _draw_together(table: Array, matrix: Matrix, labels: Matrix, all_rows: Array) -> None:
    """Turn the new rows toward their classes' means, by changing the table in place.

    A trained feature points at the old classes that have it, and these would win its new rows too.
    So each new row asks its features to move, each old row asks them to stay, and a feature moves
    by the mean of what it is asked. `all_rows` counts each feature's rows, old and new.
    """
    used, new_rows = np.unique(matrix.indices, return_counts=True)
    matrix = matrix[:, used]
    vectors = matrix @ table[used]
    means = normalised(labels.T @ normalised(vectors.copy()))
    gaps = lengths_of(vectors)[:, None] * normalised(labels @ means) - vectors
    of_features, of_rows = (abs(matrix).sum(axis)[:, None] + 1e-20 for axis in (0, 1))
    voices = new_rows + _OLD_VOICE * np.maximum(all_rows[used] - new_rows, 0)
    shares = (new_rows / voices).astype(np.float32)[:, None]
    moves = np.zeros((len(used), table.shape[1]), np.float32)
    for _ in range(_SWEEPS):
        moves += matrix.T @ ((gaps - matrix @ moves) / of_rows) / of_features
        moves *= shares
    table[used] += moves
