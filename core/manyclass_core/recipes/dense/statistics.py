"""The sufficient statistics from which the basis and the closed-form model follow."""

from dataclasses import dataclass

import numpy as np

from manyclass_core.engine.merge import add_rows, quantised_shapes, row_sums, total
from manyclass_core.engine.plan import Rounds
from manyclass_core.engine.task import Task
from manyclass_core.engine.update import Part, Shapes, Update
from manyclass_core.engine.work import Work
from manyclass_core.errors import InputError
from manyclass_core.numerics.arrays import Array, blocks
from manyclass_core.numerics.quantisation import quantised
from manyclass_core.recipes.dense.origin import Origin, matrix_of
from manyclass_core.training.split import SplitRule, split

_FEW_ROWS = 256
# So many class sums travel in 16 bits. Their errors average out in the covariances.
_MANY_SUMS = 1 << 20


@dataclass(frozen=True, eq=False)
class ClassSums:
    sums: Array  # classes × width, weighted
    mass: Array  # the sum of each class's weights
    counts: Array

    def __getitem__(self, classes: Array) -> ClassSums:
        return ClassSums(self.sums[classes], self.mass[classes], self.counts[classes])

    def through(self, matrix: Array) -> ClassSums:
        """The sums of the rows times a matrix."""
        return ClassSums(self.sums @ matrix, self.mass, self.counts)


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The classes that have held-out rows, and the sums of those."""

    classes: Array
    sums: ClassSums
    means: Array | None = None  # of these classes' encoded training rows


def gather_statistics(rule: SplitRule, origin: Origin) -> Rounds[tuple[ClassSums, Array, HeldOut]]:
    """The training rows' class sums and XᵀX, and the held-out rows' sums, all standardised."""
    classes, width = len(rule.anchors), len(origin.centre)
    updates = yield SumRows(rule, origin)
    held = row_sums(updates, "held.tallies", (classes, 2))
    present = np.flatnonzero(held[:, 1])
    held_sums = np.zeros((len(present), width), np.float32)
    for update in updates:
        if (part := update.get("held.sums")) is not None and part.rows is not None:
            held_sums[present.searchsorted(part.rows)] += part.values
    held_out = HeldOut(present, ClassSums(held_sums, *held[present].T.copy()))
    tallies = row_sums(updates, "train.tallies", (classes, 2)).T.copy()
    sums = row_sums(updates, "train.sums", (classes, width))
    return ClassSums(sums, *tallies), total(updates, "scatter"), held_out


class SumRows(Task, kind="dense.sum_rows"):
    split: SplitRule
    origin: Origin

    def returns(self) -> Shapes:
        return {"scatter": self.origin.centre.shape * 2}

    def may_return(self) -> Shapes:
        classes, width = len(self.split.anchors), len(self.origin.centre)
        tallies: Shapes = dict.fromkeys(("train.tallies", "held.tallies"), (classes, 2))
        return (
            tallies
            | quantised_shapes("train.sums", (classes, width))
            | {"held.sums": (classes, width)}
        )

    def perform(self, work: Work) -> Update:
        return _sum_rows(work, self.split, self.origin)


def _sum_rows(work: Work, rule: SplitRule, origin: Origin) -> Update:
    width, sides = len(origin.centre), split(work, rule)
    scatter = np.zeros((width, width))
    update: dict[str, Part] = {}
    for side, examples in (("train", sides.train), ("held", sides.held_out)):
        if not len(examples):
            continue
        counts = examples.counts(len(rule.anchors))
        classes, place_of = np.flatnonzero(counts).astype(np.int32), np.cumsum(counts > 0) - 1
        sums, mass = np.zeros((len(classes), width), np.float32), np.zeros(len(classes))
        small = counts.max() <= _FEW_ROWS
        for block in blocks(len(examples), 4096):
            rows = origin.standardised(matrix_of(work)[examples.rows[block]])
            work.tick(len(rows))
            weights, places = examples.weights[block], place_of[examples.codes[block]]
            np.add.at(mass, places, weights.astype(np.float64))
            if small:
                add_rows(sums, places, rows, weights)
            else:
                # Summed apart first, or a class of millions of rows would drown each in rounding.
                touched, among = np.unique(places, return_inverse=True)
                subtotals = np.zeros((len(touched), width), np.float32)
                add_rows(subtotals, among, rows, weights)
                add_rows(sums, touched, subtotals, np.ones(len(touched), np.float32))
            if side == "train":
                if (weights != 1).any():
                    rows *= np.sqrt(weights)[:, None]
                with np.errstate(over="ignore", invalid="ignore"):
                    scatter += rows.T @ rows
        tallies = np.column_stack([mass, counts[classes]])
        update |= {f"{side}.sums": Part(sums, classes), f"{side}.tallies": Part(tallies, classes)}
        if side == "train" and sums.size > _MANY_SUMS:
            codes, scales = quantised(sums, 16)
            update |= {"train.sums": Part(codes, classes), "train.sums.scales": Part(scales)}
    if not (finite := scatter.diagonal() < np.finfo(np.float32).max).all():
        raise InputError(
            f"column {finite.argmin() + 1} has values over 10¹⁸ times its usual ones; "
            "if they stand for missing values, fill those in"
        )
    return update | {"scatter": Part(scatter.astype(np.float32))}
