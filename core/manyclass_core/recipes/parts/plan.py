"""A run of several parts.

The parts train one after the other, on the same folds. Each one's model of each fold is kept, and
the weights of the sum are fitted to those.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from manyclass_core.data.labels import positions
from manyclass_core.engine.plan import Next, Rounds, State, Then, transition
from manyclass_core.errors import InputError
from manyclass_core.model.encoders.inputs import Inputs
from manyclass_core.model.encoders.nearest import Nearest
from manyclass_core.model.encoders.parts import PartsEncoder
from manyclass_core.model.model import Model
from manyclass_core.model.tags import Tagger
from manyclass_core.numerics.arrays import Array
from manyclass_core.recipes.parts.nearest import MOST_CLASSES, find_nearest
from manyclass_core.recipes.parts.sums import Terms, Weights, part_of, weights_of
from manyclass_core.recipes.parts.survey import find_inputs
from manyclass_core.recipes.parts.training import Training
from manyclass_core.recipes.parts.weighing import fit_weights, usual_weights
from manyclass_core.training.accepting import measured, note_acceptance
from manyclass_core.training.folds import PartRun
from manyclass_core.training.indexing import choose_compaction, compacted
from manyclass_core.training.label_counts import Dataset, count_labels
from manyclass_core.training.milestones import Run, record
from manyclass_core.training.remarks import remarks
from manyclass_core.training.split import SplitRule
from manyclass_core.training.tagging import tagger_for
from manyclass_core.training.validation import scores_of

SUM = "sum of parts"
# Fewer copies than this are rows with most cells missing. Were they spared as rows that recur are,
# a reject rate of 5% could fall to 1.5%.
_RECURRING = 0.03
# What the run shows of the part at work, and what it adds up over the parts.
_SHOWN = "phase", "local_steps", "step_size", "train_loss", "valid_loss", "valid_top1"
_COUNTED = "stage", "steps", "width", "model_bytes"


@dataclass
class Parts:
    data: Dataset
    inputs: Inputs
    presumed: Array  # sizes, of the classes that came with only a description
    first: str  # the transition that each part begins with
    nearest: Nearest | None = None  # of all rows
    runs: list[Training] = field(default_factory=list)

    @property
    def is_sum(self) -> bool:
        return len(self.inputs.parts) > 1 or self.nearest is not None

    def terms(self) -> Terms:
        models = {own.part: own.best for own in self.runs if own.best}
        return Terms(self.inputs, models, self.nearest, self.presumed)

    def model(self, weights: Weights, tagger: Tagger | None) -> Model:
        return replace(self.terms().summed(weights), reading=self.data.reading, tagger=tagger)


@transition("parts.begin")
def begin(run: Run, state: Dataset) -> Then:
    return (yield from _begin(run, state, "start.begin"))


@transition("parts.add_classes")
def add_classes(run: Run, state: None) -> Then:
    return (yield from _begin(run, (yield from count_labels(run)), "updating.add_classes"))


def _begin(run: Run, data: Dataset, first: str) -> Then:
    inputs, old = (yield from find_inputs(run, data)), _old(run)
    state = Parts(data, inputs, _presumed(data, run.init), first)
    near = state.inputs.pretrained is not None and len(data.counts) <= MOST_CLASSES
    if run.init is not None:
        if old is None or str(old.inputs) != str(state.inputs):
            takes = old.inputs if old else f"{run.init.kind} rows and no encoder"
            raise InputError(f"the model takes {takes}, not {state.inputs}")
        if len(old.parts) < len(old.inputs.parts):
            raise InputError("the model's run ended before all its parts had begun; train anew")
        state.inputs, near = old.inputs, old.nearest is not None
    if near:
        state.nearest = yield from _nearest(state, data.split, run.init)
    return _next_part(run, state)


def _old(run: Run) -> PartsEncoder | None:
    return run.init.encoder if run.init and isinstance(run.init.encoder, PartsEncoder) else None


def _presumed(data: Dataset, init: Model | None) -> Array:
    """A new class of one row is a described one, unless most such rows are known to be examples."""
    counts, presumed = data.counts.copy(), np.zeros_like(data.counts)
    alone = counts == 1
    if init and isinstance(init.encoder, PartsEncoder):
        places = positions(init.classes, data.classes)
        counts[places] = np.maximum(counts[places], init.counts)
        presumed[places], alone[places] = init.encoder.presumed, False
    if data.unseen * data.counts.sum() < alone.sum() / 2:
        # Enrolment has already brought an added class about halfway.
        presumed[alone] = np.median(counts) ** (0.5 if init else 1)
    return presumed


def _nearest(state: Parts, rule: SplitRule, init: Model | None) -> Rounds[Nearest]:
    counts, centre, old = state.data.counts.copy(), state.inputs.numeric.encoded, None
    assert centre is not None
    if init and isinstance(init.encoder, PartsEncoder) and init.encoder.nearest:
        old = init.encoder.nearest.for_classes(positions(state.data.classes, init.classes))
        counts[positions(init.classes, state.data.classes)] += init.counts
    return find_nearest(rule, counts, centre, old)


def _next_part(run: Run, state: Parts) -> Next:
    for part in state.inputs.parts[len(state.runs) :]:
        folds = state.runs[0].folds if state.runs else None
        state.runs.append(Training(part, run.init and part_of(run.init, part), state.first, folds))
        return train.on(state)
    return weigh.on(state)


@transition("parts.train")
def train(run: Run, state: Parts) -> Then:
    own, share = state.runs[-1], len(state.runs) / len(state.inputs.parts)
    limit, before = run.settings.time_limit, own.best
    settings = replace(run.settings, time_limit=limit and limit * share)
    inner = State(settings, run.shards, own.init, progress=own.progress, best=own.best)
    inner = PartRun(**vars(inner), folds=own.folds) if state.is_sum else inner

    def keep_up() -> None:
        inner.seconds, each = run.seconds, [part.progress for part in state.runs]
        for name in _SHOWN:
            setattr(run.progress, name, getattr(own.progress, name))
        for name in _COUNTED:
            setattr(run.progress, name, sum(getattr(part, name) for part in each))
        run.progress.fraction = 0.95 * sum(part.fraction for part in each) / len(state.inputs.parts)

    keep_up()
    yield from own.advance(inner, state.inputs, keep_up)
    # A continued model is not given up for one that lacks a part.
    if own.best is not before and (run.init is None or share == 1):
        _keep_unfitted(run, state)
    return train.on(state) if own.transition else _next_part(run, state)


@transition("parts.weigh")
def weigh(run: Run, state: Parts) -> Then:
    progress, last = run.progress, state.runs[-1]
    each = [*zip(*(own.trials for own in state.runs), strict=False)]
    if not (state.is_sum and each and (folds := last.folds)):
        _keep_unfitted(run, state)
        if state.is_sum and run.best:
            run.best = compacted(run, run.best, None)
        progress.notes, progress.fraction = last.progress.notes, 1.0
        return None
    folds = replace(folds, edges=folds.edges[: len(each) + 1])  # Time may have run out.
    if folds.recurrence < _RECURRING:
        folds = replace(folds, whole=replace(folds.whole, recurring=folds.whole.recurring[:0]))
    trials, init = [], last.init and run.init  # A part forgets a model whose rows are all here.
    for fold, models in enumerate(each):
        nearest = state.nearest and (yield from _nearest(state, folds[fold], init))
        named = dict(zip(state.inputs.parts, models, strict=True))
        trials.append(Terms(state.inputs, named, nearest, state.presumed))
    weights, found, norms = yield from fit_weights(trials, folds, state.data.balanced)
    familiarity = found.familiarity(norms)
    reject = run.init.reject if run.init and familiarity else None
    model = state.model(weights, tagger_for(run, state.data, found))
    model = replace(model, familiarity=familiarity, reject=reject)
    model = measured(model, state.data, found)
    chosen = None
    if state.data.many:
        chosen = yield from choose_compaction(
            run, trials[0].summed(weights), folds[0], found, norms
        )
    record(run, SUM, *scores_of(found, run.shards), compacted(run, model, chosen))
    progress.notes += remarks(run, state.data, folds, found)
    note_acceptance(run, state.data)
    progress.fraction = 1.0
    return None


def _keep_unfitted(run: Run, state: Parts) -> None:
    """The sum as it stands, by the weights and the familiarity of any model that is continued."""
    progress, last, old = run.progress, state.runs[-1].progress, _old(run)
    weights = weights_of(old) if old and state.is_sum else usual_weights(state.terms())
    only = None if state.is_sum else state.runs[-1].best
    model = state.model(weights, only.tagger if only else tagger_for(run, state.data, None))
    if not state.is_sum:
        progress.milestones, progress.kept = last.milestones, last.kept
        progress.shard_scores, run.best = last.shard_scores, model
        return
    progress.milestones = [own for own in progress.milestones if own.name != SUM]
    record(run, f"{state.runs[-1].part} part", state.runs[-1].score, [], None)
    familiarity, reject = (run.init.familiarity, run.init.reject) if run.init else (None, None)
    model = measured(model, state.data, None)
    record(run, SUM, None, [], replace(model, familiarity=familiarity, reject=reject))
