"""Where a class's sketch lies. Saved models depend on all of this.

Classes lie in *slots*, in an order that makes any leading slots a fair sample of them all.
"""

import math
from itertools import count

import numpy as np

from manyclass_core.numerics.arrays import Array

LANES = 32  # slots in a block

_LEAST_BITS = 64


def shape_of_signs(classes: int, width: int) -> tuple[int, int, int]:
    """blocks × bytes × LANES"""
    bits = max(1 << (width - 1).bit_length(), _LEAST_BITS)
    return math.ceil(classes / LANES), bits // 8, LANES


def slot_order(classes: int) -> Array:
    """The class in each slot: steps of the golden ratio, which spread most evenly."""
    golden = classes * 618_034 // 1_000_000
    step = next(step for step in count(golden) if math.gcd(step, classes) == 1)
    return (np.arange(classes) * step % classes).astype(np.int32)
