"""Dual recovery: the weights of the coordinates that the projection left out.

The dual variable of a row is its loss's gradient at the projected model's logits. One pass gives
G_j = Σ_i (y_ij − p_ij) u_i over the other coordinates u, and a curvature H_j. The published
formula divides G by a constant, which is sound only at an exact optimum on low-rank data. Here
each class takes a damped Newton step instead, and validation sets its length.
"""

import numpy as np
from ml_dtypes import bfloat16

from manyclass_core.arrays import Array, blocks
from manyclass_core.engine.merge import add_rows, row_sums
from manyclass_core.engine.plan import Rounds, State
from manyclass_core.engine.registry import name_of
from manyclass_core.engine.task import Part, Task, Update
from manyclass_core.engine.work import Work, worker_half
from manyclass_core.learning.calibration import Knob
from manyclass_core.learning.dense.judging import ENCODER
from manyclass_core.learning.dense.steps import encoded_rows, logit_gradient, sampled_batches
from manyclass_core.learning.dense.survey import matrix_of, standardised
from manyclass_core.learning.split import split, split_reads

_BATCH = 512
# The damping's constant part, for coordinates of variance 1; validation corrects it.
_RIDGE = 80


def damping(curvature: Array, variances: Array) -> Array:
    """classes × coordinates: what G is divided by."""
    divisors: Array = 2 * np.multiply.outer(curvature, variances) + _RIDGE
    return divisors


def dual_task(state: State, draws: int, exact: bool = False) -> Task:
    """Asks for G over all standardised columns, in 16 bits unless it must be `exact`, and H."""
    classes, width = state.progress.classes, state.progress.width
    return Task(
        name_of(sum_duals),
        reads=(*split_reads(state.board), *ENCODER, "scale", "weights", "bias", "train.counts"),
        may_return={"duals": (classes, width), "curvature": (classes,)},
        arguments={"draws": draws, "exact": exact},
    )


def recover_weights(state: State, draws: int) -> Rounds[list[Knob]]:
    """Widen the board's weights. Returns the knobs of the damping, which act on band 1."""
    board = state.board
    projected = board["weights"]
    (classes, kept), width = projected.shape, state.progress.width
    updates = yield dual_task(state, draws)
    curvature = row_sums(updates, "curvature", (classes,))
    # G is summed over standardised columns, since there are fewer classes than rows to rotate.
    weights = row_sums(updates, "duals", (classes, width))
    others, variances = (
        board["basis"][:, kept:] / board["scale"][:, None],
        board["variances"][kept:],
    )
    for block in blocks(classes, 2048):
        weights[block, kept:] = weights[block] @ others / damping(curvature[block], variances)
        weights[block, :kept] = projected[block]
    board.put("weights", weights)
    ridged = _RIDGE / damping(curvature, variances.mean())
    return [Knob(2, [1], gain=ridged), Knob(2, [1], gain=1 - ridged)]


@worker_half
def sum_duals(work: Work, draws: int, exact: bool) -> Update:
    weights, bias = work.arrays["weights"], work.arrays["bias"]
    duals = np.zeros((len(weights), len(work.arrays["centre"])), np.float32)
    curvature = np.zeros(len(weights), np.float32)
    for chosen, candidates in sampled_batches(work, split(work).train, [0, 1], _BATCH, draws):
        vectors = encoded_rows(work, weights.shape[1])[chosen.rows]
        _, gradient = logit_gradient(vectors, chosen.weights, candidates, weights, bias)
        rows = standardised(matrix_of(work)[chosen.rows], work.arrays)
        signs = np.full(len(candidates.classes), -1, np.float32)
        add_rows(duals, candidates.classes, gradient.T @ rows, signs)
        # Half of |y − p| is p(1 − p) on average, and unlike p² it is unbiased under sampling.
        curvature[candidates.classes] += np.abs(gradient).sum(axis=0) / 2
    touched = np.flatnonzero(curvature).astype(np.int32)
    return {
        "duals": Part((duals if exact else duals.astype(bfloat16))[touched], touched),
        "curvature": Part(curvature[touched], touched),
    }
