"""What validation would show of a closed form whose classes had not given up rows to it.

A class of three rows is known much better than one of two, so such scores mislead: too low for
the summary, the temperature and the reject rate alike. But what a class's mean gains with a row is
known. In each coordinate the mean is u·x + e, for a new row x of the class and an independent e
of variance u(1 − u) times that of x, where u depends on the count alone. So each validation row is
scored against a mean that is rebuilt from the same x and e, for the count that the model will have.
"""

import numpy as np

from manyclass_core import limits
from manyclass_core.engine.plan import Rounds
from manyclass_core.engine.task import Task
from manyclass_core.engine.update import Part, Shapes, Update
from manyclass_core.engine.work import Work
from manyclass_core.model.enrolment import Discriminant
from manyclass_core.numerics.arrays import Array, lengths_of
from manyclass_core.recipes.dense.rows import DenseRows
from manyclass_core.recipes.dense.state import Linear
from manyclass_core.recipes.dense.validation import valid_vectors
from manyclass_core.training.sampled_logits import MOST_EXAMPLES
from manyclass_core.training.sent_weights import SentWeights
from manyclass_core.training.split import split
from manyclass_core.training.validation import Validation


class TrueLogits(Task, kind="dense.true_logits"):
    """For each example: x times the old mean's part of the rebuilt weights, and times its own part;
    x times the old weights, and what that should be; the change of bias; and the new norm."""

    rows: DenseRows
    rule: Discriminant
    weights: SentWeights
    counts: Array
    final_counts: Array
    copies: float

    def by_rows(self) -> list[Array]:
        own = [*self.weights.arrays, self.counts, self.final_counts]
        return own if len(self.counts) >= limits.MANY_CLASSES else []

    def may_return(self) -> Shapes:
        return {"true": (MOST_EXAMPLES, 6)}

    def perform(self, work: Work) -> Update:
        sides, rule = split(work, self.rows.split), self.rule
        if not len(valid := sides.valid[:MOST_EXAMPLES]):
            return {}
        x, weights = valid_vectors(work, self.rows)[valid.rows], self.weights[valid.codes]
        now = self.counts[valid.codes][:, None]
        then = np.where(
            sides.seen[:MOST_EXAMPLES, None], now, self.final_counts[valid.codes][:, None]
        )
        u, final = (
            n / (n + rule.shrinkage) / (1 + rule.shrinkage / self.copies) for n in (now, then)
        )
        stretch = np.sqrt(final * (1 - final) / np.maximum(u * (1 - u), 1e-30))
        stretched, mixed = stretch * weights, (final - stretch * u) * rule.gains * x
        dots = (np.vecdot(x, own) for own in (stretched, mixed, weights, u * rule.gains * x))
        shifts = rule.penalty(rebuilt := stretched + mixed) - rule.penalty(weights)
        columns = np.column_stack([*dots, shifts, lengths_of(rebuilt)])
        return {"true": Part(columns.astype(np.float32))}


def forecast(
    state: Linear, rule: Discriminant, copies: float, found: Validation
) -> Rounds[tuple[Validation, Array]]:
    """The validation to expect, and the norms of the true classes' rebuilt weights."""
    data = state.data
    now, counts = state.rows.counts + data.old_counts, data.counts + data.old_counts
    # Where classes came by chance, a new row meets its class as one left out of all rows does.
    then = counts - copies if data.uneven else np.full_like(now, counts.mean())
    weights = state.sent_weights()
    updates = yield TrueLogits(state.rows, rule, weights, now, np.maximum(then, now), copies)
    parts = np.concatenate([own["true"].values for own in updates if own])
    stretched, mixed, observed, expected, shifts, norms = parts.T
    # The gain is believed as far as the classes show the signal that it is reckoned from.
    dots = stretched + mixed * np.clip(observed.sum() / max(expected.sum(), 1e-30), 0, 1)
    bias = found.bias[found.sample.classes[:, 0]] + shifts
    return found.with_true_classes(dots, bias), norms
