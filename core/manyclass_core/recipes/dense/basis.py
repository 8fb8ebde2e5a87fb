"""Fits the coordinates that training works in. The leading m of them are the projection."""

from dataclasses import dataclass

import numpy as np

from manyclass_core.numerics.arrays import Array, blocks
from manyclass_core.recipes.dense.statistics import ClassSums

# Fitting holds about this many float64 matrices of width × width at once.
BASIS_MATRICES = 12

# The within-class covariance is shrunk by at least this share of its mean eigenvalue.
_SHRINK = 0.1
# The mean of a class of this many rows counts half when choosing directions: less is mostly noise.
TRUSTED_ROWS = 8
# Work grows as the cube of the width, so past this a few rows are fitted within their own span.
_WIDE = 2048


@dataclass(frozen=True, eq=False)
class Basis:
    matrix: Array  # from standardised rows to coordinates, float32
    variances: Array  # of each coordinate
    precisions: Array  # 1 / its shrunk within-class variance
    shrinkage: Array  # within-class over between-class variance, the rows that a prior is worth


def gaussian_projection(seed: int, width: int, projected_width: int) -> Array:
    """R/√m. Its stream is its own, lest data made from the same seed line up with it."""
    random = np.random.default_rng(seed).spawn(1)[0]
    projection: Array = random.standard_normal((width, projected_width)) / projected_width**0.5
    return projection


def fit_basis(
    classes: ClassSums,
    scatter: Array,
    scale: Array,
    projected_width: int,
    gaussian_seed: int | None = None,
) -> Basis:
    """Whiten within classes, rotate between-class variance onto the axes, then stretch them.

    Stretching by the fourth root of that variance makes steps larger where classes differ more.
    Given a seed, the leading axes are confined to the span of that Gaussian projection.
    """
    rows, mass = float(classes.counts.sum()), float(classes.mass.sum())
    unit = _tempered_scales(scatter.diagonal() / mass, scale)
    width, alive = len(scatter), max(1, np.count_nonzero(unit))
    frame = None
    if width > _WIDE and rows < width / 2 and gaussian_seed is None:
        frame = _span_of_rows(scatter, unit, int(rows))
        classes, scatter = classes.through(frame), frame.T @ scatter @ frame
        unit = np.ones(len(scatter))
    to_unit = np.outer(unit, unit) / mass
    trust = classes.counts / (classes.counts + TRUSTED_ROWS)
    between = _scatter_of_means(classes, np.ones_like(trust)) * to_unit
    trusted = _scatter_of_means(classes, trust) * to_unit
    spare_rows = rows - len(classes.counts)
    within = (scatter * to_unit - between) * (rows / spare_rows if spare_rows else 0)

    # The floor stands in where classes have no spread to measure, and covers float32 rounding.
    level = max(within.trace() / alive, 1e-3)
    # Few classes differ along few axes. On the idle ones, whitening magnifies noise that only
    # plenty of rows can outweigh, yet a softmax still finds a use for them.
    idle = max(0, 1 - len(classes.counts) / width)
    ridge = level * (_SHRINK + width / (spare_rows + 1) + idle * min(3, 30 * width / rows))
    whitening = np.linalg.inv(np.linalg.cholesky(within + ridge * np.eye(len(within)))).T
    strengths, rotation = np.linalg.eigh(whitening.T @ trusted @ whitening)
    if gaussian_seed is not None:
        span = np.linalg.solve(
            whitening, gaussian_projection(gaussian_seed, width, projected_width)
        )
        strengths, rotation = _confined(strengths, rotation, span)
    strengths, axes = np.maximum(strengths[::-1], 0), whitening @ rotation[:, ::-1]

    noise = np.maximum(1 - ridge * (axes * axes).sum(axis=0), 0)  # within-class variance
    apart = ((between @ axes) * axes).sum(axis=0)
    signal = apart - noise * (len(classes.counts) - 1) / rows
    # A few classes differ along a few axes, but one that is added later may differ along any.
    signal = np.maximum(signal, signal.mean() * width / (width + len(classes.counts)))
    variances = apart + noise * spare_rows / rows
    stretch = (strengths + (0.1 + 10 * idle) * strengths.mean() + 1e-12) ** 0.25
    stretch /= np.sqrt(max(np.mean((variances * stretch**2)[:projected_width]), 1e-12))
    matrix = unit[:, None] * axes * stretch
    return Basis(
        matrix=(matrix if frame is None else frame @ matrix).astype(np.float32),
        variances=(variances * stretch**2).astype(np.float32),
        precisions=stretch**-2.0,
        shrinkage=noise / np.maximum(signal, 1e-6),
    )


def unit_scales(variances: Array, scale: Array) -> Array:
    """What gives each standardised column a variance of 1, or 0 for a dead one."""
    spread = np.sqrt(variances)
    units: Array = np.divide(1, spread, out=np.zeros_like(spread), where=_alive(spread / scale))
    return units


def _tempered_scales(variances: Array, scale: Array) -> Array:
    """`unit_scales`, but less for a column that is seldom used, whose few values would be huge."""
    units = unit_scales(variances, scale)
    usual = np.median(variances[units > 0]) if units.any() else 1
    tempered: Array = units * np.minimum(variances / usual, 1) ** 0.25
    return tempered


def _span_of_rows(scatter: Array, unit: Array, rows: int) -> Array:
    """From standardised rows to orthogonal axes that span the few there are, at unit scale."""
    probes = unit[:, None] * np.random.default_rng(0).standard_normal((len(unit), rows))
    frame: Array = unit[:, None] * np.linalg.qr(unit[:, None] * (scatter @ probes)).Q
    return frame


def _confined(strengths: Array, rotation: Array, span: Array) -> tuple[Array, Array]:
    """The same eigenproblem, solved outside the span and then within it."""
    frame, between = np.linalg.qr(span, "complete").Q, rotation * strengths @ rotation.T
    parts = np.hsplit(frame, [span.shape[1]])[::-1]
    values, vectors = zip(*(np.linalg.eigh(part.T @ between @ part) for part in parts), strict=True)
    return np.concatenate(values), np.hstack(list(map(np.matmul, parts, vectors, strict=True)))


def _alive(spread: Array) -> Array:
    """Not constant, and not a dead unit's rounding dust, which scaling would turn into a signal."""
    varying = spread[spread > 0]
    alive: Array = spread > 1e-12 * (np.median(varying) if len(varying) else 0)
    return alive


def _scatter_of_means(classes: ClassSums, shares: Array) -> Array:
    """Σ_j mass_j (share_j mean_j)(share_j mean_j)ᵀ."""
    width = classes.sums.shape[1]
    factors = (shares / np.sqrt(classes.mass)).astype(np.float32)
    scatter = np.zeros((width, width))
    for block in blocks(len(factors), 8192):
        scaled = classes.sums[block] * factors[block, None]
        scatter += scaled.T @ scaled
    return scatter
