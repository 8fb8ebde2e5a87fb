"""Dual recovery: the weights of the coordinates that the projection left out.

The dual variable of a row is its loss's gradient at the projected model's logits. One pass gives
G_j = Σ_i (y_ij − p_ij) u_i over the other coordinates u, and a curvature H_j. The published
formula divides G by a constant, which is sound only at an exact optimum on low-rank data. Here
each class takes a damped Newton step instead, and validation sets its length.
"""

from dataclasses import replace

import numpy as np

from manyclass_core.engine.merge import add_rows, quantised_rows, quantised_shapes, row_sums
from manyclass_core.engine.plan import Rounds
from manyclass_core.engine.task import Task
from manyclass_core.engine.update import Part, Shapes, Update
from manyclass_core.engine.work import Work
from manyclass_core.numerics.arrays import Array, blocks
from manyclass_core.recipes.dense.origin import matrix_of
from manyclass_core.recipes.dense.rows import FEW_ROWS, DenseRows
from manyclass_core.recipes.dense.state import Linear
from manyclass_core.training.sent_weights import SentWeights
from manyclass_core.training.softmax import logit_gradient
from manyclass_core.training.split import split

_BATCH = 512
# First guesses at the damping's two parts, for coordinates of variance 1. Validation corrects both.
_CURVATURE, _RIDGE = 5, 120


def damping(curvature: Array, variances: Array | float) -> Array:
    """classes × coordinates: what G is divided by."""
    divisors: Array = _CURVATURE * np.multiply.outer(curvature, variances) + _RIDGE
    return divisors


def recover_weights(state: Linear, variances: Array, draws: int) -> Rounds[Array]:
    """Widen the iterate. Returns the share of each class's damping that is the constant."""
    projected, width = state.iterate.matrix, len(variances)
    classes, kept = projected.shape
    # A class of a few rows has memorised them, which leaves their duals near 0. Softer logits
    # stand in for those of rows that it had not seen.
    softening = (1 + FEW_ROWS / state.rows.usual_class) ** -2
    updates = yield SumDuals(state.rows, state.sent_weights(), state.iterate.bias, draws, softening)
    curvature = row_sums(updates, "curvature", (classes,))
    duals, variances = row_sums(updates, "duals", (classes, width - kept)), variances[kept:]
    weights = np.empty((classes, width), np.float32)
    for block in blocks(classes, 2048):
        weights[block, kept:] = duals[block] / damping(curvature[block], variances)
        weights[block, :kept] = projected[block]
    state.iterate = replace(state.iterate, weights=weights)
    ridged: Array = _RIDGE / damping(curvature, float(variances.mean()))
    return ridged


class SumDuals(Task, kind="dense.sum_duals"):
    """H and G: `exact` over the standardised columns, or quantised over the other coordinates."""

    rows: DenseRows
    weights: SentWeights
    bias: Array
    draws: int
    softening: float = 1
    exact: bool = False

    def may_return(self) -> Shapes:
        shape = len(self.bias), len(self.rows.basis)
        return quantised_shapes("duals", shape) | {"curvature": self.bias.shape}

    def perform(self, work: Work) -> Update:
        rows, weights, examples = self.rows, self.weights[:], split(work, self.rows.split).train
        classes, kept = weights.shape
        others = rows.basis[:, kept:] / rows.origin.scale[:, None]
        # Columns become coordinates after the sum if there are far fewer classes than rows.
        late = self.exact or len(examples) > 3 * classes
        duals = np.zeros((classes, len(others) if late else others.shape[1]), np.float32)
        curvature = np.zeros(classes, np.float32)
        for chosen, candidates in rows.batches(work, examples, (0, 1), _BATCH, self.draws):
            vectors = np.float32(self.softening) * rows.encoded(work, kept, chosen.rows)
            _, gradient = logit_gradient(vectors, chosen.weights, candidates, weights, self.bias)
            columns = rows.origin.standardised(matrix_of(work)[chosen.rows])
            sums = gradient.T @ (columns if late else columns @ others)
            add_rows(duals, candidates.classes, sums, np.full(len(sums), -1, np.float32))
            # Half of |y − p| is p(1 − p) on average, and unlike p² it is unbiased under sampling.
            curvature[candidates.classes] += np.abs(gradient).sum(axis=0) / 2
        touched = np.flatnonzero(curvature).astype(np.int32)
        update = {"curvature": Part(curvature[touched], touched)}
        if self.exact:
            return update | {"duals": Part(duals[touched], touched)}
        if late:
            for block in blocks(classes, 2048):
                duals[block, kept:] = duals[block] @ others
            duals = duals[:, kept:]
        return update | quantised_rows("duals", duals, touched, self.weights.push_bits or 8)
