"""The sufficient statistics from which the basis and the closed-form model follow."""

from dataclasses import dataclass

import numpy as np

from manyclass_core import limits
from manyclass_core.engine.merge import (
    add_rows,
    compacted_rows,
    quantised_shapes,
    row_sums,
    sums_by_blocks,
    total,
)
from manyclass_core.engine.plan import Rounds
from manyclass_core.engine.task import Task
from manyclass_core.engine.update import Part, Shapes, Update
from manyclass_core.engine.work import Work
from manyclass_core.errors import InputError
from manyclass_core.model.quantised import QuantisedWeights, write_rows
from manyclass_core.numerics.arrays import Array, blocks
from manyclass_core.numerics.quantisation import quantised
from manyclass_core.recipes.dense.origin import Origin, matrix_of
from manyclass_core.recipes.dense.rows import FEW_ROWS
from manyclass_core.training.label_counts import Dataset
from manyclass_core.training.milestones import Run
from manyclass_core.training.split import Examples, SplitRule, split

# So many class sums travel in 16 bits. Their errors average out in the covariances.
_MANY_SUMS = 1 << 20
# Products are exact where they take under a tenth of a second. Beyond, rounding averages out.
_CHEAP_PRODUCTS = 4e9
# A round sums so many values at most. More are kept in 16 bits, and so is their closed form.
_ROUND_VALUES = 1 << 26
# With so many, a covariance's eigenvalues are right to within 6%.
_ROWS_A_COLUMN = 1000


@dataclass(frozen=True, eq=False)
class ClassSums:
    sums: Array | QuantisedWeights  # classes × width, weighted; in 16 bits if they are very many
    mass: Array  # the sum of each class's weights
    counts: Array

    def __getitem__(self, classes: slice | Array) -> ClassSums:
        return ClassSums(self.sums[classes], self.mass[classes], self.counts[classes])

    @property
    def means(self) -> Array:
        means: Array = self.sums[:] / np.where(self.mass > 0, self.mass, 1)[:, None]
        return means

    def less(self, offset: Array) -> ClassSums:
        return ClassSums(self.sums[:] - np.outer(self.mass, offset), self.mass, self.counts)

    def scatter(self, dtype: type, shares: Array | float = 1, centre: Array | None = None) -> Array:
        """Σ_j mass_j d_j d_jᵀ, where d_j is a share of the way from the centre to mean j."""
        scatter = np.zeros(self.sums.shape[1:] * 2)
        factors = shares * np.where(self.mass > 0, self.mass, np.inf).astype(dtype) ** -0.5
        for block in blocks(len(factors), 8192):
            own = self[block] if centre is None else self[block].less(centre)
            scaled = own.sums[:] * factors[block, None]
            scatter += scaled.T @ scaled
        return scatter


@dataclass(frozen=True, eq=False)
class Statistics:
    """Of standardised rows."""

    classes: ClassSums
    between: Array  # the second moment of the class means, each weighed by its mass
    within: Array  # the covariance within classes
    freedom: float  # of that: the independent rows, less one a class
    copies: float  # rows for each independent one
    repeats: float  # of those copies, how many say nothing about the rows to come
    rounding: float  # the relative error of the moments
    reliable: Array | None = None  # `between` without what small classes add to it by chance


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The classes that have held-out rows, and the sums of those."""

    classes: Array
    sums: ClassSums
    trained: ClassSums  # of the same classes' training rows


def gather_statistics(
    run: Run, data: Dataset, rule: SplitRule, origin: Origin, copies: float = 1
) -> Rounds[tuple[Statistics, HeldOut]]:
    classes, width = run.progress.classes, run.progress.width
    exact = run.progress.rows * width**2 < _CHEAP_PRODUCTS
    stride = _stride(data.counts / copies, width)
    train, held_out, scatter = yield from _sum_rows(rule, origin, exact, stride)
    with np.errstate(over="ignore", invalid="ignore"):
        _check_range(between := train.scatter(np.float64 if exact else np.float32))
    mass, counts = (own[train.counts > 0].astype(float) for own in (train.mass, train.counts))
    spare = mass * np.maximum(1 - 1 / np.maximum(counts / copies, 1), 0)
    within, freedom = np.zeros_like(between), 0.0
    if spare.any():
        sampled = spare[np.flatnonzero(train.counts) % stride == 0].sum()
        of_means = between if stride == 1 else train[::stride].scatter(np.float32)
        within = (scatter - of_means) / max(sampled, 1e-30)
        freedom = spare.sum() ** 2 / (
            spare @ (mass * copies / counts)
        )  # Kish's, for unequal weights
    rounding = 1e-12 if exact and classes * width <= _MANY_SUMS else 1e-7
    between /= max(mass.sum(), 1e-30)
    repeats = copies / (1 + rule.odds_seen)
    return Statistics(train, between, within, freedom, copies, repeats, rounding), held_out


def kept_in_16_bits(classes: int, width: int) -> bool:
    return classes * width > _ROUND_VALUES and classes >= limits.MANY_CLASSES


def _stride(rows: Array, width: int) -> int:
    """Of many classes, one in so many shows how rows vary within a class as well as all do.

    `rows` are each class's. Only a few of them count, lest the sample hang on a few classes.
    """
    spare, enough = np.clip(rows - 1, 0, FEW_ROWS), _ROWS_A_COLUMN * width
    stride = max(1, int(min(spare.sum() / enough, len(rows) / limits.MANY_CLASSES)))
    # Large and small classes may take turns in the order of their names.
    return stride if spare[::stride].sum() >= enough / 2 else 1


def _check_range(moments: Array) -> None:
    if not (finite := moments.diagonal() < np.finfo(np.float32).max).all():
        raise InputError(
            f"column {finite.argmin() + 1} has values over 10¹⁸ times its usual ones; "
            "if they stand for missing values, fill those in"
        )


def _sum_rows(
    rule: SplitRule, origin: Origin, exact: bool, stride: int
) -> Rounds[tuple[ClassSums, HeldOut, Array]]:
    """Also the second moments. It takes a range of classes at a time, which bounds every buffer."""
    classes, width = len(rule.class_weights), len(origin.centre)
    sums: Array | QuantisedWeights
    if kept_in_16_bits(classes, width):
        codes = np.empty((classes, width), np.int16)
        sums = QuantisedWeights(codes, np.empty(classes, "f4"), np.ones(width, "f4"))
    else:
        sums = np.empty((classes, width), np.float32)
    tallies, scatter, held = np.empty((2, classes), np.float32), np.zeros((width, width)), []
    for some in blocks(classes, _ROUND_VALUES // width):
        updates = yield SumRows(rule, origin, exact, stride, some.start, some.stop)
        count = some.stop - some.start
        for block, own in sums_by_blocks(updates, "train.sums", (count, width)):
            write_rows(sums, slice(some.start + block.start, some.start + block.stop), own)
        tallies[:, some] = row_sums(updates, "train.tallies", (count, 2)).T
        scatter += total(updates, "scatter")
        present, updates = compacted_rows(updates, ("held.sums", "held.tallies"))
        shapes = {"held.sums": (len(present), width), "held.tallies": (len(present), 2)}
        held.append((present + some.start, *(row_sums(updates, *own) for own in shapes.items())))
    present, held_sums, held_tallies = map(np.concatenate, zip(*held, strict=True))
    train = ClassSums(sums, *tallies)
    return (
        train,
        HeldOut(present, ClassSums(held_sums, *held_tallies.T.copy()), train[present]),
        scatter,
    )


class SumRows(Task, kind="dense.sum_rows"):
    split: SplitRule
    origin: Origin
    exact: bool
    stride: int  # between the classes whose rows go into the second moments
    start: int  # of the classes, from which the update counts its rows
    stop: int

    def returns(self) -> Shapes:
        return {"scatter": self.origin.centre.shape * 2}

    def may_return(self) -> Shapes:
        shape = self.stop - self.start, len(self.origin.centre)
        tallies: Shapes = dict.fromkeys(("train.tallies", "held.tallies"), (shape[0], 2))
        return tallies | quantised_shapes("train.sums", shape) | {"held.sums": shape}

    def perform(self, work: Work) -> Update:
        sides, scatter = split(work, self.split), np.zeros(self.returns()["scatter"])
        update = self._sums(work, "train", sides.train, scatter)
        _check_range(scatter)
        sent = Part(scatter if self.exact else scatter.astype(np.float32))
        return update | self._sums(work, "held", sides.held_out, None) | {"scatter": sent}

    def _sums(
        self, work: Work, side: str, examples: Examples, scatter: Array | None
    ) -> dict[str, Part]:
        examples = examples.of_classes(self.start, self.stop, len(self.split.class_weights))
        counts = examples.counts(self.stop - self.start)
        classes, place_of = np.flatnonzero(counts).astype(np.int32), np.cumsum(counts > 0) - 1
        # In 32 bits a class of millions of rows would drown each in rounding.
        many = len(classes) * len(self.origin.centre) > _MANY_SUMS
        sums = np.zeros((len(classes), len(self.origin.centre)), np.float32 if many else np.float64)
        mass = np.zeros(len(classes))
        for block in blocks(len(examples), 4096):
            rows = self.origin.standardised(matrix_of(work)[examples.rows[block]])
            weights, places = examples.weights[block], place_of[examples.codes[block]]
            np.add.at(mass, places, weights.astype(np.float64))
            add_rows(sums, places, rows, weights)
            if scatter is not None:
                sampled = (self.start + examples.codes[block]) % self.stride == 0
                rows, weights = (
                    (rows, weights) if sampled.all() else (rows[sampled], weights[sampled])
                )
                rows = rows.astype(np.float64) if self.exact else rows
                if (weights != 1).any():
                    rows *= np.sqrt(weights)[:, None]
                with np.errstate(over="ignore", invalid="ignore"):
                    scatter += rows.T @ rows
            work.tick(len(places))
        update = {f"{side}.tallies": Part(np.column_stack([mass, counts[classes]]), classes)}
        if many and scatter is not None:
            codes, scales = quantised(sums, 16)
            return update | {"train.sums": Part(codes, classes), "train.sums.scales": Part(scales)}
        return update | {f"{side}.sums": Part(sums.astype(np.float32, copy=False), classes)}
