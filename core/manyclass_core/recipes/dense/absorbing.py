"""Gives the held-out rows back to a model, without another stage."""

from dataclasses import replace

import numpy as np

from manyclass_core.model.quantised import with_rows
from manyclass_core.recipes.dense.closed_form import merged_means
from manyclass_core.recipes.dense.enroller import Enroller
from manyclass_core.recipes.dense.state import Iterate, Linear
from manyclass_core.recipes.dense.statistics import HeldOut


def absorbed(state: Linear, held: HeldOut) -> Iterate:
    """A trained class moves as its closed form would, stretched as training stretched that."""
    old, classes = state.iterate, held.classes
    if not len(classes):
        return old
    rule = Enroller.of(state.model()).rule
    counts = (state.rows.counts + state.data.old_counts)[classes]
    to_coordinates = state.rows.basis[:, : old.width] / state.rows.origin.scale[:, None]
    more = held.sums.means @ to_coordinates
    if old.trained:
        trained = held.trained
        means = np.where(trained.counts[:, None], trained.means @ to_coordinates, more)
    else:
        means = rule.means(old.weights[classes], counts)
    merged = merged_means(means, counts, more, held.sums.counts)
    before, after = rule.weights(means, counts), rule.weights(merged, counts + held.sums.counts)
    mass = state.mass[classes]
    new_mass = mass + (held.sums.mass if state.data.uneven and not state.data.balanced else 0)
    weights = with_rows(old.weights, classes, old.weights[classes] + (after - before))
    bias = old.bias.copy()
    bias[classes] += rule.bias(after, new_mass) - rule.bias(before, mass)
    return replace(old, weights=weights, bias=bias)
