"""Where each column lies, how far it reaches, and which values are outliers."""

import math
from dataclasses import dataclass

import numpy as np

from manyclass_core.engine.plan import Rounds
from manyclass_core.engine.task import Task
from manyclass_core.engine.update import Shapes, Update, whole
from manyclass_core.engine.work import Work
from manyclass_core.model.encoders.dense import centred, no_bounds
from manyclass_core.numerics.arrays import Array
from manyclass_core.training.fingerprints import Grid
from manyclass_core.training.milestones import Run

_COLUMNS = "mean", "reach", "leeway"
_SAMPLE_ROWS = 1024
# A value this many times further out than nine in ten of its column's is an outlier: 26 deviations
# of a Gaussian. Unless such values are common, which makes them the nature of the data.
_OUTLYING = 16
_COMMON = 0.02


def matrix_of(work: Work) -> Array:
    features = work.shard.rows.features
    assert isinstance(features, np.ndarray)
    return features


@dataclass(frozen=True, eq=False)
class Origin:
    centre: Array
    scale: Array
    bounds: Array  # 2 × width

    def clipped(self, features: Array) -> Array:
        return centred(features, self.centre, self.bounds)

    def standardised(self, features: Array) -> Array:
        """Near 0 and of size near 1, so that float32 holds their squares in any units."""
        rows = self.clipped(features)
        rows *= self.scale
        return rows


def find_origin(run: Run) -> Rounds[tuple[Origin, Grid]]:
    """From a sample of rows."""
    updates = yield SampleColumns(width := run.progress.width, run.progress.rows)
    means, reaches, leeways = (
        np.array([update[name].values for update in updates if update]) for name in _COLUMNS
    )
    shares = [rows for rows, own in zip(run.progress.shard_rows, updates, strict=True) if own]
    centre = means[0] + np.average(means - means[0], axis=0, weights=shares)
    reach = (np.abs(means - centre) + reaches).max(axis=0)
    bounds = [(means - leeways).min(axis=0), (means + leeways).max(axis=0)]
    scale = (1 / np.where(reach > 1e-30, reach, 1)).astype(np.float32)
    # A column that never varied in the sample has no usual size to hold its values to.
    origin = Origin(centre, scale, np.where(leeways.any(axis=0), bounds, no_bounds(width)))
    # Cells are half as wide as the gaps between rows, and so many that few share one by chance.
    gap = np.median([update["gap"].values for update in updates if update])
    random = np.random.default_rng([run.settings.seed, 1])
    directions = random.standard_normal((width, run.progress.rows.bit_length() // 2 + 4))
    return origin, Grid(centre, (scale[:, None] * directions * 2 / gap).astype(np.float32))


class SampleColumns(Task, kind="dense.sample_columns"):
    width: int
    rows: int  # of all shards

    def may_return(self) -> Shapes:
        return dict.fromkeys(_COLUMNS, (self.width,)) | {"gap": (1,)}

    def perform(self, work: Work) -> Update:
        if not (rows := len(work.shard.rows)):
            return {}
        chosen = work.random().choice(rows, min(rows, _SAMPLE_ROWS), replace=False)
        columns = matrix_of(work)[np.sort(chosen)].T.astype(np.float64, order="C")
        median = np.sort(columns)[:, len(chosen) // 2]
        columns -= median[:, None]  # exactly 0 for a constant column
        leeway = _leeway(np.abs(columns))
        np.clip(columns, -leeway[:, None], leeway[:, None], out=columns)
        offset = columns.mean(axis=1)
        reach = np.abs(columns - offset[:, None]).max(axis=1)
        spread = median + offset, reach, leeway + np.abs(offset)
        gap = _gap(
            columns[:, :: len(chosen) // 128 + 1] / np.where(reach > 0, reach, 1)[:, None],
            self.rows,
        )
        return whole(dict(zip(_COLUMNS, spread, strict=True)) | {"gap": np.array([gap])})


def _gap(columns: Array, rows: int) -> float:
    """How far apart neighbours would lie among so many distinct rows, from a sample's distances.

    They shrink by a constant factor with each fivefold of rows, as from the median to the tenth.
    """
    products = columns.T @ columns
    squares = np.add.outer(products.diagonal(), products.diagonal()) - 2 * products
    if not len(distances := np.sqrt(squares[squares > 1e-12])):
        return 1.0
    near, usual = np.quantile(distances, [0.1, 0.5])
    return max(float(near * (near / usual) ** math.log(max(rows / 10, 1), 5)), 1e-6)


def _leeway(distances: Array) -> Array:
    """How far from its median each column may go. `distances` are columns × sampled rows."""
    # Among the values that differ at all, since a column may be 0 in most rows.
    tenth = np.count_nonzero(distances, axis=1) // 10
    usual = np.sort(distances)[np.arange(len(distances)), -1 - tenth]
    extremes = (distances / np.where(usual > 0, usual, 1)[:, None]).max(axis=0)
    leeway: Array = usual * max(_OUTLYING, 4 * np.quantile(extremes, 1 - _COMMON, method="higher"))
    return np.minimum(leeway, 1e38)
