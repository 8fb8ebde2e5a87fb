"""Rows as plain Python values, to compare with what a test wrote."""

from itertools import pairwise

from manyclass_core.data.rows import Sparse


def labels(rows):
    names, codes = rows.labels.names, rows.labels.codes
    return [[str(n) for n in names[codes.values[a:b]]] for a, b in pairwise(codes.starts)]


def features(rows):
    found = rows.features
    if not isinstance(found, Sparse):
        return found.tolist()
    pairs = list(zip(found.indices.values.tolist(), found.values.tolist(), strict=True))
    return [pairs[a:b] for a, b in pairwise(found.indices.starts)]
