"""Runs a parser's loop as plain Python on a short text, and compiled on a long one."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from manyclass_core.numerics.arrays import Array

Loop = Callable[..., Any]

# Below this, Python is done before Numba has started.
SHORT_BYTES = 1 << 17


def scan(loop: Loop, content: Array, *arguments: Any, calling: tuple[Loop, ...] = ()) -> Any:
    """`loop(content, *arguments)`. `calling` lists the functions that it calls."""
    if len(content) >= SHORT_BYTES:
        return _compiled(loop, calling)(content, *arguments)
    with np.errstate(over="ignore"):
        return loop(content, *arguments)


@cache
def _compiled(loop: Loop, calling: tuple[Loop, ...]) -> Loop:
    from numba.extending import register_jitable

    from manyclass_core.numerics.jit import kernel

    for function in calling:
        register_jitable(function)
    return kernel(loop)
