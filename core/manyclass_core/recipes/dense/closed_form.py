"""The closed-form model: a linear discriminant of shrunk class means."""

from dataclasses import dataclass, replace

import numpy as np

from manyclass_core.model.cores import for_class_blocks
from manyclass_core.model.enrolment import DenseEnrolment, Discriminant, Scatter
from manyclass_core.model.quantised import QuantisedWeights, write_rows
from manyclass_core.numerics.arrays import Array
from manyclass_core.recipes.dense.basis import fit_basis
from manyclass_core.recipes.dense.origin import Origin
from manyclass_core.recipes.dense.rows import FEW_ROWS
from manyclass_core.recipes.dense.state import Iterate
from manyclass_core.recipes.dense.statistics import HeldOut, Statistics
from manyclass_core.training.milestones import Run

# Past this width, a model does not carry a width × width matrix for the sake of continuing it.
_MOST_SCATTER = 2048


@dataclass(frozen=True, eq=False)
class ClosedForm:
    origin: Origin
    held_out: HeldOut
    basis: Array  # from centred rows to coordinates
    variances: Array | None  # of each coordinate
    iterate: Iterate
    enrolment: DenseEnrolment
    scatter: Scatter | None


def fit_closed_form(
    run: Run,
    found: Statistics,
    held_out: HeldOut,
    origin: Origin,
    mass: Array,
    balanced: bool,
    width: int,
    scale: float,
    prior: float,
) -> ClosedForm:
    """The class sums are overwritten: at a million classes they are the largest array there is."""
    gaussian_seed = run.settings.seed if run.settings.projection == "gaussian" else None
    classes = found.classes
    # Means are shrunk towards the centre, which so far came from a sample of the rows.
    sums, count = classes.sums, len(classes.mass)
    totals = for_class_blocks(lambda block: sums[block].sum(axis=0, dtype=float), count)
    offset = (np.sum(totals, axis=0) / classes.mass.sum(dtype=float)).astype(np.float32)
    between = found.between - np.outer(offset, offset.astype(float))
    # A constant column is left with the rounding of that, which must not pass for variance.
    varies = between.diagonal() + found.within.diagonal() > 1e-5 * offset**2
    mask = np.outer(varies, varies)
    found = replace(found, between=between * mask, within=found.within * mask)
    # Which axes lead matters to a projection, and by chance small classes would choose them.
    if width < len(offset) and classes.counts.var() > classes.counts.mean():
        shares = classes.counts / (classes.counts + FEW_ROWS * found.copies)
        reliable = classes.scatter(np.float32, shares, offset) / classes.mass.sum()
        found = replace(found, reliable=reliable * mask)
    basis = fit_basis(found, origin.scale, width, gaussian_seed)
    rule = Discriminant(scale * basis.precisions, basis.shrinkage, prior)
    weights, bias = _room_in(sums, basis.matrix.shape[1]), np.empty(count, np.float32)

    def fill(block: slice) -> None:
        means = (sums[block] / classes.mass[block, None] - offset) @ basis.matrix
        write_rows(weights, block, own := rule.weights(means, classes.counts[block]))
        bias[block] = rule.bias(own, mass[block])

    for_class_blocks(fill, count)
    within = found.within / origin.scale / origin.scale[:, None]
    scatter = Scatter(within, found.freedom, float(classes.counts.sum()))
    return ClosedForm(
        replace(origin, centre=origin.centre + offset / origin.scale),
        HeldOut(held_out.classes, held_out.sums.less(offset), held_out.trained.less(offset)),
        origin.scale[:, None] * basis.matrix,
        basis.variances,
        Iterate(weights, bias, np.ones(len(mass), np.float32), trained=False),
        DenseEnrolment(rule, basis.precisions**-0.5, balanced),
        scatter if len(within) <= _MOST_SCATTER else None,
    )


def _room_in(sums: Array | QuantisedWeights, width: int) -> Array | QuantisedWeights:
    """For weights in the same form: the sums' own memory, unless the weights are narrower."""
    if isinstance(sums, QuantisedWeights):
        codes = np.ascontiguousarray(sums.codes[:, :width])
        return QuantisedWeights(codes, sums.scales, sums.units[:width])
    return np.ascontiguousarray(sums[:, :width])


def merged_means(means: Array, counts: Array, more: Array, more_counts: Array) -> Array:
    merged: Array = means + (more - means) * (more_counts / (counts + more_counts))[:, None]
    return merged
