import numpy as np
import pytest
from ml_dtypes import bfloat16
from scipy import sparse
from scipy.special import log_softmax

from manyclass_core.data.ragged import Ragged
from manyclass_core.numerics.embedding import descend, embed, spread
from manyclass_core.recipes.sparse.steps import _gradient
from manyclass_core.training.softmax import Candidates

RANDOM = np.random.default_rng(0)
X = sparse.random_array((9, 30), density=0.4, format="csr", dtype=np.float32, rng=RANDOM)
# The last ten features have no embedding.
TABLE, EMBEDDED = RANDOM.normal(size=(20, 13)).astype(np.float32), X.toarray()[:, :20]


@pytest.mark.parametrize("dtype", [np.float32, bfloat16])
def test_embedding_is_the_product_with_the_table(dtype):
    table = TABLE.astype(dtype)
    assert np.allclose(embed(X, table), EMBEDDED @ table.astype(float), atol=1e-5)


def test_spreading_adds_the_transposed_product_and_stays_inside_the_table():
    vectors, space = RANDOM.normal(size=(9, 13)).astype(np.float32), np.ones((30, 13), np.float32)
    spread(X, vectors, space[:20])
    assert np.allclose(space[:20], 1 + EMBEDDED.T @ vectors, atol=1e-5)
    assert (space[20:] == 1).all()


def test_the_gradient_of_a_row_with_several_labels_is_the_sum_of_theirs():
    logits, bias = RANDOM.normal(size=(3, 6)).astype(np.float32), np.linspace(0, 1, 6, dtype="f")
    lists = Ragged.from_lengths(np.arange(6), np.array([2, 1, 3]))
    own, weights = (lists.owners, np.array([4, 0, 2, 1, 5, 2])), np.arange(1, 7, dtype="f")
    candidates = Candidates(np.arange(6), own[1], np.log(np.linspace(0.2, 1, 6, dtype="f")))
    truth = sparse.coo_array((weights, own), logits.shape).toarray()
    logs = log_softmax(logits + bias - np.where(truth, 0, candidates.log_chances), axis=1)
    assert np.isclose(_gradient(logits, bias, candidates, lists, weights), -(truth * logs).sum())
    assert np.allclose(logits, truth.sum(axis=1, keepdims=True) * np.exp(logs) - truth, atol=1e-4)


def test_descent_is_row_wise_adagrad_one_example_at_a_time():
    rows, slopes = np.array([3, 8, 3]), RANDOM.normal(size=(3, 13)).astype(np.float32)
    table, accumulators = TABLE.copy(), np.full(20, 0.1, np.float32)
    descend(X[rows], slopes, table, accumulators, 0.5)
    expected, sums = TABLE.astype(float), np.full(20, 0.1)
    for row, slope in zip(rows, slopes, strict=True):
        gradient = np.outer(EMBEDDED[row], slope)
        sums += (gradient**2).sum(axis=1)
        expected -= 0.5 * gradient / np.sqrt(sums)[:, None]
    assert np.allclose(accumulators, sums) and np.allclose(table, expected, atol=1e-5)
