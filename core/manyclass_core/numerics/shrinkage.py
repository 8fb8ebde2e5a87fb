"""The variances along a sample covariance's eigenvectors, as new rows will show them.

Sample eigenvalues are spread far wider than those, unless the rows greatly outnumber the columns.
The correction is the nonlinear shrinkage of Ledoit and Péché (2011), which has nothing to tune. It
flattens what is noise and keeps what stands out, however large: one ridge cannot do both.
"""

import numpy as np

from manyclass_core.numerics.arrays import Array, blocks


def shrunk(values: Array, freedom: float, least: float) -> Array:
    """From increasing eigenvalues, of so many degrees of freedom. Those under `least` are 0."""
    rank = min(int(np.count_nonzero(values > least)), round(freedom))
    if rank < 2:
        return np.full(len(values), max(values.mean(), least))
    seen = values[-rank:]
    # The Stieltjes transform of the rows' Gram matrix, smoothed to the eigenvalues' spacing.
    points = seen * (1 + 1j * rank ** (-1 / 3))
    sums = [(1 / (seen - points[block, None])).sum(axis=1) for block in blocks(rank, 256)]
    transform = (np.concatenate(sums) - (freedom - rank) / points) / freedom
    found = seen / np.abs(points * transform) ** 2
    # Near as many rows as columns the smallest are erratic, and order is all that they can tell.
    found = np.sort(found)
    # A direction is empty either for want of rows, or because the columns depend on each other.
    unseen = len(values) - rank
    null = min(rank / max(unseen, 1) / np.mean(1 / seen) * (freedom / rank) ** 2, found[0])
    found = np.concatenate([np.full(unseen, null), found])
    found **= _real_share(values, freedom, found * (values.sum() / found.sum()))
    result: Array = found * (values.sum() / found.sum())
    return result


def _real_share(values: Array, freedom: float, found: Array) -> float:
    """On few rows the estimates are noisy too. They may differ only as much as the true variances
    surely do: by the unbiased estimate of their mean square, less its standard error."""
    square = (np.mean(values**2) - len(values) * values.mean() ** 2 / freedom) * freedom**2
    square /= (freedom + 2) * (freedom - 1)
    real = max(square * (1 - 2 / freedom) - values.mean() ** 2, 0)
    doubt = 1 - min(1, np.sqrt(real / max(found.var(), 1e-300)))
    # That is a test for a flat spectrum. Where some variances tower over the rest, it has no say.
    return float(1 - doubt / (1 + real / values.mean() ** 2))
