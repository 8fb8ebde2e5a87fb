import mmap

import numpy as np
import pytest

from manyclass_core.io.spill import Pile, by_blocks


@pytest.mark.parametrize("length", [0, 10, 2_000_000])
def test_blocks_join_as_one_array_and_a_large_one_lies_in_a_file(length):
    joined = by_blocks(length, lambda block: np.arange(block.start, block.stop))
    assert np.array_equal(joined, np.arange(length))
    assert isinstance(joined.base, mmap.mmap) == (length > 10)


def test_a_wider_dtype_may_come_after_the_file_is_begun():
    parts, pile = [np.ones((600_000, 2), np.float32), np.full((3, 2), 1 + 1e-12)], Pile()
    for part in parts:
        pile.add(part)
    assert np.array_equal(pile.array(), np.concatenate(parts))
