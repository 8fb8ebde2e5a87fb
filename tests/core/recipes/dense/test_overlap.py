import numpy as np
import pytest

from manyclass_core.engine.update import Part
from manyclass_core.recipes.dense.overlap import ceilings


def test_shards_count_once_for_a_class_that_all_saw_often_and_in_full_otherwise():
    often, seldom = 1e4, 1e-4
    added = [[often, often, seldom, 0]] + 3 * [[often, 0, seldom, 0]]
    updates = [{"accumulators": Part(np.array(own, np.float32))} for own in added]
    assert ceilings(np.ones(4), updates) == pytest.approx([1 / 4, 1, 1, 1], abs=1e-3)
