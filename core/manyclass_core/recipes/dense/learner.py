"""The default recipe for dense rows, as the stage loop plays it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, starmap
from typing import Any, Self

import numpy as np

from manyclass_core.engine.plan import Rounds
from manyclass_core.engine.progress import Phase
from manyclass_core.model.cores import for_class_blocks
from manyclass_core.model.enrolment import DenseEnrolment, Scatter
from manyclass_core.model.familiarity import LEAST_ROWS
from manyclass_core.model.model import Model
from manyclass_core.model.prototypes import Prototypes
from manyclass_core.model.quantised import norms_of
from manyclass_core.numerics.arrays import Array, lengths_of
from manyclass_core.recipes.dense.absorbing import absorbed
from manyclass_core.recipes.dense.closed_form import ClosedForm, fit_closed_form
from manyclass_core.recipes.dense.forecast import forecast
from manyclass_core.recipes.dense.origin import Origin
from manyclass_core.recipes.dense.recovery import recover_weights
from manyclass_core.recipes.dense.rows import FEW_ROWS, DenseRows
from manyclass_core.recipes.dense.schedule import DRAWS, Schedule
from manyclass_core.recipes.dense.state import Iterate, Linear
from manyclass_core.recipes.dense.statistics import HeldOut, gather_statistics
from manyclass_core.recipes.dense.steps import take_round
from manyclass_core.recipes.dense.transfer import Transfer
from manyclass_core.recipes.dense.validation import validate
from manyclass_core.training.calibration import Parameter, effect
from manyclass_core.training.folds import ENOUGH_ROWS, Folds
from manyclass_core.training.label_counts import Dataset
from manyclass_core.training.learner import Learner, Pace
from manyclass_core.training.memory import Needs, shortage
from manyclass_core.training.milestones import Run
from manyclass_core.training.split import SplitRule
from manyclass_core.training.validation import Validation

# Each band of the closed form's coordinates may get a scale of its own. The first is this wide,
# and the others double, as the variance between classes falls about as a power.
_FIRST_BAND = 32
# How far calibration expects to move a scale that is a guess, and a correction that should be 0.
_LOOSE, _TIGHT = 2, 0.3
# Real classes have heavy tails, and take from 0.03 to 0.3 of the scale of Gaussian ones.
_FIRST_SCALE = 0.2
# What a small class's mean is worth against its first steps, in nats of the closed form's loss.
_TRUST = 40
# A closed form that leaves under a tenth of the loss leaves small classes no errors to learn from.
_EXPLAINED = 0.9
# So many nats are two or three points of top-1: less than growing in stale coordinates loses.
_NEAR = 0.2
# A narrower model that loses fewer nats than this draws negatives as good as the whole one does.
_SKETCH_LOSS = 0.05
# At an eighth of the first step nothing moves; the second bound only ends a run that creeps.
_HALVINGS, _MOST_STAGES = 3, 16


@dataclass(eq=False, kw_only=True)
class DenseLearner(Linear, Learner):
    sketches = True

    iterate: Iterate
    before: Iterate | None = None
    best: Iterate | None = None
    enrolment: DenseEnrolment
    held_out: HeldOut
    scatter: Scatter | None = None
    variances: Array | None = None  # of each coordinate; a continued model is never projected
    prototypes: Prototypes | None = None
    penalties: Array | None = None  # bands × classes: the closed form's bias, less the prior
    ridged: Array | None = None  # of each class's damping, until recovery has been trained on
    kept_share: float = 1.0  # of the closed form, that the stages start from
    trust: float = 0.0
    evened: bool = False  # whether all classes get weights of one length, and no bias

    @classmethod
    def fitted(
        cls, run: Run, data: Dataset, folds: Folds, rule: SplitRule, origin: Origin, width: int
    ) -> Rounds[Self]:
        found, held_out = yield from gather_statistics(run, data, rule, origin, folds.copies)
        # Of the same total on every fold, or the logits, which familiarity heeds, would all shift.
        own = found.classes.mass * (data.mass.sum() / found.classes.mass.sum())
        mass = own if data.uneven and not data.balanced else data.mass
        scale = _FIRST_SCALE if (data.counts.sum() / folds.copies - len(mass)) >= LEAST_ROWS else 1
        closed = fit_closed_form(
            run, found, held_out, origin, mass, data.balanced, width, scale, scale
        )
        return cls.of(closed, rule, found.classes.counts, width, data=data, folds=folds, mass=mass)

    @classmethod
    def of(
        cls, closed: ClosedForm, rule: SplitRule, counts: Array, width: int, **others: Any
    ) -> Self:
        own = vars(closed) | others
        rows = DenseRows(rule, own.pop("origin"), own.pop("basis"), counts)
        return cls(rows=rows, transfer=Transfer(width), **own)

    def refitted(self, run: Run, rule: SplitRule) -> Rounds[Self]:
        origin, width = self.rows.origin, self.transfer.projected_width
        fresh = yield from self.fitted(run, self.data, self.folds, rule, origin, width)
        return replace(fresh, kept_share=self.kept_share, trust=self.trust)

    def warm_start(self, run: Run, found: Validation | None) -> float | None:
        """A class's mean holds its own rows, so the closed form looks better on them than it is,
        and steps fail to correct it. The less of the labels it explains, the less of it is kept."""
        width, prior = self._projected_width, np.log(self.mass / self.mass.sum())
        bands = self._edges().index(width)
        bias, counts = self._closed_bias(bands), self.rows.counts + self.data.old_counts
        small = self.rows.usual_class <= 2 * FEW_ROWS
        if found:
            schedule, leading = self._schedule(run, width), found.of_bands(bands, bias)
            enough = run.settings.closed_form and self._explained(found) > _EXPLAINED
            if small and schedule.expensive and enough:
                return None
            if lack := shortage(self.data.machines, Needs.of_stages(run.progress.model_bytes)):
                run.progress.notes.append(f"The run ended at the closed form. For stages, {lack}.")
                return None
            self.kept_share = self._explained(leading) if run.settings.closed_form else 0
            self.trust = _TRUST * self.kept_share**2 * leading.loss
            # Where a few long rows make most of the variance, the usual row needs longer steps.
            mean = self.iterate.width if self.variances is None else self.variances.sum()
            usual = mean / max(np.median(found.sample.lengths) ** 2, 1e-9)
            given = run.settings.step_size
            self.course.step_share = given / schedule.step_size if given else max(float(usual), 1)
        elif not self.course.fold:
            return None
        # Grown from zero on a few rows, classes of one size differ in length mostly by chance.
        self.evened = small and not run.settings.closed_form and not self.data.uneven
        chosen, rows = Prototypes.choose(counts)
        means = self.enrolment.rule.means(self.iterate.weights[chosen], counts[chosen])
        self.prototypes, share = Prototypes(chosen, means, rows), self.kept_share
        # Trust shortens a small class's first steps, or one stray row would outweigh its mean.
        accumulators = 1 + self.data.old_counts + self.trust * FEW_ROWS / (FEW_ROWS + counts)
        bias = share * bias + (1 - share) * prior
        self.iterate = Iterate(share * self.iterate.matrix[:, :width], bias, accumulators)
        return leading.under(np.full((len(bias), 1), share, np.float32), bias).loss if found else 0

    def pace(self, run: Run) -> Pace:
        # Few validation rows can show little, so less is asked of them; unless the classes are so
        # small that steps may only have memorised them.
        shown = self.course.validation.rows / ENOUGH_ROWS if self.course.validation else 1
        caution = min(1, max(shown, FEW_ROWS * self.folds.copies / self.rows.usual_class))
        return Pace(
            self._schedule(run).bar, _HALVINGS, _MOST_STAGES, caution=caution, finishes=True
        )

    def open_stage(self, run: Run, phase: Phase, step_share: float) -> None:
        schedule, self.ridged = self._schedule(run), None
        self.transfer = replace(self.transfer, low_bandwidth=schedule.low_bandwidth)
        number = len(self.course.steps) - 1
        self.stages.open(run, phase, schedule.stage(number, step_share * schedule.step_size))

    def take_round(self, run: Run) -> Rounds[bool]:
        yield from take_round(
            run, self, _draws(run), run.settings.merge or "agreement", bounded=True
        )
        if self.stages.ended and self.evened:
            weights = self.iterate.matrix * _evening(self.iterate.matrix)
            self.iterate = replace(
                self.iterate, weights=weights, bias=np.zeros_like(self.iterate.bias)
            )
        return self.stages.ended

    def recover(self, run: Run) -> Rounds[bool]:
        if self.variances is None or self.iterate.width == len(self.variances):
            return False
        run.progress.phase = "recovery"
        self.ridged = yield from recover_weights(self, self.variances, _draws(run))
        accumulators = self.iterate.accumulators * self.variances.mean()
        self.iterate = replace(self.iterate, accumulators=accumulators)
        return True

    def validate(
        self, rule: SplitRule | None = None, every: int = 1, pilot: Validation | None = None
    ) -> Rounds[Validation | None]:
        """Negatives are drawn by the fewest leading bands that did nearly as well as all."""
        edges, sketch = self._edges(), None
        for bands in range(len(edges) - 2, 0, -1) if pilot else ():
            bias = self._closed_bias(bands)
            if pilot and pilot.of_bands(bands, bias).loss < pilot.loss + _SKETCH_LOSS:
                sketch = edges[bands], bias
        return validate(self, edges, rule, every, sketch)

    def norms(self) -> Array:
        return norms_of(self.iterate.weights)

    def forecast(self, found: Validation) -> Rounds[tuple[Validation, Array]]:
        if self.iterate.trained:
            return found, self.norms()
        found, norms = yield from forecast(self, self.enrolment.rule, self.folds.copies, found)
        return found, np.concatenate([self.norms(), norms])

    def parameters(self) -> list[Parameter]:
        """First a temperature, which reorders no classes; then the weight of their sizes."""
        every, data = range(len(self._edges()) - 1), self.data
        unequal = not data.balanced and (data.uneven or (data.mass != data.counts).any())
        sizes = np.log(self.mass / self.mass.mean()) * unequal
        own = [
            Parameter(_LOOSE, every, offset=self.iterate.bias),
            Parameter(1, offset=sizes, optional=True),
        ]
        if not self.iterate.trained:
            penalties = self._penalties()
            return own + [
                Parameter(_TIGHT, [b], offset=penalties[b], optional=True) for b in every[1:]
            ]
        if data.uneven:  # Rare classes overfit their few rows.
            rarity = (self.rows.counts + data.old_counts) ** -0.5
            own += [
                Parameter(_TIGHT, every, rarity, optional=True),
                Parameter(1, offset=rarity, optional=True),
            ]
        shares = [] if self.ridged is None else [self.ridged, 1 - self.ridged]
        return own + [Parameter(_LOOSE, [1], gain=share) for share in shares]

    def calibrate(self, values: Sequence[float]) -> tuple[Array, Array]:
        old, edges = self.iterate, self._edges()
        # Another fold's closed form may have a band more or less.
        values = [*values, *[0] * len(parameters := self.parameters())][: len(parameters)]
        gains, bias = effect(parameters, values, old.bias)
        if not old.trained:  # Then all classes have the same gains.
            rule, self.penalties = self.enrolment.rule, self._penalties() * gains[0, :, None]
            prior, columns = (
                rule.prior * (1 + values[0]) + values[1],
                np.repeat(gains[0], np.diff(edges)),
            )
            self.enrolment = replace(
                self.enrolment, rule=replace(rule, gains=rule.gains * columns, prior=prior)
            )
            self.iterate = replace(
                old, weights=old.weights * columns, bias=self._closed_bias(len(edges))
            )
            return gains, self.iterate.bias
        weights = np.empty_like(old.matrix)
        for band, (start, stop) in zip(gains.T, pairwise(edges), strict=True):
            np.multiply(old.matrix[:, start:stop], band[:, None], out=weights[:, start:stop])
        if self.evened and self.ridged is not None:  # Recovery has given them new lengths.
            weights *= (evening := _evening(weights))
            gains, bias = gains * evening, np.zeros_like(bias)
        self.iterate = replace(old, weights=weights, bias=bias)
        return gains, bias

    def heat(self, factor: float) -> None:
        old, rule, self.penalties = self.iterate, self.enrolment.rule, None
        self.iterate = replace(old, weights=old.weights * factor, bias=factor * old.bias)
        rule = replace(rule, gains=factor * rule.gains, prior=factor * rule.prior)
        self.enrolment = replace(self.enrolment, rule=rule)

    def absorb(self, run: Run) -> Rounds[None]:
        yield from ()
        self.iterate = absorbed(self, self.held_out)

    def model(self) -> Model:
        model, enrolment, width = super().model(), self.enrolment, self.iterate.width
        if not self.iterate.trained:
            return replace(model, enrolment=enrolment, scatter=self.scatter)
        assert self.prototypes is not None
        means = np.ascontiguousarray(self.prototypes.means[:, :width])
        enrolment = replace(enrolment, rule=enrolment.rule.leading(width), trained=True)
        model = replace(
            model, enrolment=enrolment, prototypes=replace(self.prototypes, means=means)
        )
        # With every class's mean it can fall back on the closed form, should it grow much.
        closed, own = self.course.baseline, self.course.validation
        near = closed is None or own is None or closed.mean() < own.loss + _NEAR
        whole = means.shape == (len(model.bias), self.rows.basis.shape[1])
        return replace(model, scatter=self.scatter) if near and whole else model

    @property
    def size(self) -> int:
        return self.iterate.weights.size

    @property
    def _projected_width(self) -> int:
        """A fold in which some columns are constant has fewer coordinates."""
        return int(min(self.transfer.projected_width, self.rows.basis.shape[1]))

    def _edges(self) -> list[int]:
        (classes, width), projected = self.iterate.weights.shape, self._projected_width
        if self.iterate.trained:
            recovered = self.ridged is not None and projected < width
            return [0, projected, width] if recovered else [0, width]
        edges = (_FIRST_BAND << band for band in range(width.bit_length()))
        return sorted({0, *(at for at in edges if at < min(width, classes)), projected, width})

    def _penalties(self) -> Array:
        if self.penalties is None:
            rule, weights, bands = (
                self.enrolment.rule,
                self.iterate.weights,
                [*starmap(slice, pairwise(self._edges()))],
            )

            def of_block(block: slice) -> Array:
                some = weights[block]
                return np.array([rule.penalty(some, band) for band in bands])

            self.penalties = np.hstack(for_class_blocks(of_block, len(weights)))
        return self.penalties

    def _closed_bias(self, bands: int) -> Array:
        """What goes with so many leading bands."""
        if self.iterate.trained:
            return self.iterate.bias
        prior = np.float32(self.enrolment.rule.prior) * np.log(self.mass)
        bias: Array = self._penalties()[:bands].sum(axis=0) + prior
        return bias

    def _explained(self, found: Validation) -> float:
        """How much of the loss of guessing by class size the model removes."""
        chances = self.mass[found.sample.classes[:, 0]] / self.mass.sum()
        blind = float(np.average(-np.log(chances), weights=found.sample.weights))
        return 1 - found.loss / blind if found.loss < blind else 0

    def _schedule(self, run: Run, width: int | None = None) -> Schedule:
        size = run.progress.rows, run.progress.classes, width or self.iterate.width
        from_zero, link_speed = not run.settings.closed_form, run.settings.link_speed
        return Schedule(*size, run.shards, from_zero, link_speed, self.data.alike)


def _evening(weights: Array) -> Array:
    lengths = lengths_of(weights)[:, None]
    gains: Array = np.divide(lengths.mean(), lengths, out=np.ones_like(lengths), where=lengths > 0)
    return gains


def _draws(run: Run) -> int:
    return run.progress.classes if run.settings.class_sampling is False else DRAWS
