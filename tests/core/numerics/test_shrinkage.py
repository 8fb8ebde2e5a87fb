import numpy as np
import pytest

from manyclass_core.numerics.shrinkage import shrunk

WIDTH = 120


@pytest.mark.parametrize("rows", [30, 110, 130, 2000])
@pytest.mark.parametrize(
    "truth",
    [np.ones(WIDTH), 1 / np.arange(1, WIDTH + 1), np.where(np.arange(WIDTH) < 2, 1e6, 1)],
    ids=["flat", "falling", "spiked"],
)
def test_variances_are_near_those_that_new_rows_show(rows, truth):
    X = np.random.default_rng(0).normal(size=(rows, WIDTH)) * truth**0.5
    values, vectors = np.linalg.eigh(X.T @ X / rows)
    ratios = shrunk(values, rows, 1e-12 * values[-1]) / (truth @ vectors**2)
    assert np.abs(np.log(ratios)).mean() < 0.35
