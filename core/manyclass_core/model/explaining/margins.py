"""Splits the margin between a row's two best logits among its inputs, with nothing left over.

A dot product is a sum over features already. A sum that passes through a curve, as the sparse
term's do, shares the result in proportion to what each feature put in.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from manyclass_core.data.labels import as_strings
from manyclass_core.data.mixed import Mixed
from manyclass_core.data.ragged import Ragged, Strings
from manyclass_core.data.rows import Features, Sparse
from manyclass_core.model.classifier import Classifier
from manyclass_core.model.encoders.dense import DenseEncoder, centred
from manyclass_core.model.encoders.inputs import Inputs
from manyclass_core.model.encoders.nearest import directions
from manyclass_core.model.encoders.parts import PartsEncoder
from manyclass_core.model.encoders.sparse import SparseEncoder
from manyclass_core.model.encoders.tally import tallies
from manyclass_core.model.encoders.term_logits import TermLogits
from manyclass_core.model.explaining.pieces import BIAS, Shares, by_index, by_word
from manyclass_core.numerics.arrays import Array, Matrix, blocks, lengths_of

LISTED = 12
_BLOCK = 256

# What each part of the model adds to each row's margin, by the row's inputs.
type Parts = Iterator[tuple[str, Sequence[Shares]]]


def explain(model: Classifier, features: Features, top: Array) -> Iterator[dict[str, Any]]:
    """Plain JSON values for each row, whose two best classes are a row of `top`."""
    for block in blocks(len(top), _BLOCK):
        parts = dict(_parts(model, features[block], top[block]))
        names = as_strings(model.classes[top[block].ravel()]).reshape(-1, 2)
        for row, (label, other) in enumerate(names):
            shares: Shares = defaultdict(float)
            for rows in parts.values():
                for name, share in rows[row].items():
                    shares[name] += share
            order = sorted(filter(shares.get, shares), key=lambda name: -abs(shares[name]))
            listed = [(*name, shares[name]) for name in order[:LISTED]]
            if rest := order[LISTED:]:
                listed.append(("rest", f"{len(rest)} more", sum(shares[name] for name in rest)))
            yield {
                "label": label,
                "against": other,
                "margin": round(sum(shares.values()), 6),
                "shares": [{"kind": k, "name": n, "share": round(s, 6)} for k, n, s in listed],
                "parts": {name: round(sum(own[row].values()), 6) for name, own in parts.items()},
            }


def _parts(model: Classifier, features: Features, top: Array) -> Parts:
    first, second = top.T
    yield "bias", _whole(BIAS, model.bias[first] - model.bias[second])
    gaps, encoder = model.weights[first] - model.weights[second], model.encoder
    if isinstance(encoder, SparseEncoder):
        yield from _sparse(encoder, features, gaps, top, None, ())
    elif isinstance(encoder, DenseEncoder):
        width, columns = len(encoder.centre), model.columns
        if len(columns) == width:
            names = [("column", name) for name in columns]
        else:
            names = [("feature", str(place)) for place in range(width)]
        yield "dense", _dense(encoder, features, gaps, names)
    else:
        assert isinstance(encoder, PartsEncoder)
        yield from _mixed(encoder, encoder.inputs.prepared(features), gaps, top, model)


def _mixed(encoder: PartsEncoder, rows: Mixed, gaps: Array, top: Array, model: Classifier) -> Parts:
    inputs, uses, start = encoder.inputs, model.reading.get("uses", {}), 0
    for name, part in encoder.parts.items():
        own, features = gaps[:, start : (start := start + part.width)], inputs.of(name, rows)
        if isinstance(part.encoder, DenseEncoder):
            yield "dense", _dense(part.encoder, features, own, [*_names(inputs, uses)])
        else:
            columns = [column for column, use in uses.items() if use == "category"]
            yield from _sparse(part.encoder, features, own, top, rows, columns)
    centre = inputs.numeric.encoded
    if encoder.nearest and rows.encoded is not None and centre is not None:
        logits = encoder.nearest.logits(directions(rows.encoded, centre))
        first, second = np.take_along_axis(logits, top, 1).T
        yield "nearest rows", _whole(("part", "nearest rows"), first - second)


def _names(inputs: Inputs, uses: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Of each column of the dense part's matrix."""
    if inputs.indices is not None:
        yield from (("feature", str(index)) for index in inputs.indices.tolist())
        return
    for member, usual in inputs.numeric.members.items():
        if member == "numbers":
            ramps = usual.shape[1] - 1
            names = [name for name, use in uses.items() if use == "number" for _ in range(ramps)]
        else:
            names = [name for name, use in uses.items() if type(use) is int for _ in range(use)]
        if member == "encoded":
            yield from [("part", "encoder")] * len(usual)
        else:
            yield from (("column", name) for name in names)


def _dense(
    encoder: DenseEncoder, features: Features, gaps: Array, names: list[tuple[str, str]]
) -> list[Shares]:
    """Each input counts by how far it lies from the average row's."""
    assert isinstance(features, np.ndarray)
    gains = centred(features, encoder.centre, encoder.bounds) * (gaps @ encoder.basis.T)
    places = {name: place for place, name in enumerate(dict.fromkeys(names))}
    sums = np.zeros((len(places), len(gains)))
    np.add.at(sums, [places[name] for name in names], gains.T)
    return [defaultdict(float, zip(places, row, strict=True)) for row in sums.T.tolist()]


def _sparse(
    encoder: SparseEncoder,
    features: Features,
    gaps: Array,
    top: Array,
    mixed: Mixed | None,
    columns: Sequence[str],
) -> Parts:
    vocabulary, term = encoder.vocabulary, encoder.encode(features).extra_logits
    if isinstance(term, TermLogits):
        matrix: Matrix = term.rows
    else:
        matrix = vocabulary.rows_of(tallies(features, encoder.featuriser, vocabulary.paired))

    def traced(values: Array) -> list[Shares]:
        gains = sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)
        if isinstance(features, Sparse):
            return [*by_index(encoder, features, gains)]
        assert isinstance(features, Strings)
        given = (mixed.text, mixed.categories) if mixed else (features, None)
        texts, categories = ([""] * len(top) if own is None else own.tolist() for own in given)
        return by_word(encoder, texts, categories, columns, gains)

    gains = np.zeros(matrix.nnz)
    for row, gap in enumerate(gaps):
        entries = np.arange(*matrix.indptr[row : row + 2])
        entries = entries[matrix.indices[entries] < len(encoder.table)]
        vectors = encoder.table[matrix.indices[entries]] * matrix.data[entries, None]
        gains[entries] = vectors @ gap * encoder.scale / max(lengths_of(vectors.sum(0)), 1e-20)
    yield "embedding", traced(gains)
    if isinstance(term, TermLogits):
        yield "sparse term", traced(term.by_feature(top[:, 0]) - term.by_feature(top[:, 1]))
        first, second = (term.recall_at(Ragged.singles(own)) for own in top.T)
        yield "remembered row", _whole(("part", "remembered row"), first - second)


def _whole(name: tuple[str, str], values: Array) -> list[Shares]:
    return [defaultdict(float, {name: value}) for value in values.tolist()]
