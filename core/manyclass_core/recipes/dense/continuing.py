"""The start of a run that continues a model. Its coordinates stay, so its weights keep meaning."""

from dataclasses import replace
from typing import Any

import numpy as np

from manyclass_core.data.labels import UNKNOWN, positions
from manyclass_core.engine.merge import merge
from manyclass_core.engine.plan import Next, Rounds, State, move
from manyclass_core.engine.registry import name_of
from manyclass_core.engine.task import Part, Task, Update
from manyclass_core.engine.work import Work, worker_half
from manyclass_core.errors import InputError
from manyclass_core.model.encoders.dense import DenseEncoder
from manyclass_core.model.model import Model
from manyclass_core.model.prototypes import Prototypes
from manyclass_core.numerics.arrays import Array, prefixed, under
from manyclass_core.recipes.dense.closed_form import with_held_out_rows
from manyclass_core.recipes.dense.discriminant import Discriminant
from manyclass_core.recipes.dense.origin import matrix_of
from manyclass_core.recipes.dense.survey import ClassSums
from manyclass_core.recipes.dense.validation import ENCODER, encoder_of, model_of, validate
from manyclass_core.training.label_counts import classes_of
from manyclass_core.training.milestones import record
from manyclass_core.training.split import split, split_reads
from manyclass_core.updating.dense import Enroller, mass_of
from manyclass_core.updating.rehearsal import Rehearsal

# The share of the old model's rows that a run's rows must speak for, for it to train all classes.
_LEAST_COVERED = 0.9
# An old class that gains under this share of its rows would hardly move, and stands still.
_NEGLIGIBLE = 0.02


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
        weights[present[new]], bias[present[new]] = Enroller.of(old).start(
            means[new], more.counts[new], mass_of(old, more.mass[new])
        )
        marks = Prototypes(present, means, more.counts)
        inherited = old.prototypes and old.prototypes.for_classes(sources)
        board.put_all(prefixed("taught", marks.to_arrays()))
        board.put_all(prefixed("landmarks", marks.joined(inherited).to_arrays()))
    else:
        weights[present], bias[present] = Discriminant.from_json(old.enrolment).absorb(
            weights[present], mass_of(old, counts[present]) * known[present], counts[present], more
        )
    # Adagrad's sums grow by about 1 a row, so a class moves less the more rows it has learned.
    board.put_all({"weights": weights, "bias": bias, "accumulators": 1 + counts})
    board.put("mass", mass_of(old, counts + surveyed.mass).astype(np.float32))
    board.put("counts", board["counts"] + counts)
    state.notes["enrolment"] = dict(old.enrolment)
    if not old.enrolment["trained"]:
        put_prototypes(state, counts + surveyed.counts)


def covers_old_classes(state: State) -> bool:
    """Whether stages may run. On rows mostly of some classes, those would crowd out the rest.

    A class is covered if it has as many rows as it had, or at least half its old share of them.
    """
    assert state.init is not None
    old = state.init.counts
    new = state.board["counts"][positions(state.init.classes, classes_of(state))] - old
    worth = max(1, 2 * old.sum() / (state.board["counts"].sum() - old.sum()))
    return bool(np.minimum(old, worth * new).sum() >= _LEAST_COVERED * old.sum())


@move
def enrol(state: State) -> Next:
    """Teach the classes that have rows in this run, and leave the others exactly as they are."""
    board = state.board
    rehearsed = state.notes["enrolment"]["trained"]
    start = {name: board[name] for name in ("weights", "bias")}
    if rehearsed:
        yield from _rehearse(state, everything=False)
    model = continuable(state, model_of(state))
    outcome = yield from validate(state, [0, board["weights"].shape[1]])
    # Not `reach`: familiarity must not be measured anew on the rows of a few classes.
    scores = [outcome.score(shard) for shard in range(state.shards)] if outcome else []
    record(state, "enrolled classes", outcome.score() if outcome else None, scores, lambda: model)
    if not rehearsed:
        state.best = with_held_out_rows(state, model)
    elif len(board["held.classes"]) and state.has_time_for():
        board.put_all(start)
        yield from _rehearse(state, everything=True)
        state.best = replace(model, weights=board["weights"], bias=board["bias"])
    state.progress.fraction = 1.0
    return None


def _rehearse(state: State, everything: bool) -> Rounds[None]:
    assert state.init is not None
    board, enrolment, leeway = state.board, state.notes["enrolment"], Enroller.of(state.init).leeway
    marks = (name for name in board if name.startswith(("landmarks.", "taught.")))
    updates = yield Task(
        name_of(rehearse_shard),
        reads=(*split_reads(board), *ENCODER, *marks, "weights", "bias", "counts", "mass"),
        may_return={name: board[name].shape for name in ("weights", "bias")},
        arguments={"enrolment": enrolment, "leeway": leeway, "everything": everything},
    )
    for name in ("weights", "bias"):
        merge(board, updates, name, "sum")


@worker_half
def rehearse_shard(
    work: Work, enrolment: dict[str, Any], leeway: float, everything: bool
) -> Update:
    """A class moves by this shard's share of all the rows that it has ever learned from."""
    arrays, examples = work.arrays, split(work).everything if everything else split(work).train
    weights, bias, counts = arrays["weights"], arrays["bias"], arrays["counts"]
    known = Prototypes.from_arrays(under("taught", arrays))
    moving = known.classes[known.rows >= _NEGLIGIBLE * counts[known.classes]]
    if not len(examples := examples[np.isin(examples.codes, moving)]):
        return {}
    classes, own_counts = np.unique(examples.codes, return_counts=True)
    places = known.classes.searchsorted(classes)
    taught = Prototypes(classes, known.means[places], known.rows[places])
    model = Model(
        np.arange(len(bias)),
        encoder_of(arrays["centre"], arrays["basis"], weights.shape[1]),
        weights,
        bias,
        counts,
        enrolment,
        prototypes=Prototypes.from_arrays(under("landmarks", arrays)),
    )
    rehearsal = Rehearsal(model, taught, arrays["mass"], leeway, work.random(), work.tick)
    fitted, fitted_bias = rehearsal.fit(matrix_of(work), examples)
    shares = (own_counts / counts[classes]).astype(np.float32)
    return {
        "weights": Part((fitted - weights[classes]) * shares[:, None], classes),
        "bias": Part((fitted_bias - bias[classes]) * shares, classes),
    }


def put_prototypes(state: State, counts: Array) -> None:
    """Read some class means off the closed form that is on the board, before stages move it."""
    rule, weights = Discriminant.from_json(state.notes["enrolment"]), state.board["weights"]
    chosen, rows = Prototypes.choose(counts)
    marks = Prototypes(chosen, rule.means(weights[chosen], counts[chosen]), rows)
    state.board.put_all(prefixed("landmarks", marks.to_arrays()))


def continuable(state: State, model: Model) -> Model:
    """The model with what it inherits, and with what adding classes to it needs."""
    if (old := state.init) is not None:
        model = replace(model, familiarity=old.familiarity, reject=old.reject, network=old.network)
    if not model.enrolment["trained"]:
        return model
    width, marks = model.weights.shape[1], Prototypes.from_arrays(under("landmarks", state.board))
    rule = Discriminant.from_json(model.enrolment)
    rule = replace(rule, gains=rule.gains[:width], shrinkage=rule.shrinkage[:width])
    marks = replace(marks, means=np.ascontiguousarray(marks.means[:, :width]))
    return replace(model, enrolment={**model.enrolment, **rule.to_json()}, prototypes=marks)
