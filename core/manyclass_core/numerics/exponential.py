"""The two scalar operations of a softmax that Numba's own versions would keep from vectorising."""

import numpy as np

from manyclass_core.numerics.arrays import Array
from manyclass_core.numerics.jit import kernel

f32, i32 = np.float32, np.int32


@kernel
def exp(x: np.float32) -> np.float32:
    """eˣ for x < 88, to a few parts in 10⁶. It bottoms out at e⁻⁴⁰, which keeps denormals away."""
    power = (f32(-40) if x < f32(-40) else x) * f32(1.4426950408889634)
    whole = np.rint(power)
    r = power - whole
    series = f32(1.5403530e-4) * r + f32(1.3333558e-3)  # Taylor terms of 2ʳ
    series = (series * r + f32(9.6181291e-3)) * r + f32(5.5504109e-2)
    series = ((series * r + f32(0.24022651)) * r + f32(0.69314718)) * r + f32(1)
    return f32(series * i32((i32(whole) + 127) << 23).view(f32))


@kernel
def maximum(values: Array) -> np.float32:
    """The largest of some float32 values, compared as integers that keep their order."""
    best = i32(-(2**31))
    for j in range(len(values)):
        bits = f32(values[j]).view(i32)
        best = max(best, i32(bits ^ ((bits >> 31) & 0x7FFFFFFF)))
    return i32(best ^ ((best >> 31) & 0x7FFFFFFF)).view(f32)
