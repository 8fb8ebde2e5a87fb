"""Class weights as the mean direction of each class's embedded rows.

Sums over shards are exact, so the classes lose nothing to being spread over shards, and a class
of two rows has no free weights to memorise them with.
"""

from typing import Literal

import numpy as np
from ml_dtypes import bfloat16

from manyclass_core.arrays import Array, blocks
from manyclass_core.engine.merge import row_sums
from manyclass_core.engine.plan import Rounds, State
from manyclass_core.engine.registry import name_of
from manyclass_core.engine.task import Part, Task, Update
from manyclass_core.engine.work import Work, worker_half
from manyclass_core.learning.sparse.kernels import Csr, embed
from manyclass_core.learning.sparse.survey import class_mass, matrix_of, row_reads
from manyclass_core.learning.split import Examples, split
from manyclass_core.model.sparse_encoder import lengths_of, normalised

# Which of a shard's examples a task is about.
Side = Literal["train", "held_out", "everything"]

MEANS = ("directions", "lengths", "mass")

_BLOCK = 2048


def examples_of(work: Work, side: Side) -> Examples:
    examples: Examples = getattr(split(work), side)
    return examples


def csr_of(work: Work) -> Csr:
    matrix = matrix_of(work)
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False), matrix.data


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


@worker_half
def sum_classes(work: Work, side: Side) -> Update:
    examples = examples_of(work, side)
    if not len(examples):
        return {}
    matrix, table = csr_of(work), writable(work.arrays["table"])
    examples = examples[np.argsort(examples.codes, kind="stable")]
    mass = class_mass(work, examples)
    classes = np.flatnonzero(mass).astype(np.int32)
    places = np.cumsum(mass > 0)[examples.codes] - 1
    sums = np.empty((len(classes), table.shape[1]), bfloat16)
    for block in blocks(len(classes), _BLOCK):
        span = slice(*places.searchsorted([block.start, block.stop]))
        chosen, out = examples[span], np.zeros(sums[block].shape, np.float32)
        lengths = np.empty(len(chosen), np.float32)
        embed(matrix, table, chosen.rows, chosen.weights, places[span] - block.start, out, lengths)
        sums[block] = out
        work.tick(0)
    return {"sums": Part(sums, classes), "mass": Part(mass[classes], classes)}


def writable(array: Array) -> Array:
    """Numba would compile a kernel a second time for a read-only array."""
    return np.require(array, requirements="CAW")
