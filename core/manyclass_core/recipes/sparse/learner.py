"""The default recipe for text and sparse rows, as the stage loop plays it.

A stage is one pass. Each of its rounds of local steps is followed by one that finds the class
means anew. Recovery adds the sparse term.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from manyclass_core.engine.merge import merge
from manyclass_core.engine.plan import Rounds
from manyclass_core.engine.progress import Phase
from manyclass_core.model.encoders.sparse import SparseEncoder
from manyclass_core.model.enrolment import SparseEnrolment
from manyclass_core.model.model import Model
from manyclass_core.numerics.arrays import Array
from manyclass_core.recipes.sparse.closed_form import bias_of
from manyclass_core.recipes.sparse.features import start_table
from manyclass_core.recipes.sparse.means import find_means
from manyclass_core.recipes.sparse.recovery import fill_term, new_term
from manyclass_core.recipes.sparse.rows import SparseRows
from manyclass_core.recipes.sparse.schedule import Schedule
from manyclass_core.recipes.sparse.state import Inherited, Iterate
from manyclass_core.recipes.sparse.steps import Steps
from manyclass_core.recipes.sparse.validation import Validate
from manyclass_core.training.calibration import Parameter, effect
from manyclass_core.training.folds import Folds
from manyclass_core.training.label_counts import Dataset
from manyclass_core.training.learner import Learner, Pace
from manyclass_core.training.milestones import Run
from manyclass_core.training.split import SplitRule
from manyclass_core.training.validation import SampledLogits, Validation

# A pass, or the sparse term, is worth it if it cuts the validation loss by this share.
_WORTHWHILE = 0.005
# With fewer validation rows than this a verdict is mostly chance, and the whole recipe is followed.
_TELLING = 200
_BLIND_PASSES = 4
# The encoder's scale usually falls to about this share once the sparse term speaks too.
_BESIDE_TERM = 0.75
# Before training, classes lie closer together and want at least this much more of it.
_UNTRAINED = 2.0


@dataclass(frozen=True, eq=False)
class Start:
    """What a run builds on: a continued model's parts, or empty ones."""

    table: Array  # with zeros for the new features, from `known` on
    known: int
    accumulators: Array
    scale: float
    prior: float
    inherited: Inherited


@dataclass(eq=False, kw_only=True)
class SparseLearner(Learner):
    iterate: Iterate
    before: Iterate | None = None
    best: Iterate | None = None
    rows: SparseRows
    start: Start
    round_seconds: float  # about what a short stage takes, and so does ending the run

    @classmethod
    def fitted(
        cls, run: Run, data: Dataset, folds: Folds, rows: SparseRows, start: Start
    ) -> Rounds[Self]:
        table = yield from start_table(run, rows, start.inherited, start.table, start.known)
        began = run.seconds
        means = yield from find_means(rows, table, "train", start.inherited)
        scale = start.scale * (1 if start.known else _UNTRAINED)
        iterate = Iterate(table, start.accumulators, means, scale, start.prior)
        seconds = 2 * (run.seconds - began)
        if not folds.refit:  # Nothing will start again, so the table of zeros can go.
            start = replace(start, table=start.table[:0].copy())
        return cls(
            data=data, folds=folds, iterate=iterate, rows=rows, start=start, round_seconds=seconds
        )

    def refitted(self, run: Run, rule: SplitRule) -> Rounds[Self]:
        return self.fitted(run, self.data, self.folds, replace(self.rows, split=rule), self.start)

    def warm_start(self, run: Run, found: Validation | None) -> float | None:
        """The closed form's calibration says nothing about a trained encoder's."""
        self.iterate = replace(self.iterate, scale=self.start.scale, prior=self.start.prior)
        return found.loss if found else math.inf

    def pace(self, run: Run) -> Pace:
        found, passes = self.course.validation, schedule_of(run, self.data).most_passes
        blind = found is None or found.rows < _TELLING
        # Large steps may spend the first pass on finding their size.
        return Pace(_WORTHWHILE, 0, min(passes, _BLIND_PASSES) if blind else passes, 2, blind)

    def has_time_for_stage(self, run: Run) -> bool:
        return run.has_time_for(2 * self.round_seconds)

    def open_stage(self, run: Run, phase: Phase, step_share: float) -> None:
        self.stages.open(run, phase, schedule_of(run, self.data).stage(self.stages.done))

    def take_round(self, run: Run) -> Rounds[bool]:
        schedule, old, rows = schedule_of(run, self.data), self.iterate, self.rows
        sent = rows, old.table, old.accumulators, old.means, schedule.scale, schedule.draws
        updates = yield from self.stages.take_round(run, partial(Steps, *sent))
        table = merge(old.table, updates, "table", "agreement")
        accumulators = merge(old.accumulators, updates, "accumulators", "sum")
        self.iterate = replace(old, table=table, accumulators=accumulators)
        del old, sent, updates
        means = yield from find_means(rows, table, "train", self.start.inherited)
        self.iterate = replace(self.iterate, means=means)
        if self.stages.done % 1 and self.has_time_for_stage(run):
            self.open_stage(run, run.progress.phase, 1)
            return False
        return True

    def recover(self, run: Run) -> Rounds[bool]:
        # A continued model has a term if it had one: new rows cannot speak for the old classes.
        own, term, scale = self.iterate, self.start.inherited.term, self.iterate.scale
        if not self.start.known:
            term, scale = (
                new_term(run, self.rows.vocabulary, self.data.counts, own.table),
                scale * _BESIDE_TERM,
            )
        if term is not None:
            run.progress.phase = "recovery"
            self.iterate = replace(
                own, scale=scale, term=(yield from fill_term(self.rows, term, "train"))
            )
        return term is not None

    def validate(
        self, rule: SplitRule | None = None, every: int = 1, pilot: Validation | None = None
    ) -> Rounds[Validation | None]:
        own, rows = self.iterate, replace(self.rows, split=rule or self.rows.split)
        bias = bias_of(own.means.mass, own.prior)
        updates = yield Validate(rows, own.table, own.means, own.scale, bias, own.term, every)
        sample = SampledLogits.gather(updates, rows.split)
        return (
            None
            if sample is None
            else Validation(replace(sample, lengths=sample.lengths / own.scale), bias)
        )

    def norms(self) -> Array:
        return np.full(self.rows.classes, self.iterate.scale, np.float32)

    def parameters(self) -> list[Parameter]:
        own = self.iterate
        spread = 0.3 if self.data.uneven else 1e-6
        parameters = [Parameter(0.7, [0]), Parameter(spread, offset=bias_of(own.means.mass, 1))]
        if own.term is None:
            return parameters
        # Among many classes, the match tends to overrate what the evidence counts too.
        spread = 3 / max(abs(own.term.evidence_weight), 1e-3)
        return [*parameters, Parameter(0.4, [1]), Parameter(spread, [2], signed=True)]

    def calibrate(self, values: Sequence[float]) -> tuple[Array, Array]:
        own = self.iterate
        gains, bias = effect(self.parameters(), values, bias_of(own.means.mass, own.prior))
        scale, *others = gains[0].tolist()
        term, prior = own.term and own.term.scaled(*others), own.prior + values[1]
        self.iterate = replace(own, scale=own.scale * scale, prior=prior, term=term)
        return gains, bias

    def heat(self, factor: float) -> None:
        own = self.iterate
        term = own.term and own.term.scaled(factor, factor)
        self.iterate = replace(own, scale=own.scale * factor, prior=own.prior * factor, term=term)

    def absorb(self, run: Run) -> Rounds[None]:
        own, rows = self.iterate, self.rows
        if rows.split.high:
            means = yield from find_means(rows, own.table, "held_out", own.means)
            term = own.term and (yield from fill_term(rows, own.term, "held_out"))
            self.iterate = replace(own, means=means, term=term)

    def model(self) -> Model:
        rows, own, data = self.rows, self.iterate, self.data
        return Model(
            data.classes,
            SparseEncoder(
                rows.featuriser, rows.vocabulary, own.table, own.scale, own.term
            ).compact(),
            own.means.directions.astype(np.float32),
            bias_of(own.means.mass, own.prior),
            data.counts + data.old_counts,
            enrolment=SparseEnrolment(own.prior, data.balanced),
            columns=data.columns,
            reading=data.reading,
        )

    @property
    def size(self) -> int:
        return self.iterate.means.directions.size


def schedule_of(run: Run, data: Dataset) -> Schedule:
    rows = run.progress.rows
    return Schedule(rows, float(data.counts.sum()) / rows, run.progress.classes)
