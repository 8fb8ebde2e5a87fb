from itertools import pairwise

import numpy as np
import pytest

from manyclass_core.training.shuffle import shuffled


def order(count, start, stop, streamed):
    return np.concatenate(list(shuffled([0], count, start, stop, streamed)))


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("count", [1, 127, 65_536, 150_001])
def test_each_pass_meets_every_example_once_however_it_is_cut(count, streamed):
    whole = order(count, 0, 2 * count, streamed)
    for one in whole.reshape(2, count):
        assert np.array_equal(np.sort(one), np.arange(count))
    cuts = np.unique([0, *np.random.default_rng(0).integers(2 * count, size=5), 2 * count])
    pieces = [order(count, *cut, streamed) for cut in pairwise(cuts)]
    assert np.array_equal(np.concatenate(pieces), whole)


def test_a_streamed_window_reads_whole_blocks_from_all_over_the_file():
    first = order(1_000_000, 0, 65_536, streamed=True)
    assert len(np.unique(first // 128)) == 512
    assert len(np.unique(first[:256] // 100_000)) == 10
