"""How every Numba kernel is compiled."""

from collections.abc import Callable
from types import FunctionType
from typing import Any, cast

import numba

from manyclass_core.numerics.kernel_cache import KernelCache

_OPTIONS = {
    "nogil": True,  # so that heartbeats keep running
    # Enough freedom to vectorise sums. Full `fastmath` would also assume NaN away.
    "fastmath": dict.fromkeys(("reassoc", "contract", "nsz", "arcp"), True),
    "error_model": "numpy",
    "no_cfunc_wrapper": True,  # Nothing calls a kernel through a C pointer.
}


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first use, and keep the machine code on disk."""
    compiled = numba.njit(function, **_OPTIONS)
    compiled._cache = KernelCache(cast(FunctionType, function), _OPTIONS)
    return cast(Function, compiled)
