"""Traces what a row's features contribute back to its words, categories or indices."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from manyclass_core.data.ragged import Strings
from manyclass_core.data.rows import Sparse
from manyclass_core.model.encoders.sparse import SparseEncoder
from manyclass_core.model.encoders.tally import CONSTANT, tallies
from manyclass_core.numerics.arrays import Array, Matrix

# By kind and name.
type Shares = defaultdict[tuple[str, str], float]

BIAS = "part", "bias"

# In scripts that use no spaces, each character is a word.
_UNSPACED = r"\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")


def by_index(encoder: SparseEncoder, rows: Sparse, gains: Matrix) -> Iterator[Shares]:
    """`gains` are rows × the vocabulary's columns."""
    vocabulary = encoder.vocabulary
    keys = np.empty(len(vocabulary), np.int64)
    keys[vocabulary.columns] = vocabulary.keys
    for row, (start, stop) in enumerate(pairwise(gains.indptr)):
        shares: Shares = defaultdict(float)
        given = set(rows.indices[row : row + 1].values.tolist())
        own = keys[gains.indices[start:stop]].tolist()
        for key, gain in zip(own, gains.data[start:stop].tolist(), strict=True):
            other = BIAS if key == CONSTANT else ("part", "pairs of features")
            shares[("feature", str(key)) if key in given else other] += gain
        yield shares


def by_word(
    encoder: SparseEncoder,
    texts: Sequence[str],
    categories: Sequence[str],
    columns: Sequence[str],
    gains: Matrix,
) -> list[Shares]:
    """A feature's gain is split evenly among the words that have it, or else the pairs that do.

    `categories` are as mixed rows spell them, from these `columns`.
    """
    names: list[tuple[str, str]] = []
    words: list[str] = []
    firsts: list[int] = []  # the first word of each pair
    owners, pairs = [], []
    for row, (text, spelt) in enumerate(zip(texts, categories, strict=True)):
        spans, start, whole = (
            [word.span() for word in _WORD.finditer(text)],
            len(text),
            text + spelt,
        )
        names += [("word", text[slice(*span)]) for span in spans]
        for column, cell in zip(columns, spelt.split(" "), strict=False):
            if cell:
                spans.append((start, start + len(cell)))
                names.append(("column", column))
            start += len(cell) + 1
        firsts += range(len(words), len(words) + len(spans) - 1)
        words += [whole[slice(*span)] for span in spans]
        pairs += [whole[first[0] : second[1]] for first, second in pairwise(spans)]
        owners += [row] * len(spans)

    rows, lefts = np.array(owners, np.int64), np.array(firsts, np.int64)
    gains = gains.sorted_indices()
    entry_rows = np.repeat(np.arange(len(texts)), np.diff(gains.indptr))
    keys, left = entry_rows << 32 | gains.indices, gains.data.astype(np.float64)
    constant = gains.indices == encoder.vocabulary.columns[encoder.vocabulary.keys == CONSTANT]
    constants = np.bincount(entry_rows[constant], left[constant], len(texts))
    left[constant] = 0

    def claimed(pieces: list[str], rows: Array) -> Array:
        if not pieces:
            return np.empty(0)
        found = tallies(Strings.of(pieces), encoder.featuriser, encoder.vocabulary.paired)
        has = encoder.vocabulary.rows_of(found).tocoo()
        wanted = rows[has.row] << 32 | has.col
        entries = keys.searchsorted(wanted).clip(max=len(keys) - 1)
        met = keys[entries] == wanted
        entries = entries[met]
        each = left[entries] / np.bincount(entries)[entries]
        left[entries] = 0
        return np.bincount(has.row[met], each, len(pieces))

    earned, halves = claimed(words, rows), claimed(pairs, rows[lefts]) / 2
    earned[lefts] += halves
    earned[lefts + 1] += halves
    shares: list[Shares] = [defaultdict(float, {BIAS: own}) for own in constants.tolist()]
    for row, name, gain in zip(owners, names, earned.tolist(), strict=True):
        shares[row][name] += gain
    for own, gain in zip(shares, np.bincount(entry_rows, left).tolist(), strict=True):
        own["part", "letters across words"] += gain
    return shares
