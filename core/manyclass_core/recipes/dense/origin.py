"""Where each column lies, how far it reaches, and which values are too wild to learn from."""

from collections.abc import Mapping

import numpy as np

from manyclass_core.engine.plan import Rounds, State
from manyclass_core.engine.registry import name_of
from manyclass_core.engine.task import Task, Update, whole
from manyclass_core.engine.work import Work, worker_half
from manyclass_core.model.encoders.dense import centred
from manyclass_core.numerics.arrays import Array

# What a task must read for its worker half to call `tamed` and `standardised`.
ORIGIN = ("centre", "bounds", "scale")

_SAMPLE_ROWS = 1024
# A value this many times further out than nine in ten of its column's is wild: 26 deviations of
# a Gaussian. Unless such values are common, which makes them the nature of the data.
_WILD = 16
_COMMON = 0.02


def matrix_of(work: Work) -> Array:
    features = work.shard.rows.features
    assert isinstance(features, np.ndarray)
    return features


def tamed(features: Array, arrays: Mapping[str, Array]) -> Array:
    """Centred, and within bounds, lest one stray value such as -9999 decide the model."""
    rows = centred(features, arrays["centre"])
    low, high = (arrays["bounds"] - arrays["centre"]).astype(np.float32)
    np.maximum(rows, low, out=rows)
    np.minimum(rows, high, out=rows)
    return rows


def standardised(features: Array, arrays: Mapping[str, Array]) -> Array:
    """Near 0 and of size near 1, so that float32 holds their squares whatever the user's units."""
    rows = tamed(features, arrays)
    rows *= arrays["scale"]
    return rows


def no_bounds(width: int) -> Array:
    return np.repeat([[-np.inf], [np.inf]], width, axis=1)


def find_origin(state: State) -> Rounds[None]:
    """Put each column's `centre`, `scale` and `bounds` on the board, from a sample of rows."""
    width, names = state.progress.width, ("mean", "reach", "leeway")
    updates = yield Task(name_of(sample_columns), may_return=dict.fromkeys(names, (width,)))
    means, reaches, leeways = (
        np.array([update[name].values for update in updates if update]) for name in names
    )
    shares = [rows for rows, own in zip(state.progress.shard_rows, updates, strict=True) if own]
    centre = means[0] + np.average(means - means[0], axis=0, weights=shares)
    reach = (np.abs(means - centre) + reaches).max(axis=0)
    bounds = [(means - leeways).min(axis=0), (means + leeways).max(axis=0)]
    state.board.put("centre", centre)
    state.board.put("scale", (1 / np.where(reach > 1e-30, reach, 1)).astype(np.float32))
    # A column that never varied in the sample has no usual size to hold its values to.
    state.board.put("bounds", np.where(leeways.any(axis=0), bounds, no_bounds(width)))


@worker_half
def sample_columns(work: Work) -> Update:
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
    return whole({"mean": median + offset, "reach": reach, "leeway": leeway + np.abs(offset)})


def _leeway(distances: Array) -> Array:
    """How far from its median each column may go. `distances` are columns × sampled rows."""
    # Among the values that differ at all, since a column may be 0 in most rows.
    tenth = np.count_nonzero(distances, axis=1) // 10
    usual = np.sort(distances)[np.arange(len(distances)), -1 - tenth]
    wildness = (distances / np.where(usual > 0, usual, 1)[:, None]).max(axis=0)
    leeway: Array = usual * max(_WILD, 4 * np.quantile(wildness, 1 - _COMMON, method="higher"))
    return np.minimum(leeway, 1e38)
