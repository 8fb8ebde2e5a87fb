"""The encoder of text and sparse rows: a row x becomes scale × normalise(xE)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from ml_dtypes import bfloat16

from manyclass_core.data.labels import UNKNOWN, positions
from manyclass_core.data.ragged import Ragged
from manyclass_core.data.rows import Features, Kind
from manyclass_core.model.encoders.base import Encoded
from manyclass_core.model.encoders.featuriser import Featuriser
from manyclass_core.model.encoders.sparse_term import SparseTerm
from manyclass_core.model.encoders.tally import tallies
from manyclass_core.model.encoders.term_logits import TermLogits
from manyclass_core.model.encoders.vocabulary import Usage, Vocabulary
from manyclass_core.model.learned import classes_in, hashes_of, recalled, renumbered
from manyclass_core.numerics.arrays import Array, Arrays, Matrix, normalised, prefixed, under

# Bounds on the features embedded at a time. A table as small as the first is not worth thinning.
_FEW, _MOST = 1 << 12, 1 << 20


@dataclass(frozen=True, eq=False)
class SparseEncoder:
    """The vocabulary's first columns have a row in the table; the rest serve the term alone."""

    name: ClassVar[str] = "sparse"

    featuriser: Featuriser | None  # None for sparse rows
    vocabulary: Vocabulary
    table: Array  # E: embedded features × width, bfloat16 or float32
    scale: float
    term: SparseTerm | None = None
    memory: Array | None = None  # keys of the texts that the term knows by heart

    @property
    def kind(self) -> Kind:
        return "sparse" if self.featuriser is None else "text"

    def encode(self, features: Features) -> Encoded:
        blocks, sizes, sums = [], [], []
        for tally in tallies(features, self.featuriser, self.vocabulary.paired):
            matrix, columns = self.vocabulary.weigh(tally)
            blocks.append((matrix, columns))
            sizes.append(tally.sizes)
            embedded = columns < len(self.table)
            rows = np.zeros((len(columns), self.table.shape[1]), np.float32)
            rows[embedded] = self.table[columns[embedded]]
            sums.append(matrix @ rows)
        seen = None if self.memory is None else recalled(hashes_of(features), self.memory)
        matrix = self.vocabulary.stacked(blocks)
        return self.encoded(matrix, np.concatenate(sums), np.concatenate(sizes), seen)

    def encoded(
        self, matrix: Matrix, sums: Array, sizes: Array, seen: Ragged | None = None
    ) -> Encoded:
        """From X, XE and each row's number of features."""
        # A text's unknown words cast doubt on it; a sparse row may merely be wider.
        sizes = sizes if self.featuriser else np.diff(matrix.indptr)
        extra = None if self.term is None else TermLogits(self.term, matrix, sizes, seen)
        return Encoded(normalised(sums) * self.scale, extra)

    def for_classes(self, sources: Array) -> Self:
        if (term := self.term) is None:
            return self
        places = positions(np.arange(len(term.class_mass)), sources)
        memory = None if self.memory is None else np.sort(renumbered(self.memory, places))
        return replace(self, term=term.for_classes(sources), memory=memory)

    def with_features(
        self, usage: Usage, characters: Array, rows: float, least: float | None
    ) -> Self:
        """This encoder once it has met more features, in `rows` rows all told.

        New features that `least` rows have are embedded, for now as zeros; with None, none are.
        """
        old, kept = self.vocabulary.recounted(usage), len(self.table)
        usage = usage[old.lacks(usage.keys)]
        count = 0 if least is None else max(int(np.count_nonzero(usage.rows >= least)), _FEW)
        count = min(count, _MOST, len(usage.keys))
        added = Vocabulary.fit(usage, rows, np.empty(len(usage.keys), np.int32))
        # Common features lie together, where a processor's cache can hold them.
        order = np.argsort(-usage.rows, kind="stable")
        added.columns[order[:count]] = np.arange(kept, kept + count)
        added.columns[order[count:]] = np.arange(len(old) + count, len(old) + len(order))
        moved = np.where(old.columns < kept, old.columns, old.columns + count)
        vocabulary = replace(old, columns=moved).joined(added)
        sources = np.full(len(vocabulary), UNKNOWN)
        sources[moved], table = old.columns, self.table.astype(bfloat16, copy=False)
        return replace(
            self,
            featuriser=self.featuriser and self.featuriser.knowing(characters),
            vocabulary=vocabulary,
            table=np.pad(table, ((0, count), (0, 0))) if count else table,
            term=None if self.term is None else self.term.for_features(sources),
        )

    def compact(self) -> Self:
        """As it is saved: with no feature that nothing uses."""
        vocabulary = self.vocabulary
        if self.term is None:
            vocabulary = vocabulary[vocabulary.columns < len(self.table)]
        return replace(self, vocabulary=vocabulary)

    def check(self, classes: int, width: int) -> None:
        columns = self.vocabulary.columns
        if self.table.shape[1:] != (width,):
            raise ValueError(f"its table is not {width} wide")
        if len(columns) and not 0 <= columns.min() <= columns.max() < len(self.vocabulary):
            raise ValueError("its vocabulary has a column out of range")
        if self.term is not None and self.term.sums.shape != (len(self.vocabulary), classes):
            raise ValueError("its sparse term does not fit its features and classes")
        if self.memory is not None and classes_in(self.memory).max(initial=0) >= classes:
            raise ValueError("its memory has a class out of range")

    def to_arrays(self) -> Arrays:
        return {
            "table": self.table,
            "scale": np.array([self.scale]),
            **prefixed("vocabulary", self.vocabulary.to_arrays()),
            **prefixed("featuriser", self.featuriser.to_arrays() if self.featuriser else {}),
            **prefixed("term", self.term.to_arrays() if self.term else {}),
            **({} if self.memory is None else {"memory": self.memory}),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        return cls(
            Featuriser.from_arrays(own) if (own := under("featuriser", arrays)) else None,
            Vocabulary.from_arrays(under("vocabulary", arrays)),
            arrays["table"],
            float(arrays["scale"][0]),
            SparseTerm.from_arrays(own) if (own := under("term", arrays)) else None,
            arrays.get("memory"),
        )
