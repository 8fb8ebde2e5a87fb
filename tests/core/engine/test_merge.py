import numpy as np
import pytest

from manyclass_core.engine.merge import change, merge, quantised_rows, row_sums
from manyclass_core.engine.update import Part


def merged(rule, *changes, shares=None, ceilings=None):
    updates = [{"z": Part(np.array([delta], np.float32))} for delta in changes]
    return (
        merge(np.ones((1, 2), np.float32), updates, "z", rule, shares, ceilings)[0] - 1
    ).tolist()


def test_agreement_is_the_mean_of_shards_that_agree():
    assert merged("agreement", [2, 4], [2, 4]) == [2, 4]


def test_agreement_is_the_sum_of_different_news():
    assert merged("agreement", [2, 0], [0, 4], [0, 0]) == [2, 4]


def test_agreement_never_exceeds_the_sum():
    assert merged("agreement", [3, 0], [-2, 0]) == [1, 0]


def test_a_ceiling_lowers_the_sum_but_not_what_agreement_has_lowered_already():
    assert merged("agreement", [4, 0], [0, 8], ceilings=np.array([0.75])) == [3, 6]
    assert merged("agreement", [2, 4], [2, 4], ceilings=np.array([0.75])) == [2, 4]


def test_rows_of_different_precision_add_up():
    matrix = np.array([[7, -2, 0, 1], [9, 9, 9, 9], [-14, 2, 4, 6]], np.float32)
    updates = [
        quantised_rows("z", matrix, np.array([0, 2]), 4),
        quantised_rows("z", matrix, np.arange(3), 8),
    ]
    assert row_sums(updates, "z", (3, 4)) == pytest.approx(matrix * [[2], [1], [2]], abs=0.06)


def test_the_mean_weighs_shards_by_their_shares():
    assert merged("mean", [4, 0], [0, 4], [9, 9], shares=[3, 1, 0]) == [3, 1]


def test_touched_rows_merge_as_whole_arrays_do():
    random = np.random.default_rng(0)
    before = random.normal(size=(5000, 33)).astype(np.float32)
    afters = before + random.normal(size=(3, 5000, 33)).astype(np.float32) * (
        touched := random.random((3, 5000, 1)) < 0.3
    )
    rows = map(np.flatnonzero, touched)
    updates = [{"z": change(a, before, r, exact=True)} for a, r in zip(afters, rows, strict=True)]
    result = merge(before, updates, "z", "agreement")
    deltas = afters - before
    total = deltas.sum(axis=0)
    share = np.minimum(1, (deltas**2).sum(axis=(0, 2)) / ((total**2).sum(axis=1) + 1e-30))
    assert result == pytest.approx(before + share[:, None] * total, abs=1e-5)
