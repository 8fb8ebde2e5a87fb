"""A matrix as workers get it: exact, or as codes with a scale for each row."""

from dataclasses import dataclass, replace
from typing import Self

from manyclass_core.model.quantised import QuantisedWeights
from manyclass_core.numerics.arrays import Array
from manyclass_core.numerics.quantisation import Bits, dequantised, is_packed, quantised


@dataclass(frozen=True, eq=False)
class SentWeights:
    """Restored a few rows at a time: in float32, all of them are four times as large."""

    width: int
    exact: Array | None = None
    bands: tuple[tuple[Array, Array], ...] = ()  # or else the codes and the scales of each
    units: Array | None = None  # of each column

    @classmethod
    def of(cls, matrix: Array | QuantisedWeights, bits: Bits | None = None) -> Self:
        """Exact, unless `bits` are given. What is quantised already stays as it is."""
        width = matrix.shape[1]
        if isinstance(matrix, QuantisedWeights):
            return cls(width, None, ((matrix.codes, matrix.scales),), matrix.units)
        return cls(width, None, (quantised(matrix, bits),)) if bits else cls(width, matrix)

    def __len__(self) -> int:
        return len(self.arrays[0])

    def __getitem__(self, rows: slice | Array) -> Array:
        if self.exact is not None:
            return self.exact[rows]
        matrix = dequantised(*((codes[rows], scales[rows]) for codes, scales in self.bands))
        if self.units is not None:
            matrix *= self.units
        return matrix

    def only(self, rows: Array) -> Self:
        """These rows, pulled once and still in their few bits."""
        bands = tuple((codes[rows], scales[rows]) for codes, scales in self.bands)
        return replace(self, exact=None if self.exact is None else self.exact[rows], bands=bands)

    @property
    def arrays(self) -> list[Array]:
        """Those that have a row for each of its rows."""
        return [own for band in self.bands for own in band] if self.exact is None else [self.exact]

    @property
    def push_bits(self) -> Bits | None:
        """For changes to it, unless it is exact: as few as it has, and at most 8."""
        if self.exact is not None:
            return None
        return 4 if any(is_packed(codes) for codes, _ in self.bands) else 8
