"""Fits the coordinates that training works in. The leading m of them are the projection."""

import math
from dataclasses import dataclass

import numpy as np

from manyclass_core.numerics.arrays import Array
from manyclass_core.numerics.shrinkage import shrunk
from manyclass_core.recipes.dense.statistics import Statistics

# Fitting holds about this many float64 matrices of width × width at once.
BASIS_MATRICES = 12

# Real classes are not Gaussian, and new rows stray most where the old ones varied least. So this
# share of the mean within-class variance is added in every direction, and more where the
# columns are many for the rows.
_RIDGE = 0.07
# But less in a direction, such as a code, of whose variance the classes leave under this share.
_DECISIVE = 0.05
# In that mean, a variance counts as at most this many usual ones, lest a baseline drown the rest.
_TOWERING = 100
# Axes along which classes hardly differ still get steps, as if by this share of the usual one.
_IDLE = 0.1
# However little classes seem to differ along an axis, it is by this share of their means' noise.
_LEAST_SIGNAL = 0.05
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
    found: Statistics, scale: Array, projected_width: int, gaussian_seed: int | None = None
) -> Basis:
    """Whiten within classes, rotate between-class variance onto the axes, then stretch them.

    Stretching by the fourth root of that variance makes steps larger where classes differ more.
    Given a seed, the leading axes are confined to the span of that Gaussian projection.
    """
    classes, rows = len(found.classes.counts), float(found.classes.counts.sum()) / found.copies
    spare = found.freedom / (found.freedom + classes)
    unit = unit_scales(found.between.diagonal() + spare * found.within.diagonal(), scale)
    frame = np.diag(unit)[:, unit > 0 if unit.any() else slice(1)]
    if len(unit) > _WIDE and rows < len(unit) / 2 and gaussian_seed is None:
        frame = _span_of_rows(found.between + found.within, unit, math.ceil(rows))
    within, between = (_through(own, frame, unit) for own in (found.within, found.between))

    noise, level, ridged, vectors = _within_classes(within, between, found)
    whitening = vectors / np.sqrt(ridged)
    between = reliable = whitening.T @ between @ whitening
    if found.reliable is not None:
        reliable = whitening.T @ _through(found.reliable, frame, unit) @ whitening
    # Few classes differ along few axes, yet steps find a use for the others. Those along which
    # rows hardly vary are mostly noise, which whitening has magnified.
    useful = (noise / (noise + level)) ** (2 * max(0, 1 - classes / len(noise)))
    idle = useful / useful.mean() * _IDLE * between.trace() / min(classes, len(noise))
    worth, rotation = np.linalg.eigh(reliable + np.diag(idle))
    strengths = np.maximum((between @ rotation * rotation).sum(axis=0), 0)
    order = np.argsort(strengths)
    apart = np.empty_like(strengths)
    apart[order] = shrunk(strengths[order], classes - 1, found.rounding * strengths.max())
    if gaussian_seed is not None:
        span = gaussian_projection(gaussian_seed, len(unit), projected_width)[unit > 0]
        worth, turned = _confined(worth, rotation, np.linalg.solve(whitening, span))
        apart, rotation = apart @ (rotation.T @ turned) ** 2, turned
    worth, apart, rotation = np.maximum(worth[::-1], 1e-12), apart[::-1], rotation[:, ::-1]

    noise = (noise / ridged) @ rotation**2
    of_means = noise * (classes - 1) / rows * (found.repeats / found.copies)
    signal = np.maximum(apart - of_means, _LEAST_SIGNAL * of_means + 1e-12)
    stretch = worth**0.25
    variances = (signal + noise) * stretch**2
    size = max(np.mean(variances[:projected_width]), 1e-12)
    stretch /= np.sqrt(size)
    return Basis(
        matrix=((frame @ whitening) @ (rotation * stretch)).astype(np.float32),
        variances=(variances / size).astype(np.float32),
        precisions=stretch**-2.0,
        shrinkage=found.repeats * noise / signal,
    )


def _within_classes(
    within: Array, between: Array, found: Statistics
) -> tuple[Array, float, Array, Array]:
    """The variances along its eigenvectors, their level, what to whiten by, and those vectors."""
    values, vectors = np.linalg.eigh(within)
    # The class sums, which were taken from the second moments, came in 32 bits.
    least = max(found.rounding * values[-1] + 2e-7 * between.trace(), 1e-12)
    # With no two rows of a class to tell, half of the variance is taken to be noise, or so much
    # less that these classes can be told apart in so many columns.
    guess = np.full(len(values), min(0.5, len(found.classes.counts) ** (-4 / len(values))))
    noise = shrunk(values, found.freedom, least) if found.freedom >= 0.5 else guess
    noise = np.maximum(noise, least)
    usual = np.exp(np.log(noise[noise > least]).mean()) if noise[-1] > least else least
    level = np.minimum(noise, _TOWERING * usual).mean()
    unsure = len(values) / (len(values) + found.freedom)
    if found.freedom > len(values):  # Then an empty direction is not so for want of rows.
        noise = np.where(values > least, noise, unsure * noise)
    unexplained = noise / (noise + np.maximum((between @ vectors * vectors).sum(axis=0), 0))
    ridge = _RIDGE * level * np.minimum(1, unexplained / _DECISIVE)
    ridged = noise + ridge + usual * unsure
    # Scaled so that the ridge leaves the temperature as it is.
    return noise, level, ridged * np.mean(noise / ridged), vectors


def unit_scales(variances: Array, scale: Array) -> Array:
    """What gives each standardised column a variance of 1, or 0 for a dead one."""
    spread = np.sqrt(np.maximum(variances, 0))
    units: Array = np.divide(1, spread, out=np.zeros_like(spread), where=_alive(spread / scale))
    return units


def _through(moment: Array, frame: Array, unit: Array) -> Array:
    alive = unit > 0
    if frame.shape[1] == alive.sum():  # It only picks columns and scales them.
        picked: Array = moment[np.ix_(alive, alive)] * np.outer(unit[alive], unit[alive])
        return picked
    turned: Array = frame.T @ moment @ frame
    return turned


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
