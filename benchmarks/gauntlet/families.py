"""Each family draws its sizes and its noise, and gives training rows and test rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import datasets

from benchmarks.gauntlet.language import Language, misspelt

TEST_ROWS = 2000


@dataclass(frozen=True)
class Draw:
    X: object
    y: np.ndarray
    test_X: object
    test_y: np.ndarray
    recurring: bool = False  # test rows repeat training rows, so none need be turned away


FAMILIES: dict[str, Callable[[np.random.Generator], Draw]] = {}


def family(make):
    FAMILIES[make.__name__] = make
    return make


def draw(name: str, seed: int, number: int) -> Draw:
    return FAMILIES[name](np.random.default_rng([seed, number, *name.encode()]))


def cut(X, y, recurring=False) -> Draw:
    return Draw(X[TEST_ROWS:], y[TEST_ROWS:], X[:TEST_ROWS], y[:TEST_ROWS], recurring)


def gaussian(random, y, width, spectrum=None, shares=None, noise=None) -> Draw:
    """Classes whose noise leaves the nearest mean right most of the time, but not always."""
    classes, rows = y.max() + 1, np.median(np.bincount(y))
    margin = np.sqrt(2 * np.log(classes)) + random.uniform(0.2, 1)
    variance = np.roots([1 / rows, 1 + 1 / rows, 1 - width / margin**2]).max()
    centres, mixing = random.normal(size=(classes, width)), np.eye(width)
    if spectrum is not None:
        mixing = np.linalg.qr(random.normal(size=mixing.shape)).Q * np.sqrt(
            spectrum / spectrum.mean()
        )
    noise = noise or (lambda size: random.normal(size=size))
    test_y = random.choice(classes, TEST_ROWS, p=shares)
    X, test_X = (
        centres[own] + variance**0.5 * noise((len(own), width)) @ mixing.T for own in (y, test_y)
    )
    return Draw(X, y, test_X, test_y)


def each(classes, rows):
    return np.arange(classes).repeat(rows)


@family
def few_wide_rows(random):
    y = each(random.choice([30, 100, 400]), random.choice([2, 3, 5]))
    return gaussian(random, y, random.choice([256, 512, 768]))


@family
def few_correlated_rows(random):
    y, width = each(random.choice([50, 300]), random.choice([2, 4, 8])), random.choice([64, 256])
    return gaussian(random, y, width, 1 / np.arange(1, width + 1))


@family
def nuisance(random):
    """A few strong directions, such as pose or light, over plain noise."""
    y, width = each(random.choice([60, 250]), random.choice([3, 6])), random.choice([96, 384])
    return gaussian(random, y, width, np.where(np.arange(width) < 4, random.choice([30, 300]), 1.0))


@family
def gallery(random):
    """One row a class, and a second for a few."""
    y = np.r_[np.arange(1000), np.arange(random.choice([0, 1, 2, 10, 100]))]
    return gaussian(random, y, random.choice([64, 128]))


@family
def long_tail(random):
    shares = 1 / np.arange(1, 1001)
    y = np.r_[
        np.arange(1000), random.choice(1000, random.choice([500, 3000]), p=shares / shares.sum())
    ]
    return gaussian(random, y, 64, shares=np.bincount(y) / len(y))


@family
def heavy_tails(random):
    """Some rows are far noisier than others."""

    def noise(size):
        return random.normal(size=size) * random.lognormal(-0.25, 0.5, (size[0], 1))

    return gaussian(random, each(random.choice([20, 200]), random.choice([5, 30])), 48, noise=noise)


@family
def near_copies(random):
    """Every row a few times over, equally often or not, with a little noise."""
    plain = gaussian(random, each(200, 5), 64)
    copies = random.integers(1, 6, 1000) if random.integers(2) else random.choice([2, 3, 10])
    X = plain.X.repeat(copies, axis=0)
    X += random.choice([0, 1e-3]) * random.normal(size=X.shape)
    return Draw(X, plain.y.repeat(copies), plain.test_X, plain.test_y)


@family
def one_hot(random):
    categories = random.choice([200, 500])
    picked = random.integers(categories, size=TEST_ROWS + 8 * categories)
    X = np.eye(categories)[picked]
    return cut(sparse.csr_array(X) if random.integers(2) else X, picked % 10, recurring=True)


@family
def rare_flags(random):
    """Most rows are of one class. The others are told by one flag of many, beside noise."""
    rows, classes = TEST_ROWS + 3000, random.choice([20, 100])
    y = np.where(random.random(rows) < 0.6, 0, random.integers(1, classes, rows))
    flags = np.eye(2 * classes)[2 * y + random.integers(2, size=rows)][:, 2:]
    return cut(np.hstack([flags, random.normal(size=(rows, 30))]), y)


@family
def skewed(random):
    """Amounts, whose logarithms are Gaussian."""
    y, centres = random.integers(30, size=TEST_ROWS + 4000), random.normal(size=(30, 24))
    logs = 0.7 * centres[y] + random.normal(size=(len(y), 24))
    return cut(np.exp(random.choice([0.5, 1]) * logs), y)


@family
def small_signal(random):
    """Peaks on a large baseline that differs from row to row."""
    y, axis = random.integers(10, size=TEST_ROWS + 3000), np.linspace(0, 1, 100)
    baseline = random.normal(size=(len(y), 2)) @ [np.ones(100), axis] * random.choice([10, 100])
    peaks = 0.5 * np.exp(-(((axis - y[:, None] / 10) / 0.03) ** 2))
    return cut(baseline + peaks + 0.1 * random.normal(size=peaks.shape), y)


@family
def small_table(random):
    X, y = random.choice([datasets.load_digits, datasets.load_breast_cancer])(return_X_y=True)
    train, test = np.split(random.permutation(len(y)), [random.choice([50, 200])])
    return Draw(X[train], y[train], X[test], y[test])


@family
def lookup(random):
    """Names that recur, as merchants do, each of a category that its letters do not tell."""
    names = Language(random).names(random.choice([500, 2000]), random.choice([2, 3]))
    labels = random.integers(random.choice([10, 100]), size=len(names))
    picked = random.integers(len(names), size=TEST_ROWS + random.choice([3, 8]) * len(names))
    return cut(names[picked], labels[picked], recurring=True)


@family
def branches(random):
    """Such names again, each time with another number."""
    names = Language(random).names(random.choice([300, 1000]), 2)
    labels = random.integers(30, size=len(names))
    picked = random.integers(len(names), size=TEST_ROWS + 6 * len(names))
    numbers = [f" #{number}" for number in random.integers(10_000, size=len(picked))]
    return cut(names[picked] + np.array(numbers, object), labels[picked])


@family
def catalogue(random):
    """One name a class, and a misspelling of a few. New rows are other misspellings."""
    names = Language(random).names(random.choice([500, 3000]), 2)
    more, test_y = (
        random.integers(len(names), size=n) for n in (random.choice([0, 3, 300]), TEST_ROWS)
    )
    X, test_X = (
        np.array([misspelt(random, name, 4) for name in names[own]], object)
        for own in (more, test_y)
    )
    return Draw(np.r_[names, X], np.r_[np.arange(len(names)), more], test_X, test_y)


@family
def retyped(random):
    """Questions, each also in capitals and with a space after it."""
    rows = random.choice([1000, 3000])
    X, y = Language(random).questions(rows + TEST_ROWS, 200)
    test = rows + np.flatnonzero(np.isin(y[rows:], y[:rows]))
    capitals = np.array([text.upper() for text in X[:rows]], object)
    return Draw(np.r_[X[:rows], capitals, X[:rows] + " "], np.tile(y[:rows], 3), X[test], y[test])


@family
def few_texts(random):
    return cut(*Language(random).questions(TEST_ROWS + 300, random.choice([3, 10, 30])))


@family
def grid_table(random, rows=None):
    """Each class is one of a few texts, of a few categories, and of a skewed number's ranges."""
    size = 5 if rows else random.integers(3, 7)
    texts, shops = (Language(random).names(size, words) for words in (4, 1))
    text, shop, span = random.integers(size, size=(3, TEST_ROWS + (rows or 40 * size**3)))
    price = random.uniform(1, 3) ** (span + random.random(len(span)))
    table = pd.DataFrame({"text": texts[text], "shop": pd.Categorical(shops[shop]), "price": price})
    return cut(table, (text * size + shop) * size + span)


@family
def orders(random):
    """A text, a shop and a price that each tell a little of the class, and may be missing."""
    count, topics = TEST_ROWS + random.choice([1500, 5000]), random.choice([20, 100])
    texts, y = Language(random).questions(count, topics)
    usual = random.integers(shops := random.choice([10, 500]), size=(topics, 3))
    shop = np.where(
        random.random(count) < 0.7,
        usual[y, random.integers(3, size=count)],
        random.integers(shops, size=count),
    )
    price = np.exp(random.normal(size=topics)[y] + random.normal(0, 0.4, count))
    table = pd.DataFrame({"text": texts, "shop": pd.Categorical(shop), "price": price})
    return cut(table.mask(random.random(table.shape) < random.choice([0, 0.1])), y)


@family
def tagged(random):
    """One to three questions run together, or vectors added up, with the labels of all."""
    rows, classes = TEST_ROWS + random.choice([500, 3000]), random.choice([15, 80])
    used = random.random((rows, 3)) < [1, 0.6, 0.3]
    X, y = Language(random).questions(3 * rows, classes)
    y = np.unique(y, return_inverse=True)[1].reshape(-1, 3)
    if random.integers(2):
        X = np.where(used, X.reshape(-1, 3) + " ", "").sum(axis=1)
    else:
        X = (random.normal(size=(classes, 48))[y] * used[:, :, None]).sum(axis=1)
        X += 2.5 * random.normal(size=X.shape)
    return cut(X, (np.eye(classes, dtype=int)[y] * used[:, :, None]).max(axis=1))
