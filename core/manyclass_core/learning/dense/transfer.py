"""How large weights, and changes to them, travel in 8 bits.

The server keeps float32 weights and adds each change to those, so rounding never piles up. A
row's multiples do not depend on its scale, so a new temperature moves only the steps.
"""

import numpy as np

from manyclass_core.arrays import Array, row_blocks
from manyclass_core.engine.merge import change, coarse
from manyclass_core.engine.plan import State
from manyclass_core.engine.task import Part
from manyclass_core.engine.work import Work
from manyclass_core.rounding import restored, rounded

_ROUNDED = ("rounded.multiples", "rounded.steps")
_FEWEST_VALUES = 1 << 20
# The deviation that rounding may give a logit. The loss then reads half its square too high.
_LOGIT_NOISE = 0.07


def weight_reads(state: State) -> tuple[str, ...]:
    """What a task must read for its worker half to call `pulled_weights`."""
    board, weights = state.board, state.board["weights"]
    if weights.size < _FEWEST_VALUES or state.settings.method == "paper":
        return ("weights",)
    step = np.abs(weights[:: len(weights) // 512 + 1]).max(axis=1).mean() / 127
    # The coordinates have variances of about 1, and an error is uniform within a step.
    fine = step * np.sqrt(weights.shape[1] / 12) > _LOGIT_NOISE
    for name, array in zip(_ROUNDED, rounded(weights, np.int16 if fine else np.int8), strict=True):
        board.revise(name, array)
    return _ROUNDED


def is_rounded(work: Work) -> bool:
    return "weights" not in work.arrays


def pulled_weights(work: Work, rows: slice = slice(None), copy: bool | None = None) -> Array:
    if is_rounded(work):
        return restored(*(work.arrays[name][rows] for name in _ROUNDED))
    return np.array(work.arrays["weights"][rows], copy=copy)


def weights_change(work: Work, weights: Array, rows: Array) -> dict[str, Part]:
    """How these rows differ from those that were pulled. `weights` may be overwritten."""
    if not is_rounded(work):
        return {"weights": change(weights, work.arrays["weights"], rows)}
    for block in row_blocks(weights):
        weights[block] -= pulled_weights(work, block)
    return coarse("weights", weights, rows)
