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
from manyclass_core.engine.update import Update
from manyclass_core.model.encoders.sparse import SparseEncoder
from manyclass_core.model.encoders.sparse_term import READINGS, SparseTerm
from manyclass_core.model.enrolment import SparseEnrolment
from manyclass_core.model.learned import disputed
from manyclass_core.model.model import Model
from manyclass_core.numerics.arrays import Array, distinct
from manyclass_core.recipes.sparse.closed_form import bias_of
from manyclass_core.recipes.sparse.dual import Projected, train_term
from manyclass_core.recipes.sparse.features import find_features, start_table
from manyclass_core.recipes.sparse.means import add_to_means, find_means, find_shared_means
from manyclass_core.recipes.sparse.recovery import fill_term, new_term
from manyclass_core.recipes.sparse.rows import SparseRows
from manyclass_core.recipes.sparse.schedule import FEWEST_PASSES, POOL, Schedule
from manyclass_core.recipes.sparse.state import Inherited, Iterate
from manyclass_core.recipes.sparse.steps import Steps
from manyclass_core.recipes.sparse.validation import Validate
from manyclass_core.training.calibration import Parameter, effect, fit_values
from manyclass_core.training.folds import Folds
from manyclass_core.training.label_counts import Dataset
from manyclass_core.training.learner import Learner, Pace
from manyclass_core.training.memory import Needs, check_memory
from manyclass_core.training.milestones import Run
from manyclass_core.training.sent_weights import SentWeights
from manyclass_core.training.slices import sample_by_slices
from manyclass_core.training.softmax import Pool
from manyclass_core.training.split import SplitRule
from manyclass_core.training.validation import SampledLogits, Validation

# A pass is worth another if it cuts the validation loss by this share.
_WORTHWHILE = 0.005
# Large enough that a rare feature moves by its gradient, and not by a whole step at first sight.
_FIRST_ACCUMULATOR = 0.3
# The encoder's scale usually falls to about this share once the sparse term speaks too.
_BESIDE_TERM = 0.6
# Before training, classes lie closer together and want at least this much more of it.
_UNTRAINED = 2.0
# How far the weights of the term's readings usually lie from their first guesses. Long rows
# have little in common, so their margins are all low and may need a very large weight.
_READING_SPREADS = 7.0, 7.0, 70.0, 7.0
# With several labels a row, the log-loss is mostly about the lesser ones, and gives the margins
# too little credit for the best. They get this share of the encoder's scale more, or less with
# few labels a row. That gains a point of precision at 1, and costs 2 to 4% of log-loss.
_MARGIN_BONUS, _LOW_MARGIN = 0.8, READINGS.index("low_margin_weight")
# In so few rows of a class, each of so many words, most words are there by chance: all noise.
_FEW_ROWS, _LONG = 32, 40
# Where the passes are fixed and the term is sure to follow, earlier scores only show progress.
_GLANCE = 4
# Of the labels that contradict another, so many may be slips, but never this share of all.
_SLIPS, _DISPUTED = 100, 0.02


@dataclass(eq=False, kw_only=True)
class SparseLearner(Learner):
    iterate: Iterate
    before: Iterate | None = None
    best: Iterate | None = None
    rows: SparseRows
    known: SparseEncoder  # as the run found it
    inherited: Inherited
    old_term: SparseTerm | None  # its term, over this run's features
    round_seconds: float  # about what a short stage takes, and so does ending the run
    pool: Pool | None  # for the next steps
    glance: int  # before the term is there, one validation row in so many is scored
    unexplained: float = 0.5  # the stages' validation loss, as a share of that of an even guess

    @classmethod
    def fitted(
        cls,
        run: Run,
        data: Dataset,
        folds: Folds,
        rule: SplitRule,
        known: SparseEncoder,
        old: Inherited,
    ) -> Rounds[Self]:
        progress = run.progress
        schedule = schedule_of(run, data)
        paired = known.vocabulary.paired if len(known.table) else schedule.affords_pairs
        encoder, rows = yield from find_features(known, rule, "train", paired)
        table = encoder.table
        if (wider := schedule.width - table.shape[1]) > 0:
            table = np.pad(table, ((0, 0), (0, wider)))
        progress.width, progress.fraction = len(rows.vocabulary), max(progress.fraction, 0.15)
        progress.model_bytes = 4 * table.shape[1] * (len(table) + progress.classes)
        check_memory(data.machines, Needs.of_stages(progress.model_bytes))
        accumulators = np.full(len(table), _FIRST_ACCUMULATOR, np.float32)
        accumulators[: len(known.table)] += old.stiffness
        bits = schedule.bits(run.shards, len(table))
        table = yield from start_table(rows, old, known, table, run.settings.seed, bits)
        began, sent = run.seconds, SentWeights.of(table, bits)
        means = yield from find_means(rows, sent, old)
        scale = known.scale * (1 if len(known.table) else _UNTRAINED)
        settled = schedule.most_passes == FEWEST_PASSES and not (
            run.init or run.settings.time_limit
        )
        return cls(
            data=data,
            folds=folds,
            iterate=Iterate(table, sent, accumulators, means, scale, old.prior),
            rows=rows,
            known=known,
            inherited=old,
            old_term=encoder.term,
            round_seconds=2 * (run.seconds - began),
            pool=_pool(run, data, means.mass),
            glance=_GLANCE if data.many and settled else 1,
        )

    def refitted(self, run: Run, rule: SplitRule) -> Rounds[Self]:
        fresh = yield from self.fitted(run, self.data, self.folds, rule, self.known, self.inherited)
        return replace(fresh, unexplained=self.unexplained)

    def warm_start(self, run: Run, found: Validation | None) -> float | None:
        """The closed form's calibration says nothing about a trained encoder's."""
        self.iterate = replace(self.iterate, scale=self.known.scale, prior=self.inherited.prior)
        return math.inf

    def pace(self, run: Run) -> Pace:
        if self._unwatched:
            return Pace(0, 0, 1, blind=True)
        # Large steps may spend the first pass on finding their size. The term is always kept:
        # besides what validation shows, it is the model's memory of the rows.
        passes, recovered = schedule_of(run, self.data).most_passes, self.iterate.term is not None
        return Pace(_WORTHWHILE, 0, passes if passes > FEWEST_PASSES else 1, 2, blind=recovered)

    @property
    def _unwatched(self) -> bool:
        """Few rows cannot tell one pass from the next, and take them all as one stage."""
        return len(self.folds) > 1 or not (self.rows.split.high or self.rows.split.given)

    def has_time_for_stage(self, run: Run) -> bool:
        return run.has_time_for(2 * self.round_seconds)

    def open_stage(self, run: Run, phase: Phase, step_share: float) -> None:
        self.stages.open(run, phase, schedule_of(run, self.data).stage(self.stages.done))

    def take_round(self, run: Run) -> Rounds[bool]:
        schedule, old = schedule_of(run, self.data), self.iterate
        bits = schedule.bits(run.shards, len(old.table))
        sent_to_steps = self.rows, old.sent, old.accumulators, old.means, self.pool
        steps = partial(Steps, *sent_to_steps, schedule.scale, schedule.draws, bits)
        updates = yield from self.stages.take_round(run, steps)
        table = merge(old.table, updates, "table", "agreement")
        accumulators = merge(old.accumulators, updates, "accumulators", "sum")
        del steps, updates
        # Where validation could not change the number of passes, they are all one stage.
        done, fixed = self.stages.done, self._unwatched or schedule.most_passes == FEWEST_PASSES
        more = bool(done < FEWEST_PASSES if fixed else done % 1) and self.has_time_for_stage(run)
        # The means that are validated, and perhaps kept, are found by a finer table.
        sent = SentWeights.of(table, bits if more or bits is None else 8)
        self.pool, given = _pool(run, self.data, old.means.mass), (self.rows, sent, self.inherited)
        if more and self.pool:
            means = yield from find_shared_means(*given, old.means.mass, self.pool.members)
        else:
            means = yield from find_means(*given)
        self.iterate = replace(old, table=table, sent=sent, accumulators=accumulators, means=means)
        if more:
            self.open_stage(run, run.progress.phase, 1)
        return not more

    def recover(self, run: Run) -> Rounds[bool]:
        # A continued model has a term if it had one: new rows cannot speak for the old classes.
        own, term, schedule = self.iterate, self.old_term, schedule_of(run, self.data)
        if self.course.validation and not self.course.fold:
            self.unexplained = self.course.validation.loss / math.log(self.rows.classes)
        if not len(self.known.table):
            term = new_term(schedule, self.rows.vocabulary, self.data.counts, own.table)
            self.iterate = replace(own, scale=own.scale * _BESIDE_TERM)
        if term is not None:
            run.progress.phase = "recovery"
            yield from self._teach(run, term, trains=not term.sums.nnz or bool(len(term.trained)))
        return term is not None

    def _teach(self, run: Run, term: SparseTerm, trains: bool) -> Rounds[None]:
        """Let the term learn the rows, and make it the iterate's."""
        own, schedule = self.iterate, schedule_of(run, self.data)
        few = (self.data.counts + self.data.old_counts).mean() <= _FEW_ROWS
        unexplained = 1 if few and self.rows.vocabulary.words_a_row >= _LONG else self.unexplained
        ascent = schedule.ascent(run.shards, self.folds.copies, unexplained)
        had = len(term.trained)
        trains = trains and ascent is not None and bool(had or self.has_time_for_stage(run))
        term = yield from fill_term(self.rows, term, trains)
        if trains and ascent:
            bias = self._bias(own.prior / own.scale)
            projected = Projected(own.sent, own.means.directions, bias)
            term = yield from train_term(self.rows, projected, term, ascent)
        self.iterate = replace(own, term=term)

    def validate(
        self, rule: SplitRule | None = None, every: int = 1, pilot: Validation | None = None
    ) -> Rounds[Validation | None]:
        own, rows = self.iterate, replace(self.rows, split=rule or self.rows.split)
        bias, every = self._bias(own.prior), every if own.term else max(every, self.glance)
        updates: Sequence[Update]
        if self.data.slices:
            weights = own.means.directions
            model = self._encoder(), weights, SentWeights.of(weights), bias, [0, weights.shape[1]]
            updates = yield from sample_by_slices(self.data, rows.split, *model, every)
        else:
            updates = yield Validate(rows, own.table, own.means, own.scale, bias, own.term, every)
        if (sample := SampledLogits.gather(updates, rows.split)) is None:
            return None
        return Validation(replace(sample, lengths=sample.lengths / own.scale), bias)

    def norms(self) -> Array:
        return np.full(self.rows.classes, self.iterate.scale, np.float32)

    def parameters(self) -> list[Parameter]:
        return self._parameters(self._bias(1))

    def _parameters(self, log_sizes: Array) -> list[Parameter]:
        weights = self.iterate.term.weights if self.iterate.term else ()
        by_size = Parameter(0.3 if self._sizes_count else 1e-6, offset=log_sizes)
        # Either count may overrate what the other has counted too, but a margin never misleads.
        readings = [
            Parameter(spread / max(abs(weight), 1e-3), [band], signed=band <= 2)
            for band, (weight, spread) in enumerate(zip(weights, _READING_SPREADS, strict=False), 1)
        ]
        return [Parameter(0.7, [0]), by_size, *readings]

    def calibrate(self, values: Sequence[float]) -> tuple[Array, Array]:
        own = self.iterate
        gains, bias = effect(self.parameters(), values, self._bias(own.prior))
        term, prior = own.term and own.term.scaled(gains[0, 1:]), own.prior + values[1]
        self.iterate = replace(own, scale=own.scale * float(gains[0, 0]), prior=prior, term=term)
        return gains, bias

    def settle(self, found: Validation) -> tuple[Validation, float]:
        """One fold of few rows is a poor judge of how the parts should weigh."""
        scale = self.iterate.scale
        if len(self.folds) > 1:
            parameters = self._parameters(found.bias / (self.iterate.prior or 1))
            self.calibrate(values := fit_values(found, parameters))
            found = found.under(*effect(parameters, values, found.bias))
        # The bonus leans to large classes, which balancing is asked not to do.
        tagged = self.data.labels_a_row > 1 and not self.data.balanced
        if tagged and (term := self.iterate.term) and len(term.trained):
            gains = np.ones((len(found.bias), 1 + len(READINGS)), np.float32)
            bonus = _MARGIN_BONUS * self.iterate.scale * min(math.log(self.data.labels_a_row), 1)
            gains[:, 1 + _LOW_MARGIN] += bonus / term.weights[_LOW_MARGIN]
            self.iterate = replace(self.iterate, term=term.scaled(gains[0, 1:]))
            found, _ = super().settle(found.under(gains, found.bias))
        return found, self.iterate.scale / scale

    @property
    def _sizes_count(self) -> bool:
        return self.data.uneven and not self.data.balanced

    def _bias(self, prior: float) -> Array:
        """Of classes alike in size, one that gave up rows to validation is no rarer for it."""
        data, mass = self.data, self.iterate.means.mass
        if not (self._sizes_count and self.rows.split.high):
            mass = data.mass.copy()
            mass[self.inherited.classes] += self.inherited.mass
        return bias_of(mass, prior)

    def heat(self, factor: float) -> None:
        own = self.iterate
        term = own.term and own.term.scaled(factor)
        self.iterate = replace(own, scale=own.scale * factor, prior=own.prior * factor, term=term)

    def absorb(self, run: Run) -> Rounds[None]:
        own, rule = self.iterate, self.rows.split
        if rule.high:
            encoder, self.rows = yield from find_features(
                self._encoder(), rule, "held_out", self.rows.paired
            )
            means = yield from add_to_means(self.rows, SentWeights.of(own.table), own.means)
            self.iterate = replace(own, means=means)
            if term := encoder.term:
                yield from self._teach(run, term, trains=bool(len(term.trained)))

    def model(self) -> Model:
        own, data, memory = self.iterate, self.data, self.known.memory
        weights = own.means.directions
        complete = self.rows.side == "held_out" or not self.rows.split.high
        if own.term and complete and data.kind == "text" and data.learned is not None:
            memory = distinct(data.learned) if _recalls(data.learned) else None
        return Model(
            data.classes,
            replace(self._encoder().compact(), memory=memory),
            weights.astype(np.float32) if isinstance(weights, np.ndarray) else weights,
            self._bias(own.prior),
            data.counts + data.old_counts,
            enrolment=SparseEnrolment(own.prior, data.balanced),
            columns=data.columns,
            reading=data.reading,
        )

    def _encoder(self) -> SparseEncoder:
        rows, own = self.rows, self.iterate
        return SparseEncoder(rows.featuriser, rows.vocabulary, own.table, own.scale, own.term)

    @property
    def size(self) -> int:
        return self.iterate.means.directions.size


def _recalls(learned: Array) -> bool:
    """Whether a text that was seen is to get the label it had. Where texts recur mostly with
    another label, so will new ones."""
    share, agreeing = disputed(learned), int(np.count_nonzero(learned[1:] == learned[:-1]))
    return share < _DISPUTED and share * len(learned) <= max(agreeing, _SLIPS)


def _pool(run: Run, data: Dataset, mass: Array) -> Pool | None:
    random = np.random.default_rng([run.settings.seed, run.round])
    return Pool.drawn(mass, POOL, random) if data.many else None


def schedule_of(run: Run, data: Dataset) -> Schedule:
    return Schedule(run.progress.rows, data.labels_a_row, run.progress.classes)
