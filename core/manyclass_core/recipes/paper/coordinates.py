"""The full-width coordinates x that the method works in, and their projection x̂."""

from dataclasses import dataclass, replace

import numpy as np

from manyclass_core.engine.plan import Rounds
from manyclass_core.model.encoders.dense import no_bounds
from manyclass_core.numerics.arrays import Array
from manyclass_core.recipes.dense.basis import fit_basis, gaussian_projection, unit_scales
from manyclass_core.recipes.dense.origin import find_origin
from manyclass_core.recipes.dense.rows import DenseRows
from manyclass_core.recipes.dense.statistics import gather_statistics
from manyclass_core.training.folds import choose_folds
from manyclass_core.training.label_counts import Dataset
from manyclass_core.training.milestones import Run

_PROJECTED_WIDTH = 128


@dataclass(frozen=True, eq=False)
class Coordinates:
    rows: DenseRows  # whose basis leads to x̂
    full_basis: Array  # to x
    mass: Array
    spectrum: Array  # of the second moments of x̂, increasing; a step size follows from it


def choose_coordinates(run: Run, data: Dataset) -> Rounds[Coordinates]:
    settings, width = run.settings, run.progress.width
    kept = min(settings.projected_width or _PROJECTED_WIDTH, width)
    settings.check_projection(kept, width)
    origin, grid = yield from find_origin(run)
    origin, rule = (
        replace(origin, bounds=no_bounds(width)),
        (yield from choose_folds(run, data, grid))[0],
    )
    if settings.raw_rows:
        origin = replace(origin, centre=np.zeros(width), scale=np.ones(width, np.float32))
    found, _ = yield from gather_statistics(run, data, rule, origin)
    classes, scale = found.classes, origin.scale
    moments = found.between + found.within * (
        1 - np.sum(classes.mass / classes.counts) / classes.mass.sum()
    )

    if settings.projection == "fitted":
        full = fit_basis(found, scale, kept).matrix
        projection = full[:, :kept]
    else:
        units = np.ones(width)
        if not settings.raw_rows:
            # The origin's centre came from a sample of the rows.
            offset = classes.sums[:].sum(axis=0, dtype=float) / classes.mass.sum(dtype=float)
            origin = replace(origin, centre=origin.centre + offset / scale)
            moments -= np.outer(offset, offset)
            units = unit_scales(np.maximum(moments.diagonal(), 0), scale)
        projection = full = np.diag(units)
        if kept < width:
            projection = units[:, None] * gaussian_projection(settings.seed, width, kept)
    basis, full = ((scale[:, None] * matrix).astype(np.float32) for matrix in (projection, full))
    spectrum = np.linalg.eigvalsh(projection.T @ moments @ projection)
    return Coordinates(DenseRows(rule, origin, basis, classes.counts), full, classes.mass, spectrum)
