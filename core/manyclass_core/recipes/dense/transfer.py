"""How large weights, and changes to them, travel in few bits.

The server keeps float32 weights and adds each change to those, so rounding never piles up. A
row's codes do not depend on its length, so a new temperature moves only the scales. The projected
coordinates are quantised apart from the others, so recovery moves only the others.
"""

from dataclasses import dataclass

import numpy as np

from manyclass_core.model.quantised import QuantisedWeights
from manyclass_core.numerics.arrays import Array
from manyclass_core.numerics.quantisation import (
    Bits,
    largest_code,
    quantised,
)
from manyclass_core.training.sent_weights import SentWeights

_FEWEST_VALUES = 1 << 20
# The deviation that rounding may give a logit. The loss then reads half its square too high.
_LOGIT_NOISE = 0.07
_LOW_BANDWIDTH_LOGIT_NOISE = 0.15


@dataclass(frozen=True)
class Transfer:
    projected_width: int
    exact: bool = False
    low_bandwidth: bool = False

    def send(self, weights: Array | QuantisedWeights) -> SentWeights:
        if isinstance(weights, QuantisedWeights) or weights.size < _FEWEST_VALUES or self.exact:
            return SentWeights.of(weights)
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
