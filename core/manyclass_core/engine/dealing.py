"""Which shard gets which of the rows that a user hands over.

Shard k of K takes rows k, k + K, k + 2K and so on, so a file sorted by label does no harm.
"""

import numpy as np

from manyclass_core import limits
from manyclass_core.data.rows import Rows, kind_of

# A shard has room for so many classes of the size that is dealt whole, so shards stay alike.
_CLASSES_A_SHARD = 1024


def arranged(rows: Rows, shards: int) -> Rows:
    """In the order that gives each small one of many classes whole to one shard.

    That shard then finds the class's mean by itself. Dense rows keep their order, since
    workers read them in place, and a file must give the same model as its rows do.
    """
    labels = rows.labels
    if labels is None or shards == 1 or kind_of(rows.features) not in ("text", "sparse"):
        return rows
    counts = np.bincount(labels.codes.values)
    if np.count_nonzero(counts) < limits.MANY_CLASSES:
        return rows
    small = np.flatnonzero(labels.codes.lengths == 1)
    codes = labels.codes.values[labels.codes.starts[small]]
    fits = counts[codes] * shards * _CLASSES_A_SHARD <= len(rows)
    # Neighbouring names are often alike, and should not share a shard for that.
    ranks = np.random.default_rng(0).permutation(len(counts))[codes[fits]]
    small = small[fits][np.argsort(ranks, kind="stable")[: len(ranks) // shards * shards]]
    others = np.delete(np.arange(len(rows)), small)
    return rows[np.concatenate([np.sort(small.reshape(shards, -1)).T.ravel(), others])]
