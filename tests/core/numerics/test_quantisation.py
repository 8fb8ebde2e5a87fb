import numpy as np
import pytest

from manyclass_core.numerics.quantisation import dequantised, quantised


@pytest.mark.parametrize("bits", [4, 8, 16])
def test_each_row_errs_by_at_most_half_a_step_of_its_own(bits):
    matrix = np.random.default_rng(0).normal(size=(3000, 50)) * np.logspace(-20, 20, 3000)[:, None]
    matrix[7] = 0
    codes, steps = quantised(matrix, bits)
    assert 8 * codes.nbytes == bits * matrix.size
    errors = np.abs(dequantised((codes, steps)) - matrix).max(axis=1)
    assert (errors <= 0.51 * np.abs(matrix).max(axis=1) / (2 ** (bits - 1) - 1)).all()


def test_bands_of_any_width_and_precision_are_restored_side_by_side():
    matrix = np.array([[7, -3, 1, 0.5, -0.5, 127, 2], [0, 14, -14, 2, 14, 0, -127]], np.float32)
    bands = quantised(matrix[:, :2], 4), quantised(matrix[:, 2:5], 4), quantised(matrix[:, 5:], 8)
    assert dequantised(*bands) == pytest.approx(matrix, abs=0.06)
