"""Numba's fixed start-up cost, paid early.

A run would otherwise wait for it twice in a row: on the workers, and then on the server.
"""

from manyclass_core.numerics.jit import kernel


@kernel
def warm_up() -> None:
    """Loading any kernel starts Numba's runtime."""
