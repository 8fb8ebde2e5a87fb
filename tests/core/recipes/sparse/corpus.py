"""Small made-up texts and sparse rows."""

import numpy as np
from scipy import sparse


def _words(count, seed):
    letters = np.random.default_rng(seed).integers(97, 123, (count, 6), np.uint8)
    return letters.view("S6")[:, 0].astype(str)


def topics(rows, classes, seed=0):
    """Each text has a few of its class's words, which other classes share, among common ones."""
    words = _words(4 * classes + 40, 1)
    own = 40 + np.random.default_rng(2).integers(4 * classes, size=(classes, 8))
    random = np.random.default_rng(seed)
    y = random.permutation(rows) % classes
    chosen = own[y[:, None], random.integers(8, size=(rows, 2))]
    texts = words[np.column_stack([chosen, random.integers(40, size=(rows, 3))])]
    return np.array([" ".join(text) for text in texts], object), y


def names(classes, each, seed=0):
    """Each class is one word, misspelt afresh in every row."""
    spelt = np.random.default_rng(3).integers(97, 123, (classes, 9), np.uint8)
    random = np.random.default_rng(seed)
    y = np.repeat(np.arange(classes), each)
    letters = spelt[y]
    letters[np.arange(len(y)), random.integers(9, size=len(y))] = ord("e")
    return letters.view("S9")[:, 0].astype(str).astype(object), y


def baskets(rows, classes, seed=0, stride=1):
    """Sparse rows with two of their class's five features, and three common ones."""
    random = np.random.default_rng(seed)
    y = random.permutation(rows) % classes
    own = 20 + 5 * y[:, None] + random.integers(5, size=(rows, 2))
    columns = stride * np.column_stack([own, random.integers(20, size=(rows, 3))])
    entries = random.uniform(0.5, 2, columns.size), columns.ravel(), 5 * np.arange(rows + 1)
    return sparse.csr_array(entries, (rows, stride * (20 + 5 * classes))), y


def phrases(count, seed=0, words=2000):
    """Names of two words, each of which some other names have too."""
    chosen = np.random.default_rng(seed).choice(_words(words, 4), (count, 2))
    return np.array([" ".join(pair) for pair in chosen], object)


def misspelt(texts, seed):
    """With four letters changed."""
    letters = np.array([list(text) for text in texts])
    random = np.random.default_rng(seed)
    places = random.integers(letters.shape[1], size=(len(texts), 4))
    np.put_along_axis(letters, places, random.choice(list("éøñ"), places.shape), 1)
    return np.array(["".join(row) for row in letters], object)
