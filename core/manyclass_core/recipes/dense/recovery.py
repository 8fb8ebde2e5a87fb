"""Dual recovery: the weights of the coordinates that the projection left out.

The dual variable of a row is its loss's gradient at the projected model's logits. One pass gives
G_j = Σ_i (y_ij − p_ij) u_i over the other coordinates u, and a curvature H_j. The published
formula divides G by a constant, which is sound only at an exact optimum on low-rank data. Here
each class takes a damped Newton step instead, and validation sets its length.
"""

import numpy as np

from manyclass_core.engine.merge import add_rows, coarse, coarse_shapes, row_sums
from manyclass_core.engine.plan import Rounds, State
from manyclass_core.engine.registry import name_of
from manyclass_core.engine.task import Part, Task, Update
from manyclass_core.engine.work import Work, worker_half
from manyclass_core.numerics.arrays import Array, blocks
from manyclass_core.recipes.dense.basis import TRUSTED_ROWS
from manyclass_core.recipes.dense.origin import matrix_of, standardised
from manyclass_core.recipes.dense.steps import (
    encoded_rows,
    logit_gradient,
    row_reads,
    sampled_batches,
)
from manyclass_core.recipes.dense.transfer import pulled_weights, push_bits, weight_reads
from manyclass_core.recipes.dense.validation import usual_rows
from manyclass_core.training.calibration import Knob
from manyclass_core.training.split import split

_BATCH = 512
# The damping's constant part, for coordinates of variance 1; validation corrects it.
_RIDGE = 120


def damping(curvature: Array, variances: Array) -> Array:
    """classes × coordinates: what G is divided by."""
    divisors: Array = 5 * np.multiply.outer(curvature, variances) + _RIDGE
    return divisors


def dual_task(state: State, draws: int, exact: bool = False) -> Task:
    """Asks for H and G: `exact` over the standardised columns, or rounded over the others."""
    classes, width = state.progress.classes, state.progress.width
    # A class of a few rows has learned them by heart, which leaves their duals near 0. Softer
    # logits stand in for those of rows that it had not seen.
    softening = 1 if exact else (1 + TRUSTED_ROWS / usual_rows(state)) ** -2
    return Task(
        name_of(sum_duals),
        reads=(*row_reads(state), *weight_reads(state), "bias"),
        may_return=coarse_shapes("duals", (classes, width)) | {"curvature": (classes,)},
        arguments={"draws": draws, "exact": exact, "softening": softening},
    )


def recover_weights(state: State, draws: int) -> Rounds[list[Knob]]:
    """Widen the board's weights. Returns the knobs of the damping, which act on band 1."""
    board = state.board
    projected = board["weights"]
    (classes, kept), width = projected.shape, board["basis"].shape[1]
    updates = yield dual_task(state, draws)
    curvature = row_sums(updates, "curvature", (classes,))
    duals, variances = (
        row_sums(updates, "duals", (classes, width - kept)),
        board["variances"][kept:],
    )
    weights = np.empty((classes, width), np.float32)
    for block in blocks(classes, 2048):
        weights[block, kept:] = duals[block] / damping(curvature[block], variances)
        weights[block, :kept] = projected[block]
    board.put("weights", weights)
    ridged = _RIDGE / damping(curvature, variances.mean())
    return [Knob(2, [1], gain=ridged), Knob(2, [1], gain=1 - ridged)]


@worker_half
def sum_duals(work: Work, draws: int, exact: bool, softening: float) -> Update:
    weights, bias = pulled_weights(work), work.arrays["bias"]
    classes, kept = weights.shape
    others = work.arrays["basis"][:, kept:] / work.arrays["scale"][:, None]
    # Columns become coordinates after the sum if there are far fewer classes than rows to rotate.
    late = exact or len(split(work).train) > 3 * classes
    duals = np.zeros((classes, len(others) if late else others.shape[1]), np.float32)
    curvature = np.zeros(classes, np.float32)
    for chosen, candidates in sampled_batches(work, split(work).train, [0, 1], _BATCH, draws):
        vectors = np.float32(softening) * encoded_rows(work, kept, chosen.rows)
        _, gradient = logit_gradient(vectors, chosen.weights, candidates, weights, bias)
        rows = standardised(matrix_of(work)[chosen.rows], work.arrays)
        signs = np.full(len(candidates.classes), -1, np.float32)
        add_rows(duals, candidates.classes, gradient.T @ (rows if late else rows @ others), signs)
        # Half of |y − p| is p(1 − p) on average, and unlike p² it is unbiased under sampling.
        curvature[candidates.classes] += np.abs(gradient).sum(axis=0) / 2
    touched = np.flatnonzero(curvature).astype(np.int32)
    update = {"curvature": Part(curvature[touched], touched)}
    if exact:
        return update | {"duals": Part(duals[touched], touched)}
    if late:
        for block in blocks(classes, 2048):
            duals[block, kept:] = duals[block] @ others
        duals = duals[:, kept:]
    return update | coarse("duals", duals, touched, push_bits(work))
