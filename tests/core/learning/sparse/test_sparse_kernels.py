import numpy as np
from scipy import sparse

from manyclass_core.learning.sparse.kernels import descend, embed

RANDOM = np.random.default_rng(0)
X = sparse.random_array((9, 30), density=0.4, format="csr", dtype=np.float32, rng=RANDOM)
CSR = X.indptr.astype(np.int64), X.indices, X.data
# The last ten features have no embedding.
TABLE, EMBEDDED = RANDOM.normal(size=(20, 13)).astype(np.float32), X.toarray()[:, :20]


def test_embedding_adds_weighted_unit_vectors_where_it_is_told():
    rows, places, weights = np.array([4, 1, 7]), np.array([1, 0, 1]), np.float32([2, 1, -0.5])
    out, lengths = np.ones((2, 13), np.float32), np.empty(3, np.float32)
    embed(CSR, TABLE, rows, weights, places, out, lengths)
    vectors = EMBEDDED[rows].astype(float) @ TABLE
    assert np.allclose(lengths, np.linalg.norm(vectors, axis=1))
    expected = 1 + np.eye(2)[places].T @ (vectors * (weights / lengths)[:, None])
    assert np.allclose(out, expected, atol=1e-5)


def test_descent_is_row_wise_adagrad_one_example_at_a_time():
    rows, slopes = np.array([3, 8, 3]), RANDOM.normal(size=(3, 13)).astype(np.float32)
    table, accumulators = TABLE.copy(), np.full(20, 0.1, np.float32)
    descend(CSR, table, accumulators, rows, slopes, 0.5)
    expected, sums = TABLE.astype(float), np.full(20, 0.1)
    for row, slope in zip(rows, slopes, strict=True):
        gradient = np.outer(EMBEDDED[row], slope)
        sums += (gradient**2).sum(axis=1)
        expected -= 0.5 * gradient / np.sqrt(sums)[:, None]
    assert np.allclose(accumulators, sums) and np.allclose(table, expected, atol=1e-5)
