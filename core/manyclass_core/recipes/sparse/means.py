"""Class weights as the mean direction of each class's embedded rows.

Sums over shards are exact, so the classes lose nothing to being spread over shards, and a class
of two rows has no free weights to memorise them with.
"""

from collections.abc import Mapping
from typing import Literal

import numpy as np
from ml_dtypes import bfloat16

from manyclass_core.engine.merge import add_rows, row_sums
from manyclass_core.engine.plan import Rounds, State
from manyclass_core.engine.registry import name_of
from manyclass_core.engine.task import Part, Task, Update
from manyclass_core.engine.work import Work, worker_half
from manyclass_core.model.encoders.sparse import lengths_of, normalised
from manyclass_core.numerics.arrays import Array, blocks
from manyclass_core.numerics.embedding import embed
from manyclass_core.recipes.sparse.survey import class_mass, matrix_of, row_reads
from manyclass_core.training.split import Examples, split

# Which of a shard's examples a task is about.
Side = Literal["train", "held_out", "everything"]

MEANS = ("directions", "lengths", "mass")

_BLOCK = 1024


def examples_of(work: Work, side: Side) -> Examples:
    examples: Examples = getattr(split(work), side)
    return examples


def find_means(state: State, side: Side) -> Rounds[None]:
    """Put the class sums on the board. Those of held-out rows add to what is there."""
    board = state.board
    shape = state.progress.classes, board["table"].shape[1]
    updates = yield Task(
        name_of(sum_classes),
        reads=(*row_reads(state), "table"),
        may_return={"sums": shape, "mass": shape[:1]},
        arguments={"side": side},
    )
    sums, mass = row_sums(updates, "sums", shape), row_sums(updates, "mass", shape[:1])
    if side == "held_out":
        sums += board["directions"] * board["lengths"][:, None]
        mass += board["mass"]
    else:
        sums[board["old.classes"]] += board["old.directions"] * board["old.counts"][:, None]
        mass[board["old.classes"]] += board["old.counts"]
    lengths = lengths_of(sums)
    board.put_all(
        {"directions": normalised(sums).astype(bfloat16), "lengths": lengths, "mass": mass}
    )


def spread_of(arrays: Mapping[str, Array]) -> float:
    """The variance of the classes' directions: near 1 for many classes, and less for a few."""
    directions, shares = arrays["directions"].astype(np.float32), arrays["mass"]
    deviations = directions - shares @ directions / shares.sum()
    return float(np.average(np.vecdot(deviations, deviations), weights=shares)) + 1e-6


@worker_half
def sum_classes(work: Work, side: Side) -> Update:
    examples = examples_of(work, side)
    if not len(examples):
        return {}
    matrix, table = matrix_of(work), work.arrays["table"]
    mass = class_mass(work, examples)
    classes, places = np.flatnonzero(mass).astype(np.int32), np.cumsum(mass > 0) - 1
    sums = np.zeros((len(classes), table.shape[1]), np.float32)
    for block in blocks(len(examples), _BLOCK):
        chosen = examples[block]
        rows, owners = np.unique(chosen.rows, return_inverse=True)
        vectors = normalised(embed(matrix[rows], table))
        add_rows(sums, places[chosen.codes], vectors[owners], chosen.weights)
        work.tick(0)
    return {"sums": Part(sums.astype(bfloat16), classes), "mass": Part(mass[classes], classes)}
