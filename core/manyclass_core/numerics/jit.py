"""How every Numba kernel is compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Enough freedom to vectorise sums. Full `fastmath` would also assume NaN away.
_REORDER = {"reassoc", "contract", "nsz", "arcp"}


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first use, cached on disk. The GIL is released, so heartbeats keep running."""
    compiled = numba.njit(function, nogil=True, fastmath=_REORDER, error_model="numpy")
    with suppress(RuntimeError):  # No writable folder: compile in every process instead.
        compiled.enable_caching()
    return cast(Function, compiled)
