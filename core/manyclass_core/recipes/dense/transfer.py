"""How large weights, and changes to them, travel in few bits.

The server keeps float32 weights and adds each change to those, so rounding never piles up. A
row's codes do not depend on its scale, so a new temperature moves only the steps. The
projected coordinates are rounded apart from the others, so recovery moves only the others.
"""

from dataclasses import dataclass

import numpy as np

from manyclass_core.engine.merge import change, coarse
from manyclass_core.engine.plan import State
from manyclass_core.engine.task import Part
from manyclass_core.engine.work import Work
from manyclass_core.numerics.arrays import Array, row_blocks
from manyclass_core.numerics.quantisation import (
    Bits,
    dequantised,
    is_packed,
    largest_code,
    quantised,
)

_BANDS = [(f"rounded.{band}", f"rounded.{band}.steps") for band in ("projected", "others")]
_FEWEST_VALUES = 1 << 20
# The deviation that rounding may give a logit. The loss then reads half its square too high.
_LOGIT_NOISE = 0.07
_THRIFTY_LOGIT_NOISE = 0.15


def weight_reads(state: State) -> tuple[str, ...]:
    """What a task must read for its worker half to call `pulled_weights`."""
    board, weights = state.board, state.board["weights"]
    if weights.size < _FEWEST_VALUES or state.settings.method == "paper":
        return ("weights",)
    edge = state.notes.get("projected_width") or weights.shape[1]
    for names, band in zip(_BANDS, np.hsplit(weights, [edge]), strict=True):
        if not band.size:
            board.drop(*names)
            continue
        bits = _bits_for(band, state.notes.get("thrifty", False))
        for name, array in zip(names, quantised(band, bits), strict=True):
            board.revise(name, array)
    return tuple(name for names in _BANDS for name in names if name in board)


def _bits_for(weights: Array, thrifty: bool) -> Bits:
    peak = np.abs(weights[:: len(weights) // 512 + 1]).max(axis=1).mean()
    # The coordinates have variances of about 1, and an error is uniform within a step.
    noise = peak * np.sqrt(weights.shape[1] / 12)
    if thrifty and noise / largest_code(4) < _THRIFTY_LOGIT_NOISE:
        return 4
    return 8 if noise / largest_code(8) < _LOGIT_NOISE else 16


def pulled_weights(
    work: Work, rows: slice | Array = slice(None), copy: bool | None = None
) -> Array:
    if bands := _rounded_bands(work):
        return dequantised(*((codes[rows], steps[rows]) for codes, steps in bands))
    return np.array(work.arrays["weights"][rows], copy=copy)


@dataclass(frozen=True, eq=False)
class PulledWeights:
    """Restored a few classes at a time: in float32, all of them are four times as large."""

    work: Work

    def __getitem__(self, classes: slice | Array) -> Array:
        return pulled_weights(self.work, classes)


def push_bits(work: Work) -> Bits:
    """As few as the pull had, and at most 8."""
    return 4 if any(is_packed(codes) for codes, _ in _rounded_bands(work)) else 8


def weights_change(work: Work, weights: Array, rows: Array) -> dict[str, Part]:
    """How these rows differ from those that were pulled. `weights` may be overwritten."""
    if not _rounded_bands(work):
        return {"weights": change(weights, work.arrays["weights"], rows)}
    for block in row_blocks(weights):
        weights[block] -= pulled_weights(work, block)
    return coarse("weights", weights, rows, push_bits(work))


def _rounded_bands(work: Work) -> list[tuple[Array, Array]]:
    arrays = work.arrays
    return [(arrays[name], arrays[steps]) for name, steps in _BANDS if name in arrays]
