"""Fits the few weights of a conditional logit model.

By Newton's method, which needs a handful of steps: SciPy's solvers take longer to import than a
small run takes to train.
"""

import numpy as np

from manyclass_core.numerics.arrays import Array


def log_sum_exp(logits: Array) -> Array:
    """Along the last axis, as float64; −inf where every logit is."""
    peak = logits.max(axis=-1, initial=np.finfo(np.float32).min)
    with np.errstate(divide="ignore", over="ignore"):
        total: Array = np.log(np.exp(logits - peak[..., None]).sum(axis=-1, dtype=np.float64))
    total += peak
    return total


def fit_logit(
    logits: Array, terms: Array, targets: Array, weights: Array, centre: Array, spreads: Array
) -> Array:
    """The θ that minimises the summed loss of logits + θ · terms.

    `logits` and `targets` are examples × choices, and `terms` has an axis before those. θ has a
    Gaussian prior of this `centre` and these `spreads`.
    """
    wanted = np.einsum("tec,ec->te", terms, targets) @ weights

    def objective(values: Array) -> tuple[float, Array]:
        moved = logits + np.tensordot(values.astype(terms.dtype), terms, 1)
        totals = log_sum_exp(moved)
        loss = weights @ totals - wanted @ values + np.sum(((values - centre) / spreads) ** 2) / 2
        return float(loss), np.exp(np.maximum(moved - totals[:, None].astype(terms.dtype), -40))

    values = centre.astype(np.float64)
    loss, chances = objective(values)
    for _ in range(30):
        means = np.einsum("tec,ec->te", terms, chances)
        centred = (terms - means[:, :, None]) * np.sqrt(chances * weights[:, None])
        flat = centred.reshape(len(terms), -1)
        slope = means @ weights - wanted + (values - centre) / spreads**2
        step = np.linalg.lstsq(flat @ flat.T + np.diag(spreads**-2.0), -slope)[0]
        # Gains under a twentieth of a nat, summed over all examples, are noise.
        while -slope @ step > 0.05 and (trial := objective(values + step))[0] > loss:
            step /= 2
        if -slope @ step <= 0.05:
            break
        values, (loss, chances) = values + step, trial
    return values
