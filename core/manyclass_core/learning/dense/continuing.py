"""The start of a run that continues a model. Its coordinates stay, so its weights keep meaning."""

from dataclasses import replace

import numpy as np

from manyclass_core.arrays import Array, prefixed, under
from manyclass_core.data.labels import UNKNOWN, positions
from manyclass_core.engine.plan import State
from manyclass_core.errors import InputError
from manyclass_core.learning.census import classes_of
from manyclass_core.learning.dense.discriminant import Discriminant
from manyclass_core.learning.dense.survey import ClassSums
from manyclass_core.model.dense_encoder import DenseEncoder
from manyclass_core.model.dense_enrolment import mass_of, new_classes
from manyclass_core.model.landmarks import Landmarks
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
    """New classes start from their means. Old ones take in their new rows, or are trained on."""
    board = state.board
    sources = positions(classes_of(state), old.classes)
    known = sources != UNKNOWN
    weights = np.where(known[:, None], old.weights[sources], np.float32(0))
    bias, counts = old.bias[sources], np.where(known, old.counts[sources], np.float32(0))
    present = np.flatnonzero(surveyed.counts > 0)
    more = surveyed[present].through(board["basis"] / board["scale"][:, None])
    if old.enrolment["trained"]:
        means, new = more.sums / more.mass[:, None], ~known[present]
        weights[present[new]], bias[present[new]] = new_classes(
            old, means[new], more.counts[new], mass_of(old, more.mass[new])
        )
        marks = Landmarks(present, means, more.counts)
        inherited = old.landmarks and old.landmarks.for_classes(sources)
        board.put_all(prefixed("landmarks", marks.joined(inherited).to_arrays()))
    else:
        weights[present], bias[present] = Discriminant.from_json(old.enrolment).absorb(
            weights[present], mass_of(old, counts[present]) * known[present], counts[present], more
        )
    # Adagrad's sums grow by about 1 a row, so a class moves less the more rows it has learned.
    board.put_all({"weights": weights, "bias": bias, "accumulators": 1 + counts})
    board.put("counts", board["counts"] + counts)
    state.notes["enrolment"] = dict(old.enrolment)
    if not old.enrolment["trained"]:
        put_landmarks(state, counts + surveyed.counts)


def put_landmarks(state: State, counts: Array) -> None:
    """Read some class means off the closed form that is on the board, before stages move it."""
    rule, weights = Discriminant.from_json(state.notes["enrolment"]), state.board["weights"]
    chosen, rows = Landmarks.choose(counts)
    marks = Landmarks(chosen, rule.means(weights[chosen], counts[chosen]), rows)
    state.board.put_all(prefixed("landmarks", marks.to_arrays()))


def continuable(state: State, model: Model) -> Model:
    """The model with what adding classes to it needs, in as many coordinates as it has."""
    if not model.enrolment["trained"]:
        return model
    width, marks = model.weights.shape[1], Landmarks.from_arrays(under("landmarks", state.board))
    rule = Discriminant.from_json(model.enrolment)
    rule = replace(rule, gains=rule.gains[:width], shrinkage=rule.shrinkage[:width])
    marks = replace(marks, means=np.ascontiguousarray(marks.means[:, :width]))
    return replace(model, enrolment={**model.enrolment, **rule.to_json()}, landmarks=marks)
