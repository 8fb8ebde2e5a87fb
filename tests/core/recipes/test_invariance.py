"""Changes to the data that mean nothing move top-1 by two points at most."""

from functools import cache

import numpy as np
import pytest

from benchmarks.gauntlet.families import each, gaussian
from tests.core.fitting import fit, streaks, top1
from tests.core.recipes.sparse.corpus import topics


def clouds(y, width):
    return tuple(vars(gaussian(np.random.default_rng(0), y, width)).values())[:4]


DATA = {
    "few rows": lambda: clouds(each(60, 3), 128),
    "gallery": lambda: clouds(np.arange(500), 48),
    "trained": lambda: (*streaks(1200, 15, 8), *streaks(3000, 15, 8, seed=1)),
    "text": lambda: (*topics(600, 10), *topics(3000, 10, seed=1)),
}


def reordered(X, y, T, t):
    order = np.random.default_rng(1).permutation(len(y))
    return X[order], y[order], T, t


def renamed(X, y, T, t):
    names = np.array([f"class {n}" for n in np.random.default_rng(1).permutation(y.max() + 1)])
    return X, names[y], T, names[t]


def repeated(X, y, T, t):
    return np.concatenate([X] * 3), np.tile(y, 3), T, t


def one_more_row(X, y, T, t):
    return np.concatenate([X, T[:1]]), np.append(y, t[0]), T, t


def rescaled(X, y, T, t):
    factors = np.where(np.arange(X.shape[1]) == 2, 1e4, 1)
    return X * factors, y, T * factors, t


def shifted(X, y, T, t):
    offsets = np.where(np.arange(X.shape[1]) == 2, 1e4, 0)
    return X + offsets, y, T + offsets, t


@cache
def score(name, change=lambda *rows: rows):
    X, y, T, t = change(*DATA[name]())
    return top1(fit(X, y).best, T, t)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        (name, change)
        for name in DATA
        for change in (reordered, renamed, repeated, one_more_row, rescaled, shifted)
        if name != "text" or change not in (rescaled, shifted)
    ],
)
def test_top1_stays(name, change):
    assert 0.5 < score(name) < 0.99
    assert score(name, change) == pytest.approx(score(name), abs=0.02)
