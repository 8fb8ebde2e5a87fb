"""How large weights, and changes to them, travel in few bits.

The server keeps float32 weights and adds each change to those, so rounding never piles up. A
row's codes do not depend on its length, so a new temperature moves only the scales. The projected
coordinates are quantised apart from the others, so recovery moves only the others.
"""

from dataclasses import dataclass

import numpy as np

from manyclass_core.engine.merge import change, quantised_rows
from manyclass_core.engine.update import Part
from manyclass_core.numerics.arrays import Array, row_blocks
from manyclass_core.numerics.quantisation import (
    Bits,
    dequantised,
    is_packed,
    largest_code,
    quantised,
)

_FEWEST_VALUES = 1 << 20
# The deviation that rounding may give a logit. The loss then reads half its square too high.
_LOGIT_NOISE = 0.07
_LOW_BANDWIDTH_LOGIT_NOISE = 0.15


@dataclass(frozen=True, eq=False)
class SentWeights:
    """Restored a few classes at a time: in float32, all of them are four times as large."""

    width: int
    exact: Array | None = None
    bands: tuple[tuple[Array, Array], ...] = ()  # or else the codes and the scales of each

    def __getitem__(self, classes: slice | Array) -> Array:
        if self.exact is not None:
            return self.exact[classes]
        return dequantised(*((codes[classes], scales[classes]) for codes, scales in self.bands))

    def copy(self) -> Array:
        return self[:] if self.exact is None else self.exact.copy()

    @property
    def push_bits(self) -> Bits:
        """As few as the pull had, and at most 8."""
        return 4 if any(is_packed(codes) for codes, _ in self.bands) else 8

    def change(self, weights: Array, rows: Array) -> dict[str, Part]:
        """How these rows differ from those that were sent. `weights` may be overwritten."""
        if self.exact is not None:
            return {"weights": change(weights, self.exact, rows)}
        for block in row_blocks(weights):
            weights[block] -= self[block]
        return quantised_rows("weights", weights, rows, self.push_bits)


@dataclass(frozen=True)
class Transfer:
    projected_width: int
    exact: bool = False
    low_bandwidth: bool = False

    def send(self, weights: Array) -> SentWeights:
        if weights.size < _FEWEST_VALUES or self.exact:
            return SentWeights(weights.shape[1], weights)
        bands = (band for band in np.hsplit(weights, [self.projected_width]) if band.size)
        return SentWeights(
            weights.shape[1], None, tuple(quantised(b, self._bits(b)) for b in bands)
        )

    def _bits(self, weights: Array) -> Bits:
        peak = np.abs(weights[:: len(weights) // 512 + 1]).max(axis=1).mean()
        # The coordinates have variances of about 1, and an error is uniform within a scale.
        noise = peak * np.sqrt(weights.shape[1] / 12)
        if self.low_bandwidth and noise / largest_code(4) < _LOW_BANDWIDTH_LOGIT_NOISE:
            return 4
        return 8 if noise / largest_code(8) < _LOGIT_NOISE else 16
