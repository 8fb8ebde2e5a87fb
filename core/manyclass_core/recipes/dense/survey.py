"""The sums from which the basis and the closed-form model follow."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from manyclass_core.engine.merge import add_rows, coarse_shapes, row_sums, total
from manyclass_core.engine.plan import Rounds, State
from manyclass_core.engine.registry import name_of
from manyclass_core.engine.task import Part, Task, Update
from manyclass_core.engine.work import Work, worker_half
from manyclass_core.errors import InputError
from manyclass_core.numerics.arrays import Array, blocks
from manyclass_core.numerics.quantisation import quantised
from manyclass_core.recipes.dense.origin import ORIGIN, matrix_of, standardised
from manyclass_core.training.split import Examples, split, split_reads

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


def take_survey(state: State) -> Rounds[tuple[ClassSums, Array]]:
    """The training rows' class sums and XᵀX. The held-out rows' sums go on the board."""
    classes, width = state.progress.classes, state.progress.width
    sizes = {"sums": (classes, width), "tallies": (classes, 2)}
    updates = yield Task(
        name_of(sum_rows),
        reads=(*split_reads(state.board), *ORIGIN),
        returns={"scatter": (width, width)},
        may_return={f"{side}.{name}": sizes[name] for side in ("train", "held") for name in sizes}
        | coarse_shapes("train.sums", sizes["sums"]),
    )
    held = row_sums(updates, "held.tallies", sizes["tallies"])
    present = np.flatnonzero(held[:, 1])
    held_sums = np.zeros((len(present), width), np.float32)
    for update in updates:
        if (part := update.get("held.sums")) is not None and part.rows is not None:
            held_sums[present.searchsorted(part.rows)] += part.values
    state.board.put_all(
        {"held.classes": present, "held.sums": held_sums, "held.tallies": held[present]}
    )
    mass, counts = row_sums(updates, "train.tallies", sizes["tallies"]).T
    sums = row_sums(updates, "train.sums", sizes["sums"])
    return ClassSums(sums, mass, counts), total(updates, "scatter")


@worker_half
def sum_rows(work: Work) -> Update:
    width = len(work.arrays["centre"])
    scatter = np.zeros((width, width))
    update: dict[str, Part] = {}
    for side, examples in (("train", split(work).train), ("held", split(work).held_out)):
        if not len(examples):
            continue
        counts = examples.counts(len(work.arrays["split.anchors"]))
        classes, place_of = np.flatnonzero(counts).astype(np.int32), np.cumsum(counts > 0) - 1
        sums, mass = np.zeros((len(classes), width), np.float32), np.zeros(len(classes))
        small = counts.max() <= _FEW_ROWS
        for block, rows in _standardised_blocks(work, examples):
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
            codes, steps = quantised(sums, 16)
            update |= {"train.sums": Part(codes, classes), "train.sums.steps": Part(steps)}
    if not (finite := scatter.diagonal() < np.finfo(np.float32).max).all():
        raise InputError(
            f"column {finite.argmin() + 1} has values over 10¹⁸ times its usual ones; "
            "if they stand for missing values, fill those in"
        )
    return update | {"scatter": Part(scatter.astype(np.float32))}


def _standardised_blocks(work: Work, examples: Examples) -> Iterator[tuple[slice, Array]]:
    for block in blocks(len(examples), 4096):
        yield block, standardised(matrix_of(work)[examples.rows[block]], work.arrays)
        work.tick(block.stop - block.start)
