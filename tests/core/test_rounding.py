import numpy as np
import pytest

from manyclass_core.rounding import restored, rounded


@pytest.mark.parametrize("dtype", [np.int8, np.int16])
def test_each_row_errs_by_at_most_half_a_step_of_its_own(dtype):
    matrix = np.random.default_rng(0).normal(size=(3000, 50)) * np.logspace(-20, 20, 3000)[:, None]
    matrix[7] = 0
    errors = np.abs(restored(*rounded(matrix, dtype)) - matrix).max(axis=1)
    assert (errors <= 0.51 * np.abs(matrix).max(axis=1) / np.iinfo(dtype).max).all()
