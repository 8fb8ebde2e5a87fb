"""A run that continues a dense model. Its coordinates stay, so its weights keep their meaning."""

from dataclasses import dataclass, replace

import numpy as np

from manyclass_core.data.labels import UNKNOWN, positions
from manyclass_core.engine.merge import merge
from manyclass_core.engine.plan import Rounds, Then, transition
from manyclass_core.engine.task import Task
from manyclass_core.engine.update import Part, Shapes, Update
from manyclass_core.engine.work import Work
from manyclass_core.errors import InputError
from manyclass_core.model.encoders.dense import DenseEncoder
from manyclass_core.model.enrolment import DenseEnrolment
from manyclass_core.model.model import Model
from manyclass_core.model.prototypes import Prototypes
from manyclass_core.numerics.arrays import Array
from manyclass_core.recipes.dense.closed_form import absorb, prototypes_of, with_held_out_rows
from manyclass_core.recipes.dense.enroller import Enroller, mass_of
from manyclass_core.recipes.dense.origin import find_origin, matrix_of
from manyclass_core.recipes.dense.plan import (
    check_size,
    conclude,
    model_of,
    open_stage,
    schedule_of,
)
from manyclass_core.recipes.dense.rows import DenseRows
from manyclass_core.recipes.dense.state import Baseline, DenseState, Iterate
from manyclass_core.recipes.dense.statistics import gather_statistics
from manyclass_core.recipes.dense.transfer import Transfer
from manyclass_core.recipes.dense.validation import explained_share, validate
from manyclass_core.training.label_counts import Dataset
from manyclass_core.training.milestones import Run, reach, record
from manyclass_core.training.split import SplitRule, split
from manyclass_core.training.stages import Stages
from manyclass_core.updating.rehearsal import Rehearsal

# The share of the old model's rows that a run's rows must speak for, for it to train all classes.
_LEAST_COVERED = 0.9
# An old class that gains under this share of its rows would hardly move, and stands still.
_NEGLIGIBLE = 0.02


@dataclass(eq=False)
class Continuation:
    dense: DenseState
    mass: Array  # of each class, old rows and new
    taught: Prototypes | None  # the classes that have new rows, if the model has been trained


def continue_dense(run: Run, data: Dataset, old: Model) -> Then:
    """New classes start from their means. Old ones take in their new rows, or are trained on."""
    encoder, width, enrolment = old.encoder, run.progress.width, DenseEnrolment.of(old.enrolment)
    assert isinstance(encoder, DenseEncoder)
    if len(encoder.centre) != width:
        raise InputError(
            f"the model to continue takes {len(encoder.centre)} features, but rows have {width}"
        )
    check_size(run, data)
    origin = replace((yield from find_origin(run)), centre=encoder.centre)
    seen, _, held_out = yield from gather_statistics(data.split, origin)
    run.progress.fraction = 0.2

    sources = positions(data.classes, old.classes)
    known = sources != UNKNOWN
    weights = np.where(known[:, None], old.weights[sources], np.float32(0))
    bias, counts = old.bias[sources], np.where(known, old.counts[sources], np.float32(0))
    present = np.flatnonzero(seen.counts > 0)
    more, taught = seen[present].through(encoder.basis / origin.scale[:, None]), None
    if enrolment.trained:
        means, new = more.sums / more.mass[:, None], ~known[present]
        weights[present[new]], bias[present[new]] = Enroller.of(old).start(
            means[new], more.counts[new], mass_of(old, more.mass[new])
        )
        taught = Prototypes(present, means, more.counts)
    else:
        mass = mass_of(old, counts[present]) * known[present]
        weights[present], bias[present] = absorb(
            enrolment.rule, weights[present], mass, counts[present], more
        )
    state = DenseState(
        replace(data, counts=data.counts + counts, columns=data.columns or old.columns),
        DenseRows(data.split, origin, encoder.basis, seen.counts),
        seen.mass,
        # Adagrad's sums grow by about 1 a row, so a class moves less the more it has learned.
        Iterate(weights, bias, 1 + counts),
        Transfer(weights.shape[1]),
        Stages(),
        enrolment,
        held_out,
    )
    if taught:
        state.prototypes = taught.joined(old.prototypes and old.prototypes.for_classes(sources))
    else:
        state.prototypes = prototypes_of(state, counts + seen.counts)
    if _covers(counts, data.counts):
        return resume.on(state)
    return enrol.on(
        Continuation(state, mass_of(old, counts + seen.mass).astype(np.float32), taught)
    )


def _covers(old: Array, new: Array) -> bool:
    """Whether stages may run. On rows mostly of some classes, those would crowd out the rest.

    A class is covered if it has as many rows as it had, or at least half its old share of them.
    """
    worth = max(1, 2 * old.sum() / new.sum())
    return bool(np.minimum(old, worth * new).sum() >= _LEAST_COVERED * old.sum())


@transition("updating.resume")
def resume(run: Run, state: DenseState) -> Then:
    """Start the stages from the model that this run continues."""
    found = yield from validate(state)
    reach(run, "continued model", model_of(run, state), found)
    if found is None:
        return conclude.on(state)
    state.baseline, explained = Baseline(found.losses, found.losses), explained_share(state, found)
    course = schedule_of(run, state).first_course(found.loss, explained, run.settings.step_size)
    return open_stage(run, state, "finish", course)


@transition("updating.enrol")
def enrol(run: Run, state: Continuation) -> Then:
    """Teach the classes that have rows in this run, and leave the others exactly as they are."""
    dense, start = state.dense, state.dense.iterate
    if state.taught:
        dense.iterate = yield from _rehearse(run, state, start, everything=False)
    model = model_of(run, dense)
    found = yield from validate(dense)
    # Not `reach`: familiarity must not be measured anew on the rows of a few classes.
    scores = [found.score(shard) for shard in range(run.shards)] if found else []
    record(run, "enrolled classes", found.score() if found else None, scores, lambda: model)
    if not state.taught:
        run.best = with_held_out_rows(dense, model)
    elif len(dense.held_out.classes) and run.has_time_for():
        final = yield from _rehearse(run, state, start, everything=True)
        run.best = replace(model, weights=final.weights, bias=final.bias)
    run.progress.fraction = 1.0
    return None


def _rehearse(run: Run, state: Continuation, start: Iterate, everything: bool) -> Rounds[Iterate]:
    assert run.init and state.taught
    model = replace(model_of(run, state.dense), weights=start.weights, bias=start.bias)
    leeway = Enroller.of(run.init).leeway
    updates = yield Rehearse(
        state.dense.data.split, model, state.taught, state.mass, leeway, everything
    )
    weights = merge(start.weights, updates, "weights", "sum")
    return replace(start, weights=weights, bias=merge(start.bias, updates, "bias", "sum"))


class Rehearse(Task, kind="updating.rehearse"):
    """A class moves by this shard's share of all the rows that it has ever learned from."""

    split: SplitRule
    model: Model
    taught: Prototypes
    mass: Array
    leeway: float
    everything: bool

    def may_return(self) -> Shapes:
        return {"weights": self.model.weights.shape, "bias": self.model.bias.shape}

    def perform(self, work: Work) -> Update:
        model, known, sides = self.model, self.taught, split(work, self.split)
        examples = sides.everything if self.everything else sides.train
        moving = known.classes[known.rows >= _NEGLIGIBLE * model.counts[known.classes]]
        if not len(examples := examples[np.isin(examples.codes, moving)]):
            return {}
        classes, own_counts = np.unique(examples.codes, return_counts=True)
        places = known.classes.searchsorted(classes)
        taught = Prototypes(classes, known.means[places], known.rows[places])
        rehearsal = Rehearsal(model, taught, self.mass, self.leeway, work.random(), work.tick)
        weights, bias = rehearsal.fit(matrix_of(work), examples)
        shares = (own_counts / model.counts[classes]).astype(np.float32)
        return {
            "weights": Part((weights - model.weights[classes]) * shares[:, None], classes),
            "bias": Part((bias - model.bias[classes]) * shares, classes),
        }
