"""A block of rows: the one form that data takes past the readers."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from manyclass_core.data.labels import Labels
from manyclass_core.data.mixed import Mixed
from manyclass_core.data.options import Kind as Kind
from manyclass_core.data.options import Reading
from manyclass_core.data.ragged import Ragged, Strings
from manyclass_core.errors import InputError
from manyclass_core.numerics.arrays import Array, Arrays, prefixed, under


@dataclass(frozen=True, eq=False)
class Sparse:
    """Each row's int64 feature indices, as written, sorted and distinct, with float32 values."""

    indices: Ragged
    values: Array

    @classmethod
    def of(cls, matrix: Any) -> Self:
        """From any of SciPy's sparse matrices, which is left as it was."""
        if not (matrix := matrix.tocsr()).has_canonical_format:
            (matrix := matrix.copy()).sum_duplicates()
        indices = Ragged(np.asarray(matrix.indices, np.int64), np.asarray(matrix.indptr, np.int64))
        with np.errstate(over="ignore"):  # What overflows is refused later, with its row.
            return cls(indices, matrix.data.astype(np.float32, copy=False))

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, rows: slice | Array) -> Self:
        return type(self)(self.indices[rows], Ragged(self.values, self.indices.starts)[rows].values)


# Dense features are a finite matrix of any real dtype, perhaps a strided view of a mapped file.
Features = Array | Sparse | Strings | Mixed


def kind_of(features: Features) -> Kind:
    if isinstance(features, np.ndarray):
        return "dense"
    if isinstance(features, Mixed):
        names = [*features.given]
        return "text" if names == ["text"] else "image" if names == ["images"] else "mixed"
    return "sparse" if isinstance(features, Sparse) else "text"


@dataclass(frozen=True, eq=False)
class Rows:
    features: Features
    labels: Labels | None = None
    weights: Array | None = None  # float32, not negative
    groups: Array | None = None  # uint64; equal groups stay on one side of the validation split
    ids: Strings | None = None  # passed through to predictions; never sent to a worker
    columns: tuple[str, ...] = ()  # the table columns that the features came from, in order
    reading: Reading = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, rows: slice | Array) -> Self:
        if isinstance(rows, slice) and rows.indices(len(self)) == (0, len(self), 1):
            return self
        return type(self)(
            self.features[rows],
            None if self.labels is None else self.labels[rows],
            None if self.weights is None else self.weights[rows],
            None if self.groups is None else self.groups[rows],
            None if self.ids is None else self.ids[rows],
            self.columns,
            self.reading,
        )

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """One block from several of one kind and width. A lone block is not copied."""
        if len(parts) == 1:
            return parts[0]
        labels = [part.labels for part in parts if part.labels is not None]
        weights = [part.weights for part in parts if part.weights is not None]
        groups = [part.groups for part in parts if part.groups is not None]
        ids = [part.ids for part in parts if part.ids is not None]
        return cls(
            _join_features([part.features for part in parts]),
            Labels.join(labels) if labels else None,
            np.concatenate(weights) if weights else None,
            np.concatenate(groups) if groups else None,
            Strings.join(ids) if len(ids) == len(parts) else None,
            parts[0].columns,
            parts[0].reading,
        )

    def to_arrays(self) -> Arrays:
        """All that training needs, for a tensor file or the wire."""
        features = self.features
        if isinstance(features, Sparse):
            arrays = prefixed("indices", features.indices.to_arrays()) | {"sparse": features.values}
        elif isinstance(features, Strings):
            arrays = prefixed("text", features.to_arrays())
        elif isinstance(features, Mixed):
            arrays = prefixed("mixed", features.to_arrays())
        else:
            arrays = {"dense": features}
        if self.labels is not None:
            arrays |= prefixed("labels", self.labels.to_arrays())
        if self.columns:
            arrays |= prefixed("columns", Strings.of(self.columns).to_arrays())
        if self.reading:
            arrays["reading"] = np.frombuffer(json.dumps(self.reading).encode(), np.uint8)
        extras = {"weights": self.weights, "groups": self.groups}
        return arrays | {name: array for name, array in extras.items() if array is not None}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        features: Features
        if "dense" in arrays:
            features = arrays["dense"]
        elif "sparse" in arrays:
            features = Sparse(Ragged.from_arrays(under("indices", arrays)), arrays["sparse"])
        elif mixed := under("mixed", arrays):
            features = Mixed.from_arrays(mixed)
        else:
            features = Strings.from_arrays(under("text", arrays))
        labels = Labels.from_arrays(found) if (found := under("labels", arrays)) else None
        columns = Strings.from_arrays(found).tolist() if (found := under("columns", arrays)) else []
        weights, groups = arrays.get("weights"), arrays.get("groups")
        sizes = {len(part) for part in (features, labels, weights, groups) if part is not None}
        sparse = isinstance(features, Sparse) and features
        if len(sizes) > 1 or (sparse and len(sparse.values) != len(sparse.indices.values)):
            raise InputError("the arrays are damaged: their lengths differ")
        reading = json.loads(arrays["reading"].tobytes()) if "reading" in arrays else {}
        return cls(features, labels, weights, groups, None, tuple(columns), reading)


def _join_features(parts: Sequence[Features]) -> Features:
    if sparse := [part for part in parts if isinstance(part, Sparse)]:
        values = np.concatenate([part.values for part in sparse])
        return Sparse(Ragged.join([part.indices for part in sparse]), values)
    if mixed := [part for part in parts if isinstance(part, Mixed)]:
        return Mixed.join(mixed)
    if texts := [part for part in parts if isinstance(part, Strings)]:
        return Strings.join(texts)
    return np.concatenate([part for part in parts if isinstance(part, np.ndarray)])
