"""Gathers the rows that the term for the nearest row keeps."""

import numpy as np
from ml_dtypes import bfloat16

from manyclass_core.data.mixed import Mixed
from manyclass_core.engine.plan import Rounds
from manyclass_core.engine.task import Task
from manyclass_core.engine.update import Shapes, Update, values_of, whole
from manyclass_core.engine.work import Work
from manyclass_core.model.encoders.nearest import Nearest, directions
from manyclass_core.numerics.arrays import Array
from manyclass_core.training.split import SplitRule, split

# Scoring so many takes about as long as a small encoder takes over three words.
MOST_ROWS = 1 << 16
# With more classes there is room for hardly more than their means, which the dense part has.
MOST_CLASSES = MOST_ROWS // 4


def find_nearest(
    rule: SplitRule, counts: Array, centre: Array, old: Nearest | None
) -> Rounds[Nearest]:
    """From the rows that the rule lets train, and `old` ones. Large classes keep only some."""
    limits = np.arange(1, MOST_ROWS + 1)
    sizes = np.cumsum(len(counts) - np.sort(counts).searchsorted(limits))
    most = max(int(sizes.searchsorted(MOST_ROWS, "right")), 1)
    shards = [
        values_of(own) for own in (yield SampleRows(rule, most / counts.clip(1), centre)) if own
    ]
    if old is not None:
        shards.append(
            {"rows": old.rows, "classes": np.arange(len(counts)).repeat(np.diff(old.starts))}
        )
    rows = np.concatenate([np.empty((0, len(centre)), bfloat16), *(own["rows"] for own in shards)])
    classes = np.concatenate([np.empty(0, np.int64), *(own["classes"] for own in shards)])
    # Ordered by a hash within each class, copies fall together and the first few are a sample.
    factors = np.random.default_rng(0).integers(2**32, size=len(centre), dtype=np.uint32)
    keys, firsts = np.unique(classes << 32 | rows.view(np.uint16) @ factors, return_index=True)
    kept = firsts[_ranks(keys >> 32) < most]
    starts = classes[kept].searchsorted(np.arange(len(counts) + 1))
    return Nearest(rows[kept], starts, np.ones(1, np.float32))


def _ranks(ordered: Array) -> Array:
    """Each one's place among its equals."""
    ranks: Array = np.arange(len(ordered)) - ordered.searchsorted(ordered)
    return ranks


class SampleRows(Task, kind="parts.sample_rows"):
    split: SplitRule
    shares: Array  # of each class's rows
    centre: Array

    def may_return(self) -> Shapes:
        most = MOST_ROWS + 2 * len(self.shares)
        return {"rows": (most, len(self.centre)), "classes": (most,)}

    def perform(self, work: Work) -> Update:
        features, examples = work.shard.rows.features, split(work, self.split).train
        if not len(examples):
            return {}
        assert isinstance(features, Mixed) and features.encoded is not None
        order = np.lexsort((work.random().random(len(examples)), examples.codes))
        codes, quotas = examples.codes[order], examples.counts(len(self.shares)) * self.shares
        kept = examples[order[_ranks(codes) < quotas[codes]]]
        rows = directions(features.encoded[kept.rows], self.centre).astype(bfloat16)
        return whole({"rows": rows, "classes": kept.codes})
