"""The start of a run that continues a model. Its coordinates stay, so its weights keep meaning."""

import numpy as np

from manyclass_core.data.labels import UNKNOWN, positions
from manyclass_core.engine.plan import State
from manyclass_core.errors import InputError
from manyclass_core.learning.census import classes_of
from manyclass_core.learning.dense.discriminant import Discriminant
from manyclass_core.learning.dense.survey import ClassSums
from manyclass_core.model.dense_encoder import DenseEncoder
from manyclass_core.model.model import Model


def put_old_coordinates(state: State, old: Model) -> None:
    encoder, width = old.encoder, state.progress.width
    assert isinstance(encoder, DenseEncoder)
    Discriminant.from_json(old.enrolment)  # Refuses a model of another method before the survey.
    if len(encoder.centre) != width:
        raise InputError(
            f"the model to continue takes {len(encoder.centre)} features, but rows have {width}"
        )
    state.board.put_all({"centre": encoder.centre, "basis": encoder.basis})
    state.notes["columns"] = state.notes["columns"] or list(old.columns)


def put_continued(state: State, old: Model, surveyed: ClassSums) -> None:
    """Old classes keep their weights, and new ones start from their means."""
    board = state.board
    sources = positions(classes_of(state), old.classes)
    known = sources != UNKNOWN
    weights = np.where(known[:, None], old.weights[sources], np.float32(0))
    bias, counts = old.bias[sources], np.where(known, old.counts[sources], np.float32(0))
    present = np.flatnonzero((surveyed.counts > 0) & ~(known & old.enrolment["trained"]))
    more = surveyed[present].through(board["basis"] / board["scale"][:, None])
    rule = Discriminant.from_json(old.enrolment)
    weights[present], bias[present] = rule.absorb(
        weights[present], counts[present], counts[present], more
    )
    # Adagrad's sums grow by about 1 a row, so a class moves less the more rows it has learned.
    board.put_all({"weights": weights, "bias": bias, "accumulators": 1 + counts})
    board.put("counts", board["counts"] + counts)
    state.notes["enrolment"] = dict(old.enrolment)
