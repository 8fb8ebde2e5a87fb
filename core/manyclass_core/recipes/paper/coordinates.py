"""The full-width coordinates x that the method works in, and their projection x̂."""

import numpy as np

from manyclass_core.engine.plan import Rounds, State
from manyclass_core.recipes.dense.basis import fit_basis, gaussian_projection, unit_scales
from manyclass_core.recipes.dense.origin import find_origin, no_bounds
from manyclass_core.recipes.dense.survey import take_survey

_PROJECTED_WIDTH = 128


def choose_coordinates(state: State) -> Rounds[tuple[float, float]]:
    """Put `full.basis`, to x, and `basis`, to x̂, on the board.

    Returns the largest and the total second moment of x̂, from which a step size follows.
    """
    board, settings, width = state.board, state.settings, state.progress.width
    kept = min(settings.projected_width or _PROJECTED_WIDTH, width)
    settings.check_projection(kept, width)
    yield from find_origin(state)
    board.put("bounds", no_bounds(width))
    if settings.raw_rows:
        board.put_all({"centre": np.zeros(width), "scale": np.ones(width, np.float32)})
    classes, scatter = yield from take_survey(state)
    board.put_all({"train.counts": classes.counts.copy(), "train.mass": classes.mass.copy()})
    scale, moments = board["scale"], scatter / classes.mass.sum(dtype=float)

    if settings.projection == "fitted":
        full = fit_basis(classes, scatter, scale, kept).matrix
        projection = full[:, :kept]
    else:
        units = np.ones(width)
        if not settings.raw_rows:
            # The survey's centre came from a sample of the rows.
            offset = classes.sums.sum(axis=0, dtype=float) / classes.mass.sum(dtype=float)
            board.put("centre", board["centre"] + offset / scale)
            moments -= np.outer(offset, offset)
            units = unit_scales(np.maximum(moments.diagonal(), 0), scale)
        projection = full = np.diag(units)
        if kept < width:
            projection = units[:, None] * gaussian_projection(settings.seed, width, kept)
    for name, matrix in (("full.basis", full), ("basis", projection)):
        board.put(name, (scale[:, None] * matrix).astype(np.float32))
    spectrum = np.linalg.eigvalsh(projection.T @ moments @ projection)
    return float(spectrum[-1]), float(spectrum.sum())
