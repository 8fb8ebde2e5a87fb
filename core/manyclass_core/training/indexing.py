"""Decides how a large model is kept: in how many bits, and with what index."""

import math
from dataclasses import dataclass, replace

import numpy as np

from manyclass_core.data.rows import Features
from manyclass_core.engine.plan import Rounds
from manyclass_core.engine.task import Task
from manyclass_core.engine.update import Part, Shapes, Update
from manyclass_core.engine.work import Work
from manyclass_core.model.index.sketches import LEAST_SAVING, Agreement
from manyclass_core.model.model import Model
from manyclass_core.model.quantised import QuantisedWeights, stored_like
from manyclass_core.model.shortlist import Shortlist
from manyclass_core.numerics.arrays import Array, lengths_of
from manyclass_core.numerics.quantisation import Bits
from manyclass_core.training.milestones import Run
from manyclass_core.training.sent_weights import SentWeights
from manyclass_core.training.slices import gather_rows, shortlist_by_slices
from manyclass_core.training.split import SplitRule, split
from manyclass_core.training.validation import Validation

# The most that an index may have of another best class, of missed probability and of error. What
# it misses bounds the right answers that it loses, and with the runners-up is steady on few rows.
_LIMITS = np.array([0.02, 0.003, 0.0075])
_LEAST_ROWS, _MOST_ROWS = 100, 1000
_MOST_PRODUCTS = 1 << 37  # for scoring those rows exactly: about a second on two cores
# A shortlist of this length, or of one class in so many, costs little beside the search.
_SHORTEST, _CHEAP = 256, 2048
_GROWTH = 1.5
_COMPARED = 5  # of each row's best classes
# The deviation that rounding may give a logit. The log-loss rises by under half its square.
_LOGIT_NOISE = 0.1


@dataclass(frozen=True)
class Compaction:
    bits: Bits
    agreement: Agreement | None = None


def compacted(run: Run, model: Model, chosen: Compaction | None) -> Model:
    """As chosen, or else as the model that the run continues."""
    if chosen is not None:
        weights = QuantisedWeights.of(model.weights, chosen.bits).indexed(chosen.agreement)
        return replace(model, weights=weights)
    if run.init is None:
        return model
    return replace(model, weights=stored_like(run.init.weights, np.asarray(model.weights)))


def choose_compaction(
    run: Run, model: Model, rule: SplitRule, found: Validation | None, norms: Array, slices: int = 0
) -> Rounds[Compaction]:
    """The rule's validation rows must be new to the model, or its index would flatter itself."""
    matrix, classes = model.weights, len(model.bias)
    bits = 16 if found is None else _bits(matrix, found.sample.lengths.mean() * norms.mean())
    cause = f"it takes {_LEAST_ROWS} validation rows to measure one"
    if found and len(np.unique(found.sample.rows[~found.sample.seen])) >= _LEAST_ROWS:
        shortest = max(_SHORTEST, classes // _CHEAP)
        steps = math.log(max(classes / LEAST_SAVING / shortest, 1), _GROWTH)
        lengths = [int(shortest * _GROWTH**step) for step in range(int(steps) + 1)]
        weights = QuantisedWeights.of(matrix, bits).indexed(Agreement(classes, shortest))
        # Only what scoring needs travels.
        bare = Model(np.arange(classes), model.encoder, weights, model.bias, counts=model.bias)
        rows = int(np.clip(_MOST_PRODUCTS // matrix.size, 2 * _LEAST_ROWS, _MOST_ROWS))
        if slices:
            measures = yield from _measure_by_slices(rule, bare, lengths, rows, slices)
        else:
            updates = yield MeasureIndex(rule, bare, lengths, min(rows / found.rows, 1))
            measures = np.concatenate([update["measures"].values for update in updates])
        for length, means in zip(lengths, measures.mean(axis=0), strict=True):
            if (means <= _LIMITS).all():
                return Compaction(bits, Agreement(classes, length, len(measures), *means.tolist()))
        cause = "none that is faster than scoring every class gave the same answers"
    run.progress.notes.append(f"The model has no index to predict by: {cause}.")
    return Compaction(bits)


def _bits(matrix: Array | QuantisedWeights, reach: float) -> Bits:
    """`reach` is the length of a typical row times that of a class's weights."""
    sample = matrix[:: len(matrix) // 1024 + 1]
    errors = QuantisedWeights.of(sample, 8)[:] - sample
    share = lengths_of(errors).mean() / max(lengths_of(sample).mean(), 1e-30)
    return 8 if share * reach / math.sqrt(matrix.shape[1]) < _LOGIT_NOISE else 16


def _measure_by_slices(
    rule: SplitRule, model: Model, lengths: list[int], count: int, slices: int
) -> Rounds[Array]:
    found = yield from gather_rows(rule)
    assert found is not None
    rows = np.unique(found.examples.rows[~found.seen])
    features = found.features[np.sort(np.random.default_rng(0).permutation(rows)[:count])]
    encoded, sent = model.encoder.encode(features), SentWeights.of(model.weights)
    exact = yield from shortlist_by_slices(encoded, sent, model.bias, _COMPARED, slices)
    return _measures(model, features, exact, lengths)


class MeasureIndex(Task, kind="index.measure"):
    """On each shard's own rows."""

    split: SplitRule
    model: Model
    lengths: list[int]
    share: float  # of the validation rows

    def may_return(self) -> Shapes:
        return {"measures": (_MOST_ROWS, len(self.lengths), 3)}

    def perform(self, work: Work) -> Update:
        sides = split(work, self.split)
        rows = np.unique(sides.valid.rows[~sides.seen])
        count = min(math.ceil(self.share * len(rows)), _MOST_ROWS)
        features = sides.valid_features[np.sort(work.random().choice(rows, count, False))]
        exact = self.model.rank(features, _COMPARED, exact=True)
        work.tick(0)
        return {"measures": Part(_measures(self.model, features, exact, self.lengths))}


def _measures(model: Model, features: Features, exact: Shortlist, lengths: list[int]) -> Array:
    """For each row and length of the shortlist, the three measures of an `Agreement`.

    A longer list does better, so a row that does well enough keeps its measures.
    """
    weights = model.weights
    assert isinstance(weights, QuantisedWeights) and weights.index
    measures, doubtful = np.empty((len(features), len(lengths), 3)), np.arange(len(features))
    for step, length in enumerate(lengths if len(features) else ()):
        index = replace(weights.index, agreement=Agreement(len(weights), length))
        trial = replace(model, weights=replace(weights, index=index))
        found = trial.rank(features[doubtful], _COMPARED)
        measures[doubtful, step:] = _compared(exact, doubtful, found)[:, None]
        if (measures[:, step].mean(axis=0) <= _LIMITS / _GROWTH).all():
            break
        doubtful = np.flatnonzero((measures[:, step] > _LIMITS / 10).any(axis=1))
    return measures


def _compared(exact: Shortlist, rows: Array, found: Shortlist) -> Array:
    positions, chances = exact.positions[rows], exact.probabilities[rows]
    missing = (positions[:, :, None] != found.positions[:, None]).all(axis=2)
    other = positions[:, 0] != found.positions[:, 0]
    error = np.abs(chances[:, 0] - found.probabilities[:, 0])
    return np.column_stack([other, (chances * missing).sum(axis=1), error])
