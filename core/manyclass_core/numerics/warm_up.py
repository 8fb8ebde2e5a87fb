"""Numba's fixed start-up cost, paid early.

A run would otherwise wait for it twice in a row: on the workers, and then on the server.
"""

import sys

from manyclass_core.numerics.jit import kernel

_BLAS = "scipy.linalg.cython_blas"


def warm_up() -> None:
    """Call it before other threads import anything."""
    # Numba would load all of scipy.linalg, which doubles the cost, only to choose how
    # np.correlate is compiled. No kernel uses that.
    unloaded = _BLAS not in sys.modules
    if unloaded:
        sys.modules[_BLAS] = None  # type: ignore[assignment]
    try:
        _nothing()
    finally:
        if unloaded:
            del sys.modules[_BLAS]


@kernel
def _nothing() -> None:
    pass
