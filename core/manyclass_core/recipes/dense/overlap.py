"""How much of the shards' summed change to a class is the same lesson, learned more than once.

Shards that each saw a class often have each gone most of the way to its optimum. What is left
between them is noise, or the pull of each one's own mix of classes. The agreement merge would take
that for different news and add it up.
"""

from collections.abc import Sequence

import numpy as np

from manyclass_core.engine.merge import row_sums
from manyclass_core.engine.update import Update
from manyclass_core.numerics.arrays import Array


def ceilings(accumulators: Array, updates: Sequence[Update]) -> Array:
    """For each class, the way that one shard with all the rows would go, over the ways gone.

    Adagrad's accumulator sums the curvature met, so steps that add ΔA to it go 1 − exp(−x) of the
    way, where x is about ΔA/√A. The result is 1 for a class that one shard saw, and
    1/K for one that all saw often.
    """
    added = row_sums(updates, "accumulators", accumulators.shape).astype(np.float64)
    rates = (accumulators + added) ** -0.5
    gone = np.zeros(len(added))
    for update in updates:
        gone -= np.expm1(-rates * row_sums([update], "accumulators", added.shape))
    result: Array = np.divide(-np.expm1(-rates * added), gone, np.ones_like(gone), where=gone > 0)
    return result
