"""Continues a dense model.

A closed form takes in the new rows' statistics, and so ends as a new run on all rows would. A
trained model keeps its coordinates, and rehearses the classes that have new rows; unless its closed
form was nearly as good, and it grows by many new classes.
"""

from dataclasses import replace
from typing import Self

import numpy as np

from manyclass_core.data.labels import UNKNOWN, positions
from manyclass_core.engine.merge import merge
from manyclass_core.engine.plan import Rounds, Then
from manyclass_core.engine.task import Task
from manyclass_core.engine.update import Part, Shapes, Update
from manyclass_core.engine.work import Work
from manyclass_core.errors import InputError
from manyclass_core.model.encoders.dense import DenseEncoder
from manyclass_core.model.enrolment import DenseEnrolment, Scatter
from manyclass_core.model.model import Model
from manyclass_core.model.prototypes import Prototypes
from manyclass_core.numerics.arrays import Array, lengths_of
from manyclass_core.recipes.dense.closed_form import ClosedForm, fit_closed_form, merged_means
from manyclass_core.recipes.dense.enroller import Enroller, mass_of
from manyclass_core.recipes.dense.learner import DenseLearner
from manyclass_core.recipes.dense.origin import Origin, find_origin, matrix_of
from manyclass_core.recipes.dense.plan import check_room
from manyclass_core.recipes.dense.state import Iterate
from manyclass_core.recipes.dense.statistics import ClassSums, Statistics, gather_statistics
from manyclass_core.training.fingerprints import Grid
from manyclass_core.training.folds import Folds, choose_folds
from manyclass_core.training.label_counts import Dataset
from manyclass_core.training.loop import StageLoop
from manyclass_core.training.milestones import Run
from manyclass_core.training.split import SplitRule, split
from manyclass_core.training.validation import Validation
from manyclass_core.updating.rehearsal import Rehearsal

# An old class that gains under this share of its rows would hardly move, and stands still.
_NEGLIGIBLE = 0.02
# The basis is fitted anew once the rows have grown by this factor. Less would not change it.
_REFIT = 1.05


class ContinuedLearner(DenseLearner):
    @classmethod
    def fitted(
        cls, run: Run, data: Dataset, folds: Folds, rule: SplitRule, origin: Origin, width: int
    ) -> Rounds[Self]:
        assert run.init is not None and isinstance(run.init.encoder, DenseEncoder)
        old, basis, enrolment = (
            run.init,
            run.init.encoder.basis,
            DenseEnrolment.of(run.init.enrolment),
        )
        new, held_out = yield from gather_statistics(run, data, rule, origin, folds.copies)
        sources, counts = positions(data.classes, old.classes), data.old_counts + new.classes.counts
        mass = np.full_like(counts, counts.mean()) if data.balanced else data.old_counts + data.mass
        weights = np.where(sources[:, None] == UNKNOWN, np.float32(0), old.weights[sources])
        iterate = Iterate(weights, old.bias[sources], 1 + data.old_counts, enrolment.trained)
        closed = ClosedForm(origin, held_out, basis, None, iterate, enrolment, old.scatter)
        present = np.flatnonzero(new.classes.counts)
        more = new.classes[present]
        means = more.means @ (basis / origin.scale[:, None])
        if not enrolment.trained:
            earlier = enrolment.rule.means(weights[present], data.old_counts[present])
            merged = merged_means(earlier, data.old_counts[present], means, more.counts)
            weights[present] = enrolment.rule.weights(merged, counts[present])
            iterate.bias[present] = enrolment.rule.bias(weights[present], mass[present])
        if old.scatter is not None and not enrolment.trained:
            shares = data.old_counts[present] / counts[present]
            gaps = (means - earlier) * np.sqrt(more.counts * shares / folds.copies)[:, None]
            closed = _with_scatter(run, closed, new, gaps[shares > 0], counts, mass)
        self = cls.of(
            closed,
            rule,
            new.classes.counts,
            closed.iterate.width,
            data=data,
            folds=folds,
            mass=mass,
        )
        if enrolment.trained:
            yield from self._rehearse(old, sources, Prototypes(present, means, more.counts))
        return self

    def refitted(self, run: Run, rule: SplitRule) -> Rounds[Self]:
        assert run.init is not None and isinstance(run.init.encoder, DenseEncoder)
        self.rows = replace(
            self.rows, origin=replace(self.rows.origin, centre=run.init.encoder.centre)
        )
        return super().refitted(run, rule)

    def warm_start(self, run: Run, found: Validation | None) -> float | None:
        """On rows mostly of some classes, stages would let those crowd out the rest. And a closed
        form is shrunk before its stages, which only as many rows as it had can make up for."""
        data = self.data
        if not data.representative or not (
            self.iterate.trained or data.counts.sum() > data.old_counts.sum()
        ):
            return None
        return (
            (found.loss if found else None)
            if self.iterate.trained
            else super().warm_start(run, found)
        )

    def _rehearse(self, old: Model, sources: Array, taught: Prototypes) -> Rounds[None]:
        own, enroller, new = self.iterate, Enroller.of(old), sources[taught.classes] == UNKNOWN
        classes = taught.classes[new]
        start = enroller.start(taught.means[new], taught.rows[new], self.mass[classes])
        own.matrix[classes], own.bias[classes] = start
        self.prototypes = taught.joined(old.prototypes and old.prototypes.for_classes(sources))
        updates = yield Rehearse(self.rows.split, self.model(), taught, self.mass, enroller.leeway)
        weights = merge(own.matrix, updates, "weights", "sum")
        self.iterate = replace(own, weights=weights, bias=merge(own.bias, updates, "bias", "sum"))


_loop = StageLoop("updating.dense", ContinuedLearner)


def continue_dense(run: Run, data: Dataset, old: Model) -> Then:
    origin, grid = yield from _origin(run, data, old)
    folds = yield from choose_folds(run, data, grid)
    if not data.representative:
        folds = replace(folds, edges=folds.edges[:2], finer=None)
    return _loop.start.on(
        (yield from ContinuedLearner.fitted(run, data, folds, folds[0], origin, 0))
    )


def enrol_dense(run: Run, data: Dataset, old: Model) -> Rounds[Model]:
    origin, _ = yield from _origin(run, data, old)
    folds = Folds(data.split, [0, 0])
    return (yield from ContinuedLearner.fitted(run, data, folds, data.split, origin, 0)).model()


def has_old_means(run: Run, data: Dataset, old: Model) -> Rounds[bool]:
    """Whether the model's rows are among these. The means of its m and their n rows of a class
    then differ by 1/m − 1/n of a row's variance, and otherwise by 1/m + 1/n."""
    assert isinstance(old.encoder, DenseEncoder)
    enrolment, known = DenseEnrolment.of(old.enrolment), old.prototypes
    if enrolment.trained and known is None:
        return False
    classes = known.classes if known else np.arange(len(old.classes))
    earlier = known.means if known else enrolment.rule.means(old.weights[:], old.counts)
    origin, _ = yield from _origin(run, data, old)
    new, _ = yield from gather_statistics(run, data, data.split, origin)
    basis = old.encoder.basis / origin.scale[:, None]
    gaps = new.classes[positions(old.classes, data.classes)[classes]].means @ basis - earlier
    variance = (new.within @ basis * basis).sum()
    return bool((gaps**2).sum() < variance * (1 / np.maximum(old.counts[classes], 1)).sum())


def _origin(run: Run, data: Dataset, old: Model) -> Rounds[tuple[Origin, Grid]]:
    """The model's centre, and bounds that hold its rows and the new ones."""
    assert isinstance(old.encoder, DenseEncoder)
    if (width := len(old.encoder.centre)) != run.progress.width:
        raise InputError(f"the model takes {width} features, but rows have {run.progress.width}")
    check_room(run, data)
    run.init = _outgrown(old, data) or old
    own, grid = yield from find_origin(run)
    (low, high), (old_low, old_high) = (
        np.where(np.isinf(own.bounds), own.centre, own.bounds),
        old.bounds,
    )
    bounds = np.array([np.minimum(low, old_low), np.maximum(high, old_high)])
    # One row has no spread of its own, but the model's basis tells each column's size.
    sizes = lengths_of(old.encoder.basis.astype(float))
    return Origin(
        old.encoder.centre, np.where(sizes > 0, sizes, own.scale).astype(np.float32), bounds
    ), grid


def _outgrown(old: Model, data: Dataset) -> Model | None:
    """A trained model's closed form, if it has kept that and new classes call for a new basis."""
    enrolment, known = DenseEnrolment.of(old.enrolment), old.prototypes
    if old.scatter is None or known is None or len(known.classes) < len(old.classes):
        return None
    grown = old.counts.sum() + data.counts @ (data.old_counts == 0)
    if (
        data.representative
        or len(data.counts) == len(old.counts)
        or grown <= _REFIT * old.scatter.fitted_rows
    ):
        return None
    weights = enrolment.rule.weights(known.means[np.argsort(known.classes)], old.counts)
    bias = enrolment.rule.bias(weights, mass_of(old, old.counts))
    return replace(
        old,
        weights=weights,
        bias=bias,
        enrolment=replace(enrolment, trained=False),
        prototypes=None,
    )


def _with_scatter(
    run: Run,
    closed: ClosedForm,
    new: Statistics,
    gaps: Array,
    counts: Array,
    mass: Array,
) -> ClosedForm:
    """`gaps` are the scaled distances between old classes' old and new means, in coordinates."""
    assert closed.scatter is not None
    origin = closed.origin
    old, rule, squares = (
        closed.scatter,
        closed.enrolment.rule,
        np.outer(origin.scale, origin.scale.astype(float)),
    )
    refit = counts.sum() > _REFIT * old.fitted_rows
    within, freedom = (
        old.freedom * old.within * squares + new.freedom * new.within,
        old.freedom + new.freedom + len(gaps),
    )
    if refit or len(gaps):
        to_columns = np.linalg.pinv(closed.basis / origin.scale[:, None].astype(float), rtol=0)
        within += to_columns.T @ (gaps.T.astype(float) @ gaps) @ to_columns
    within /= max(freedom, 1e-9)
    if not refit:
        return replace(closed, scatter=Scatter(within / squares, freedom, old.fitted_rows))
    sums = rule.means(closed.iterate.matrix, counts) @ to_columns.astype(np.float32)
    # The old coordinates lack the columns that were constant, so the new rows' own sums fill them.
    unused = np.eye(len(within)) - closed.basis / origin.scale[:, None] @ to_columns
    sums += (new.classes.means * (new.classes.counts / counts)[:, None]) @ unused.astype(np.float32)
    sums *= mass[:, None]
    classes = ClassSums(sums, mass, counts)
    between = classes.scatter(np.float64) / mass.sum()
    found = Statistics(classes, between, within, freedom, new.copies, new.repeats, new.rounding)
    scale = float(np.median(rule.gains * closed.enrolment.spread**2))
    balanced = closed.enrolment.balanced
    return fit_closed_form(
        run, found, closed.held_out, origin, mass, balanced, len(within), scale, rule.prior
    )


class Rehearse(Task, kind="updating.rehearse"):
    """A class moves by this shard's share of all the rows that it has ever learned from."""

    split: SplitRule
    model: Model
    taught: Prototypes
    mass: Array
    leeway: float

    def may_return(self) -> Shapes:
        return {"weights": self.model.weights.shape, "bias": self.model.bias.shape}

    def perform(self, work: Work) -> Update:
        model, known, examples = self.model, self.taught, split(work, self.split).train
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
