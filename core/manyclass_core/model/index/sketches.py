"""The index: a sketch of each class's weights, of one bit a coordinate.

As in RaBitQ (Gao and Long, 2024), a sketch is the signs of the rotated weights and one scale, which
estimate a dot product without bias. They follow from the weights alone, so there is nothing to
train. A row reads them through tables of 16 entries, 32 classes at a time.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Self

import numpy as np

from manyclass_core.model.cores import on_all_cores
from manyclass_core.model.index.layout import LANES, shape_of_signs, slot_order
from manyclass_core.numerics.arrays import Array, Arrays, read_only

# Rescoring more than one class in so many takes about as long as scoring all.
LEAST_SAVING = 32

_SAMPLE = 4096
_TIE_BREAK = 0.02


@dataclass(frozen=True)
class Agreement:
    """How the index did against exact scoring, on validation rows."""

    classes: int  # that the model had then
    shortlist: int  # about how many of them a row scored exactly
    rows: int = 0
    other_best: float = 0  # the share of the rows for which it found another best class
    missed: float = 0  # the mean probability of those of the exact top 5 that were not found
    probability_error: float = 0  # of the best class, on average

    def shortlist_for(self, classes: int) -> int:
        """Classes that were added since compete for its places too."""
        return self.shortlist * max(classes, self.classes) // self.classes


@dataclass(frozen=True, eq=False)
class Index:
    signs: Array  # blocks × bits / 8 × LANES, uint8
    scales: Array  # of each slot, float32
    centre: Array  # of the weights; it is taken off before they are sketched
    balance: Array  # what each coordinate is then multiplied by, and that of a row divided by
    classes: int
    agreement: Agreement

    @classmethod
    def of(cls, codes: Array, scales: Array, units: Array, agreement: Agreement) -> Self:
        """For the weights codes × scales × units."""
        from manyclass_core.model.index.kernels import sketch

        some = slice(None, None, len(codes) // _SAMPLE + 1)
        sample = codes[some] * scales[some, None] * units
        centre, spread = sample.mean(axis=0), sample.std(axis=0)
        # The error follows the product of the two lengths, which is least with half on each side.
        balance = np.maximum(spread, 1e-6 * spread.max() + 1e-30) ** -0.5
        shape = shape_of_signs(*codes.shape)
        signs, own = np.empty(shape, np.uint8), np.zeros(shape[0] * LANES, np.float32)
        weights = read_only(codes), read_only(scales), units * balance
        order = slot_order(len(codes))

        def fill(some: slice) -> None:
            slots = slice(some.start * LANES, some.stop * LANES)
            sketch(weights, centre * balance, order[slots], signs[some], own[slots])

        on_all_cores(fill, len(signs), len(signs))
        return cls(signs, own, centre, balance, len(codes), agreement)

    @cached_property
    def order(self) -> Array:
        return slot_order(self.classes)

    def by_slot(self, bias: Array) -> Array:
        """The slots that fill up the last block get −inf.

        The others get a little noise, since a bar could not sample from classes of equal score.
        """
        slots = np.full(len(self.scales), -np.inf, np.float32)
        noise = np.random.default_rng(0).random(self.classes, np.float32)
        slots[: self.classes] = (bias - bias.max()).take(self.order) + _TIE_BREAK * noise
        return slots

    def to_arrays(self) -> Arrays:
        arrays = {name: getattr(self, name) for name in ("signs", "scales", "centre", "balance")}
        return arrays | {name: np.array([own]) for name, own in asdict(self.agreement).items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], classes: int, width: int) -> Self:
        """Checked, since the kernels trust the shapes."""
        own = [arrays[name] for name in ("signs", "scales", "centre", "balance")]
        shape = shape_of_signs(classes, width)
        wanted = (shape, "u1"), ((shape[0] * LANES,), "f4"), ((width,), "f4"), ((width,), "f4")
        agreement = Agreement(*(arrays[name].item() for name in Agreement.__match_args__))
        fits = tuple((array.shape, array.dtype.str[1:]) for array in own) == wanted
        if not fits or min(agreement.classes, agreement.shortlist) < 1:
            raise ValueError("its index does not fit its weights")
        return cls(own[0], own[1], own[2], own[3], classes, agreement)
